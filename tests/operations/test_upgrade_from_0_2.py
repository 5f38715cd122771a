"""What users have from 0.2.0, which these tests build from its commit, goes on working."""

import itertools
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from pgcontext_rerank import Search
from pgcontext_rerank.worker import shared_workers
from support import configs
from support.clusters import SCHEMA, catalog, stored
from support.manual import reading
from support.puppet import puppet_at
from support.searches import Commands, create, found, make_notes, outcome, search
from support.sql import call, column, finalize, one, prepare, register
from tools import releases

pytestmark = pytest.mark.slow
OLD = "0.2.0"
UPDATE = "ALTER EXTENSION pgcontext_rerank UPDATE"
BODIES = ["Häuser in Zürich", "aaaa", "返金は五日以内", "bbbb"]
INIT = "init", "notes", "--text", "body", "--language", "german", "--dimensions", "4"
SETTINGS = {
    "columns": ["topic"],
    "filter_columns": ["topic"],
    "embedder": "e",
    "reranker": "r",
    "rerank_depth": 5,
    "description": "Notes",
    "allowed_roles": ["readers", "owner", "postgres"],
}
USERS_OWN = """
    SELECT pgcontext.register_jsonb_path('notes', 'tier', 'attrs', '{tier}'), pgcontext.certify_retriever('notes');
    GRANT EXECUTE ON FUNCTION pgcontext.certify_retriever TO owner;
    REVOKE EXECUTE ON FUNCTION pgcontext.create_search FROM PUBLIC;
    GRANT EXECUTE ON FUNCTION pgcontext.create_search TO owner;
    CREATE VIEW best AS SELECT * FROM pgcontext.search('notes', 'Haus', top_n => 1);
    GRANT SELECT ON best TO readers"""
ROWS = "SELECT notes::text FROM notes ORDER BY id"


@pytest.fixture
def models(shared_folder):
    with puppet_at(shared_folder / "models") as puppet:
        yield puppet


@pytest.fixture
def in_use(server, databases, models, release_0_2, tmp_path):
    """Make a database whose table 0.2.0's commands prepared and filled, at a version of the extension."""
    table = {"source_table": "notes", "text_columns": ["body"], "embedder": models.address}
    config = configs.write(tmp_path / "searches.toml", searches={"notes": table})

    def make(version=None):
        admin = databases()
        if server.installation.has_pgvector:
            admin.execute("CREATE EXTENSION vector")
        admin.execute(
            SCHEMA.replace("CASCADE", f"VERSION '{version}' CASCADE" if version else "CASCADE")
        )
        make_notes(admin, BODIES)
        admin.execute(
            """ALTER TABLE notes ADD attrs jsonb DEFAULT '{"tier": "gold"}';
            UPDATE notes SET tenant = 'south' WHERE id = 4; RESET ROLE"""
        )
        register(admin, models.address)
        call(admin, "register_embedder", embedder="e", address=models.address)
        dsn = server.dsn(admin.info.dbname, "owner")
        releases.run_command(release_0_2, dsn, *INIT, "--apply")
        releases.run_command(release_0_2, dsn, "embed", "notes", "--config", config)
        create(admin, **SETTINGS)
        admin.execute(USERS_OWN)
        return admin

    return make


@pytest.mark.parametrize("way", ["update", "restore", "update_then_restore"])
def test_the_result_equals_a_fresh_database_and_works_at_once(
    server, in_use, restored, models, tmp_path, way
):
    admin, fresh = in_use(OLD), in_use()
    rows = column(admin, ROWS)
    if way != "restore":
        admin.execute(UPDATE)
    if way != "update":
        admin = restored(admin)
    assert (catalog(admin), stored(admin), column(admin, ROWS)) == (
        catalog(fresh),
        stored(fresh),
        rows,
    )

    name, commands = admin.info.dbname, Commands(server, admin.info.dbname)
    with server.connect(name, "north") as north, server.connect(name, "owner") as owner:
        gold = {"must": [{"key": "tier", "match": "gold"}]}
        assert sorted(found(north, "Haus", filter=gold)) == [1, 2, 3]
        assert outcome(search(north, "aaaa")) == ("reranked", None)
        assert one(north, "SELECT count(*) FROM best") == 1
        by_words = Search("notes", ["body"])
        assert [by_words.run(north, each)[0].key for each in ("Haus", "zurich", "返金")] == [
            "1",
            "1",
            "3",
        ]
        assert (
            Search.from_config(tmp_path / "searches.toml", "notes").run(north, "aaa")[0].key == "2"
        )

        settings = call(owner, "search_settings", search="notes")
        expected = SETTINGS | {"language": "german", "filter_paths": {"tier": ["attrs", "tier"]}}
        assert {key: settings[key] for key in expected} == expected
        create(owner, **SETTINGS)
        call(owner, "alter_search", search="notes", settings=settings)
        assert one(north, "SELECT status FROM pgcontext.retrievers") == "CERTIFIED"
        with pytest.raises(psycopg.errors.InsufficientPrivilege, match="create_search"):
            call(north, "alter_search", search="notes", settings={})

        assert "FAIL" not in commands.run("doctor")


