"""What users have from 0.1.0, which these tests build from its commit, goes on working."""

import json
import subprocess
import sys

import psycopg
import pytest

from support import chunks, searches
from support.clusters import SCHEMA, catalog, stored
from support.manual import reading
from support.retrievers import define, found, retrieve
from support.sql import (
    QUERY,
    call,
    column,
    finalize,
    one,
    order,
    prepare,
    refused,
    register,
    rerank,
)
from support.worker import scoring
from tools import releases

pytestmark = pytest.mark.slow
OLD = "0.1.0"
UPDATE = "ALTER EXTENSION pgcontext_rerank UPDATE"
USERS_OWN = """
    SELECT pgcontext.certify_retriever('help'), pgcontext.configure(max_rows => 50);
    GRANT EXECUTE ON FUNCTION pgcontext.register_retriever TO owner;
    REVOKE EXECUTE ON FUNCTION pgcontext.rerank_texts, pgcontext.create_collection(text, regclass) FROM PUBLIC;
    REVOKE SELECT ON pgcontext.filters FROM PUBLIC;
    CREATE VIEW best AS SELECT pgcontext.retrieve('help', '{"q": "refunds take"}') #>> '{rows,0,key}' AS key;
    CREATE VIEW inventory AS SELECT c.*, r.name FROM pgcontext.collections c, pgcontext.search_retrievers() r;
    GRANT SELECT ON best TO readers"""


@pytest.fixture(scope="module")
def old_checkout(tmp_path_factory):
    return releases.checkout(OLD, tmp_path_factory.mktemp("release"))


@pytest.fixture
def in_use(databases, serve, manifest):
    """Makes a database as its users would have left it, at a version."""
    worker = serve(manifest)

    def create(version=None):
        admin = databases()
        clause = f"VERSION '{version}' CASCADE" if version else "CASCADE"
        admin.execute(SCHEMA.replace("CASCADE", clause) + "RESET ROLE")
        register(admin, worker.address, allowed_roles=["readers"])
        define(admin)
        admin.execute(USERS_OWN)
        return admin

    return create


def assert_works(server, admin):
    with server.connect(admin.info.dbname, "north") as north:
        assert (order(rerank(north)), found(retrieve(north))) == ([2, 3, 1], ["2", "3"])
        assert finalize(north, prepare(north))["status"] == "reranked"
        assert one(north, "TABLE best") == "2"
    assert one(admin, "SELECT status FROM pgcontext.retrievers") == "CERTIFIED"
    assert admin.execute("SELECT key_column, usable, name FROM inventory").fetchall() == [
        ("id", True, "help")
    ]


@pytest.mark.parametrize("way", ["update", "restore", "update_then_restore"])
def test_the_result_equals_a_fresh_database_and_works_at_once(server, in_use, restored, way):
    admin, fresh = in_use(OLD), in_use()
    if way != "restore":
        admin.execute("ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO stranger")
        admin.execute(UPDATE)
        admin.execute("ALTER DEFAULT PRIVILEGES REVOKE ALL ON TABLES FROM stranger")
    if way != "update":
        admin = restored(admin)
    assert catalog(admin) == catalog(fresh)
    assert stored(admin) == stored(fresh)
    assert column(admin, "SELECT restored FROM pgcontext.collections") == [way != "update"]
    assert_works(server, admin)

    with server.connect(admin.info.dbname, "owner") as owner:
        assert define(owner, "mine") == 1
        searches.create(admin, source_table="docs")
        assert searches.found(owner, "gift") == [3]
        for closed in (
            "rerank_texts('q', '{x}', 'r')",
            "create_collection('x', 'docs', '{id}')",
            "create_search('x', 'docs', '{body}')",
        ):
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                owner.execute(f"SELECT pgcontext.{closed}")
    admin.execute(chunks.SCHEMA)
    with server.connect(admin.info.dbname, "north") as north:
        assert len(chunks.rerank_chunks(north)) == 3


def test_an_update_keeps_revisions_and_drift_and_reaches_open_connections(server, in_use):
    admin = in_use(OLD)
    with server.connect(admin.info.dbname, "north") as north:
        in_flight = prepare(north)
        assert "complete" not in retrieve(north)
        admin.execute(UPDATE)
        assert retrieve(north)["complete"]
        with refused("42704"):
            finalize(north, in_flight)
        before = stored(admin)
        admin.execute(
            "SELECT pgcontext.create_collection('docs', 'docs'), pgcontext.refresh_collection('docs')"
        )
        assert stored(admin) == before
        admin.execute("ALTER TABLE docs DROP body; ALTER TABLE docs ADD body text")
        with refused("55000", "replaced"):
            rerank(north)


