from contextlib import ExitStack

import pytest

from pgcontext_rerank import Search
from support import chunks
from support.clusters import ROLES, SCHEMA, registrations
from support.indexes import TEXT, indexed_keys, stored_words
from support.retrievers import define, found, retrieve
from support.searches import NOTES, Commands
from support.sql import call, column, finalize, one, order, prepare, refused, register, rerank
from support.worker import wait_until
from tools import releases
from tools.cluster import throwaway

SETTINGS = {"wal_level": "logical", "wal_retrieve_retry_interval": "20ms"}
SEARCH = "SELECT pgcontext.create_search('later', 'docs', ARRAY['body'])"


@pytest.fixture
def clusters():
    """A publisher and a subscriber, with the tests' roles."""
    with throwaway() as publisher, throwaway(publisher.installation) as subscriber:
        for each in (publisher, subscriber):
            with each.connect() as admin:
                admin.execute(ROLES)
                for name, value in SETTINGS.items():
                    admin.execute(f"ALTER SYSTEM SET {name} = '{value}'")
            each.stop()
            each.start()
        yield publisher, subscriber


@pytest.fixture
def connections(clusters):
    """The superuser and a tenant on the publisher, and then the same on the subscriber."""
    with ExitStack() as stack:
        yield [
            stack.enter_context(each.connect(user=user))
            for each in clusters
            for user in ("postgres", "north")
        ]


def subscribe(publisher, source, copy):
    source.execute("CREATE PUBLICATION everything FOR ALL TABLES")
    copy.execute(f"CREATE SUBSCRIPTION s CONNECTION '{publisher.dsn()}' PUBLICATION everything")
    wait_for_the_first_copy(copy)


def wait_for_the_first_copy(copy):
    wait_until(lambda: one(copy, "SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel"), 120)


@pytest.mark.slow
def test_a_subscriber_to_all_tables_works_as_after_a_restore(
    clusters, connections, serve, manifest
):
    (publisher, subscriber), (source, north_there, copy, north) = clusters, connections
    source.execute(f"{SCHEMA}; {chunks.SCHEMA}; RESET ROLE")
    register(source, serve(manifest).address)
    define(source)
    dump = subscriber.folder / "schema.sql"
    publisher.run("pg_dump", "--schema-only", f"--file={dump}")
    subscriber.run("psql", "-X", "-v", "ON_ERROR_STOP=1", "-f", dump)
    subscribe(publisher, source, copy)

    # What the publisher does from now on must replicate too.
    theirs = prepare(north_there)
    finalize(north_there, prepare(north_there))
    assert call(north_there, "cleanup_semantic_rerank_requests") == 1
    call(source, "certify_retriever", retriever="help")
    wait_until(lambda: one(copy, "SELECT status FROM pgcontext.retrievers") == "CERTIFIED")

    assert registrations(copy) == registrations(source)
    assert column(copy, "SELECT DISTINCT restored FROM pgcontext.collections") == [True]
    assert (order(rerank(north)), found(retrieve(north))) == ([2, 3, 1], ["2", "3"])
    assert len(chunks.rerank_chunks(north)) == 3
    assert finalize(north, prepare(north))["status"] == "reranked"
    # Even if the owner's OID happens to be the same here.
    copy.execute("UPDATE pgcontext._requests SET owner = 'north'::regrole")
    with refused("42704"):
        finalize(north, theirs)


@pytest.mark.slow
def test_replication_goes_on_across_an_update_in_the_manuals_order(
    clusters, connections, serve, manifest
):
    (publisher, subscriber), (source, north_there, copy, north) = clusters, connections
    releases.offer("0.1.0", publisher.installation)
    for admin in (source, copy):
        admin.execute(SCHEMA.replace("CASCADE", "VERSION '0.1.0' CASCADE") + "RESET ROLE")
    copy.execute("TRUNCATE docs, pgcontext._collections, pgcontext._sources, pgcontext._filters")
    register(source, serve(manifest).address)
    define(source)
    prepare(north_there)
    subscribe(publisher, source, copy)

    source.execute("ALTER EXTENSION pgcontext_rerank UPDATE")
    # The publisher stays in use while its subscriber is a version behind.
    source.execute(f"SET ROLE owner; {SEARCH}; RESET ROLE")
    in_between = prepare(north_there)
    wait_until(lambda: "is missing replicated columns" in subscriber.log.read_text(), 120)
    copy.execute("ALTER EXTENSION pgcontext_rerank UPDATE")
    copy.execute("ALTER SUBSCRIPTION s REFRESH PUBLICATION")
    wait_for_the_first_copy(copy)

    finalize(north_there, in_between)
    call(north_there, "cleanup_semantic_rerank_requests")
    source.execute("INSERT INTO docs (id, body) VALUES (6, 'Vouchers never expire')")
    wait_until(lambda: one(north, "SELECT count(*) FROM docs WHERE id = 6"), 120)
    assert registrations(copy) == registrations(source)
    assert found(retrieve(north)) == ["2", "3"]
    assert column(north, "SELECT key FROM pgcontext.search('later', 'vouchers')") == ["6"]
    assert finalize(north, prepare(north))["status"] == "reranked"


@pytest.mark.slow
@pytest.mark.parametrize(
    "way", ["the table alone", "all tables, then init", "init, then all tables"]
)
def test_an_index_halts_no_subscription_and_is_current_on_both_sides(clusters, connections, way):
    (publisher, subscriber), (source, north_there, copy, north) = clusters, connections
    for admin in (source, copy):
        admin.execute(NOTES)
    source.execute(
        "INSERT INTO notes VALUES (1, 'fox'), (2, 'owl'); ALTER TABLE notes REPLICA IDENTITY FULL"
    )

    def init_both():
        for cluster in (subscriber, publisher):
            Commands(cluster, "postgres").init(*TEXT, "--allow-published", role="postgres")

    if way == "init, then all tables":
        init_both()
    source.execute(
        f"CREATE PUBLICATION p FOR {'TABLE notes' if way == 'the table alone' else 'ALL TABLES'}"
    )
    copy.execute(f"CREATE SUBSCRIPTION s CONNECTION '{publisher.dsn()}' PUBLICATION p")
    wait_for_the_first_copy(copy)
    if way != "init, then all tables":
        init_both()
    source.execute(
        """UPDATE notes SET body = 'gnu' WHERE id = 1; DELETE FROM notes WHERE id = 2;
        INSERT INTO notes VALUES (3, 'elk')"""
    )
    wait_until(lambda: one(copy, "SELECT count(*) FROM notes WHERE id = 3"), 120)
    for admin, reader in ((source, north_there), (copy, north)):
        assert {key: stored_words(admin, key) for key in indexed_keys(admin)} == {
            1: {"gnu"},
            3: {"elk"},
        }
        assert Search("notes", ["body"]).run(reader, "gnu")[0].key == "1"
    source.execute("TRUNCATE notes")
    wait_until(lambda: indexed_keys(copy) == [], 120)
    assert "ERROR" not in subscriber.log.read_text()