def test_the_changelogs_steps_on_a_live_table_fail_no_search(server, in_use, tmp_path):
    admin, is_done = in_use(OLD), threading.Event()
    name, commands = admin.info.dbname, Commands(server, admin.info.dbname)
    from_file = Search.from_config(tmp_path / "searches.toml", "notes")

    def keep_searching():
        with server.connect(name, "north") as north:
            while not is_done.is_set():
                assert 1 in found(north, "Haus") and from_file.run(north, "Haus")[0].key == "1"
                assert outcome(search(north, "Haus"))[0] in ("reranked", "partial_reranked")

    def keep_writing():
        with server.connect(name, "owner") as owner:
            for count in itertools.takewhile(lambda _: not is_done.wait(0.02), itertools.count()):
                owner.execute("UPDATE notes SET body = %s WHERE id = 2", ["b" * (count % 9 + 1)])

    admin.execute(UPDATE)
    with ThreadPoolExecutor() as pool, server.connect(name, "owner") as owner:
        users = pool.submit(keep_searching), pool.submit(keep_writing)
        try:
            assert "init public.notes --text body --apply" in commands.run(
                "embed", "notes", exit_code=1
            )
            printed = commands.init("notes", "--text", "body", "--dimensions", 4)
            commands.run("embed", "notes")
            owner.execute("\n".join(re.findall(r"(?m)^--   (.*)", printed)))
            commands.run("embed", "notes")
        finally:
            is_done.set()
        assert [each.result() for each in users] == [None, None]
        commands.run("embed", "notes")
        assert "search_" not in one(owner, "SELECT to_json(notes)::text FROM notes")
        assert outcome(search(owner, "Haus")) == ("reranked", None) and "FAIL" not in commands.run(
            "doctor"
        )


def test_an_update_keeps_requests_in_flight_and_reaches_open_connections(server, in_use):
    admin = in_use(OLD)
    long_question = " ".join(f"w{n}" for n in range(200))
    with server.connect(admin.info.dbname, "north") as north:
        candidates = [{"point_id": 1, "metadata": [{"key": "lang", "value": "en"}]}]
        in_flight = prepare(north, candidates, filter={"must": [{"key": "tier", "match": "gold"}]})
        assert outcome(search(north, long_question)) == ("reranked", None)
        admin.execute(UPDATE)
        assert outcome(search(north, long_question)) == ("reranked", "question_too_long")
        assert finalize(north, in_flight)["status"] == "reranked"


def test_a_dump_with_grants_on_everything_restores(server, in_use, restored):
    admin = in_use(OLD)
    for kind in ("FUNCTIONS", "TABLES", "SEQUENCES"):
        admin.execute(f"GRANT ALL ON ALL {kind} IN SCHEMA pgcontext TO stranger")
    with server.connect(restored(admin).info.dbname, "north") as north:
        assert one(north, "SELECT count(*) FROM best") == 1


def test_its_manuals_examples_run(release_0_2, shared_worker, minilm, mini, tmp_path, monkeypatch):
    places = {
        "unix:/run/pgcontext/worker.sock": shared_worker(minilm, mini).address,
        "/opt/pgcontext/models/minilm/manifest.json": minilm,
    }
    for name, manifest in (("minilm", minilm), ("mini", mini)):
        (tmp_path / name).symlink_to(manifest.parent)
    with reading(release_0_2, tmp_path, places, monkeypatch) as reader:
        assert reader.follow("README.md").results[-1][0][1].endswith("five working days.")
        assert reader.follow("reference/python.md").names["result"].keys == ["2", "1"]
        assert "ok    retriever newest" in reader.follow("reference/config.md").output
        assert re.findall(r"(?m)^ *1 +(\d) ", reader.follow("tutorial.md").output) == [
            "1",
            "4",
            "2",
        ]
        assert reader.follow("how-to/operate.md").results[-1] == [("text", ["answer"], True)]
    shared_workers.stop()
