from support import chunks
from support.clusters import ROLES, registrations, seeded
from support.retrievers import define, found, retrieve
from support.sql import call, column, finalize, one, order, prepare, refused, register, rerank
from support.worker import wait_until
from tools.cluster import throwaway


def test_a_subscriber_to_all_tables_works_as_after_a_restore(cluster, serve, manifest):
    with seeded(cluster.installation) as publisher, throwaway(cluster.installation) as subscriber:
        with publisher.connect() as admin:
            admin.execute("ALTER SYSTEM SET wal_level = logical")
        publisher.stop()
        publisher.start()
        with subscriber.connect() as admin:
            admin.execute(ROLES)
            admin.execute("ALTER SYSTEM SET wal_retrieve_retry_interval = '20ms'")
            admin.execute("SELECT pg_reload_conf()")
        with (
            publisher.connect("seed") as source,
            publisher.connect("seed", "north") as north_there,
            subscriber.connect() as copy,
            subscriber.connect(user="north") as north,
        ):
            source.execute(f"SET ROLE owner; {chunks.SCHEMA}; RESET ROLE")
            register(source, serve(manifest).address)
            define(source)
            dump = subscriber.folder / "schema.sql"
            publisher.run("pg_dump", "--schema-only", f"--file={dump}", "seed")
            subscriber.run("psql", "-X", "-v", "ON_ERROR_STOP=1", "-f", dump)
            source.execute("CREATE PUBLICATION everything FOR ALL TABLES")
            copy.execute(
                f"CREATE SUBSCRIPTION s CONNECTION '{publisher.dsn('seed')}' PUBLICATION everything"
            )
            wait_until(
                lambda: one(copy, "SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel"), 120
            )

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