def test_a_dump_with_grants_on_everything_restores(server, in_use, restored):
    admin = in_use(OLD)
    for kind in ("FUNCTIONS", "TABLES", "SEQUENCES"):
        admin.execute(f"GRANT ALL ON ALL {kind} IN SCHEMA pgcontext TO stranger")
    assert_works(server, restored(admin))


def test_an_update_mends_a_subscriber(server, in_use):
    admin = in_use(OLD)
    admin.execute("INSERT INTO pgcontext._installation VALUES (gen_random_uuid())")
    admin.execute(UPDATE)
    assert one(admin, "SELECT restored FROM pgcontext.collections")
    assert_works(server, admin)


def test_the_worker_and_the_extension_upgrade_in_either_order(
    server, in_use, old_checkout, serve, manifest, monkeypatch
):
    assert_works(server, in_use(OLD))  # With today's worker.
    admin = in_use()
    with monkeypatch.context() as patch:
        patch.setenv("PYTHONPATH", releases.environment(old_checkout)["PYTHONPATH"])
        old_worker = serve(manifest)
    register(admin, old_worker.address, allowed_roles=["readers"])
    assert_works(server, admin)
    program = f"""
import psycopg, pgcontext_rerank as client
assert client.__file__.startswith({str(old_checkout)!r})
connection = psycopg.connect({server.dsn(admin.info.dbname, "north")!r})
print(client.rerank(connection, client.Worker({old_worker.address!r}), "docs", "body", {QUERY!r}, [1, 2]).keys)
print(client.retrieve(connection, "help", {{"q": {QUERY!r}}}).rows[0].key)"""
    output = subprocess.check_output(
        [sys.executable, "-c", program], env=releases.environment(old_checkout)
    )
    assert output.split(b"\n")[:2] == [b"['2', '1']", b"2"]


def test_its_manifests_load_and_score_as_they_did(old_checkout, tmp_path):
    environment = releases.environment(old_checkout)
    for name, arguments in (
        ("local", ["import", "cross-encoder/ms-marco-TinyBERT-L2-v2"]),
        ("remote", ["connect", "tei", "--model", "m"]),
    ):
        command = [sys.executable, "-m", "pgcontext_worker", *arguments, "--out", tmp_path / name]
        subprocess.run(command, env=environment, check=True, capture_output=True)
    texts = ["Refunds take five days.", "Parcels ship on Mondays."]
    manifest = tmp_path / "local/manifest.json"
    with scoring(manifest, env=environment) as old, scoring(manifest) as new:
        assert new.score(QUERY, texts) == pytest.approx(old.score(QUERY, texts))
    with scoring(tmp_path / "remote/manifest.json") as remote:
        assert remote.score(QUERY, [" "]) == [0]  # Blank text is never sent anywhere.


def test_its_manuals_examples_run(old_checkout, serve, minilm, tmp_path, monkeypatch):
    places = {
        "unix:/run/pgcontext/worker.sock": serve(minilm).address,
        "/opt/pgcontext/models/minilm/manifest.json": minilm,
    }
    with reading(old_checkout, tmp_path, places, monkeypatch) as reader:
        assert reader.follow("README.md").results[-1][0] == (
            1,
            "Your money is refunded within five working days.",
        )
        assert "ok    reranker minilm" in reader.follow("install.md").output
        assert reader.follow("python.md").names["result"].keys == ["2", "1"]
        ((answer,),) = reader.follow("retrievers.md").results[-1]
        assert (answer["rerank"]["applied"], answer["rows"][0]["key"]) == (True, "2")
        assert "nDCG@10" in reader.follow("evaluation.md").output
        for rows in reader.follow("recipes.md").results[3:]:
            assert rows[0][1] == "Refunds are paid within five days."
        assert json.loads(reader.output)["status"] == "reranked"
        for page in ("server.md", "models.md", "providers.md"):
            reader.follow(page)
        assert ("body", ["answer"], True) in reader.follow("operations.md").results[-1]
        assert call(reader.connection, "describe_retriever", retriever="help")["problem"]
