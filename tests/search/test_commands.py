"""The commands init, embed and search."""

import json
import os
import pty
import signal
import subprocess
from contextlib import contextmanager, suppress

import pytest

from support.puppet import failure, letters, vectors
from support.searches import create, found, make_notes
from support.sql import SENTINEL, call, column, one
from support.worker import wait_until
from tools.front import COMMAND

INIT = ("notes", "--text", "body", "--dimensions", 4)
COLUMNS = (
    "SELECT attname FROM pg_attribute WHERE attrelid = 'notes'::regclass AND attname ~ '^search'"
)


@pytest.fixture
def prepared(owner, commands, embedder):
    def prepare(bodies, **options):
        make_notes(owner, bodies)
        commands.init(*INIT)
        create(owner, embedder="e", **options)

    return prepare


def wrong_vectors(owner):
    """The keys of the rows whose vector is not that of their text."""
    rows = owner.execute("SELECT id, body, search_vector FROM notes ORDER BY id")
    return [key for key, body, vector in rows if vector != letters(body)]


@contextmanager
def embedding(commands, *options):
    command = [COMMAND, "embed", "notes", "--dsn", commands.dsn(), *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        try:
            yield process
        finally:
            process.kill()


def test_init_prints_a_migration_that_needs_no_extension(owner, admin, commands):
    make_notes(owner, ["refunds"])
    admin.execute("DROP EXTENSION pgcontext_rerank")
    migration = commands.run("init", *INIT)
    assert "ACCESS EXCLUSIVE" in migration and column(owner, COLUMNS) == []
    owner.execute(migration)
    assert set(column(owner, COLUMNS)) == {"search_words", "search_vector", "search_vector_model"}
    assert "nothing to do" in commands.run("init", *INIT)


@pytest.mark.parametrize("dimensions", [[], ["--dimensions", 4]])
def test_init_follows_a_change_of_text(prepared, owner, north, commands, dimensions):
    prepared(["aaaa"])
    owner.execute("UPDATE notes SET title = 'refunds'")
    commands.run("embed", "notes")
    owner.execute("ALTER TABLE notes FORCE ROW LEVEL SECURITY")
    commands.init("notes", "--text", "title", "--text", "body", *dimensions)
    owner.execute("ALTER TABLE notes NO FORCE ROW LEVEL SECURITY")
    assert one(owner, "SELECT search_vector FROM notes") is None
    assert "init" in commands.run("embed", "notes", exit_code=1)
    create(owner, text_columns=["title", "body"], embedder="e")
    assert "Embedded 1 rows" in commands.run("embed", "notes")
    assert found(north, "refunds") == [1]


def test_init_forgets_vectors_that_went_without_their_trigger(prepared, owner, commands):
    prepared(["aaaa"])
    commands.run("embed", "notes")
    owner.execute("DROP TRIGGER zz_reset_search_vector ON notes; UPDATE notes SET body = 'b'")
    commands.init(*INIT)
    commands.run("embed", "notes")
    assert wrong_vectors(owner) == []


def test_init_changes_pgvectors_dimensions(pgvector, prepared, owner, commands, embedder):
    prepared(["aaaa"])
    commands.run("embed", "notes")
    commands.init("notes", "--text", "title", "body")
    commands.init("notes", "--text", "body", "--dimensions", 2)
    embedder.embed = lambda request: vectors(request, lambda text: [1, 2])
    create(owner, embedder="e")
    commands.run("embed", "notes")
    assert one(owner, "SELECT search_vector::real[] FROM notes") == [1, 2]


@pytest.mark.parametrize(
    ("beside", "cause"),
    [
        ("CREATE TABLE heir () INHERITS (notes)", "inherit"),
        (
            """CREATE TRIGGER touch BEFORE UPDATE ON notes FOR EACH ROW WHEN (OLD.* IS DISTINCT FROM NEW.*)
            EXECUTE FUNCTION suppress_redundant_updates_trigger()""",
            '"touch"',
        ),
    ],
    ids=["heirs", "a dump that would not restore"],
)
def test_init_refuses_a_table_that_it_would_spoil(owner, commands, beside, cause):
    make_notes(owner, [])
    owner.execute(beside)
    assert cause in commands.init(*INIT, exit_code=1) and column(owner, COLUMNS) == []


def test_an_edit_keeps_only_a_vector_that_its_writer_made(prepared, owner, admin, commands):
    prepared(["aaaa"])
    commands.run("embed", "notes")
    admin.execute("SET session_replication_role = replica")
    for change, left in (
        ("body = 'b', search_vector = '{4, 0, 0, 2}'", None),  # Marked as from `embed`.
        ("body = 'c', search_vector = '{0, 0, 1, 1}'", [0, 0, 1, 1]),
        ("body = 'a', search_vector = '{0, 0, 1, 1}'", None),
    ):
        assert one(admin, f"UPDATE notes SET {change} RETURNING search_vector") == left
    owner.execute(
        "ALTER TABLE notes DROP search_vector CASCADE, DROP search_vector_model CASCADE;"
        " UPDATE notes SET body = 'b'"
    )


def test_odd_names_stay_names(host, owner, commands, embedder):
    table, body = '"Odd ""t"" $$ %s {x}\n--"', "it's $$ a\n%b {c}"
    owner.execute(
        f"""CREATE TABLE {table} (id int PRIMARY KEY, "{body}" text) PARTITION BY HASH (id);
        CREATE TABLE part PARTITION OF {table} FOR VALUES WITH (MODULUS 1, REMAINDER 0);
        INSERT INTO {table} VALUES (1, 'aaaa')"""
    )
    commands.init(table, "--text", body, "--dimensions", 4)
    create(owner, source_table=table, text_columns=[body], embedder="e")
    commands.run("embed", "notes")
    assert found(owner, "a") == [1]
    owner.execute(f"""UPDATE part SET "{body}" = 'b'""")
    assert one(owner, "SELECT search_vector FROM part") is None


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("nothing", "--text", "body"), "does not exist"),
        (("notes", "--text", "nothing"), '"nothing"'),
        (("notes", "--text", "id"), "text type"),
        (("notes", "--text", "body", "--language", "klingon"), "klingon"),
        (("pg_tables", "--text", "tablename"), "not a table"),
    ],
)
def test_init_names_a_mistake(owner, commands, arguments, cause):
    make_notes(owner, [])
    assert cause in commands.init(*arguments, exit_code=1)


def test_embed_fills_each_row_once(prepared, owner, commands, embedder):
    prepared(["a" * size + "b" for size in range(150)])
    assert "150 rows wait" in commands.run("doctor", exit_code=1)
    assert "Embedded 150 rows" in commands.run("embed", "notes")
    assert wrong_vectors(owner) == [] and len(embedder.embedded) == 150
    owner.execute(
        "UPDATE notes SET topic = 'x', body = body; UPDATE notes SET body = 'c' WHERE id = 7"
    )
    assert "Embedded 1 rows" in commands.run("embed", "notes")
    assert wrong_vectors(owner) == [] and "FAIL" not in commands.run("doctor")


def test_embed_keeps_up_a_users_own_column(host, owner, commands, embedder):
    make_notes(owner, ["aaaa", "bbbb"])
    owner.execute(
        "ALTER TABLE notes ADD own real[]; UPDATE notes SET own = '{9, 0, 0, 1}' WHERE id = 1"
    )
    create(owner, vector_column="own", embedder="e")
    assert "--vector-column" in commands.run("embed", "notes", exit_code=1)
    commands.init(*INIT, "--vector-column", "own")
    commands.run("embed", "notes")
    assert column(owner, "SELECT own FROM notes ORDER BY id") == [[9, 0, 0, 1], letters("bbbb")]
    owner.execute("UPDATE notes SET body = 'cc' WHERE id = 1")
    commands.run("embed", "notes")
    assert one(owner, "SELECT own FROM notes WHERE id = 1") == letters("cc")


def test_embed_shows_its_progress_on_a_terminal(prepared, commands, monkeypatch):
    prepared(["a"] * 100)
    monkeypatch.setenv("TERM", "xterm")
    screen, terminal = pty.openpty()
    shown = b""
    with subprocess.Popen([COMMAND, "embed", "notes", "--dsn", commands.dsn()], stderr=terminal):
        os.close(terminal)
        with suppress(OSError):  # That is how a terminal ends.
            while part := os.read(screen, 4096):
                shown += part
    os.close(screen)
    assert b"Embedding" in shown and b"100%" in shown


def test_a_blank_row_does_not_wait_and_is_near_to_nothing(host, prepared, north, commands):
    prepared(["aaaa", " ", None])
    assert "Embedded 3 rows" in commands.run("embed", "notes")
    assert found(north, "a") == [1]


def test_an_edit_while_the_model_works_gets_no_old_vector(
    host, prepared, owner, commands, embedder
):
    prepared(["aaaa", "bbbb"])

    def edit_then_embed(request):
        embedder.embed = vectors
        owner.execute("SET lock_timeout = '5s'; UPDATE notes SET body = 'cccc' WHERE id = 1")
        return vectors(request)

    embedder.embed = edit_then_embed
    commands.run("embed", "notes")
    assert not wrong_vectors(owner), "the promise is broken"
    assert embedder.embedded[-1] == "cccc"


def test_a_locked_row_is_passed_over(host, prepared, owner, commands):
    prepared(["aaaa", "bbbb"])
    with owner.transaction():
        owner.execute("UPDATE notes SET topic = 'x' WHERE id = 1")
        assert "1 still wait" in commands.run("embed", "notes", exit_code=1)
    assert wrong_vectors(owner) == [1]


def test_a_bad_row_does_not_stop_the_rest(host, prepared, owner, commands, embedder, server_log):
    prepared(["a", f"{SENTINEL} 1", "b", f"{SENTINEL} 2", "c", f"{SENTINEL} 3"])
    owner.execute(
        """ALTER TABLE notes ADD CHECK (id <> 2 OR search_vector IS NULL);
        CREATE FUNCTION object() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE '%', NEW.body; END $$;
        CREATE CONSTRAINT TRIGGER object AFTER UPDATE ON notes INITIALLY DEFERRED
        FOR EACH ROW WHEN (NEW.id = 6) EXECUTE FUNCTION object()"""
    )
    embedder.embed = lambda request: (
        failure("crash") if f"{SENTINEL} 2" in request["texts"] else vectors
    )(request)
    printed = commands.run("embed", "notes", exit_code=1)
    assert "3 could not be embedded" in printed and wrong_vectors(owner) == [2, 4, 6]
    # Only from within the server can an error be kept out of its log.
    assert SENTINEL not in printed + (server_log() if host == "extension" else "")


def test_an_embedder_that_is_down_stops_the_command_at_once(prepared, commands, embedder):
    prepared(["a"] * 100)
    embedder.embed = failure("unavailable")
    embedder.connections = 0
    assert "the embedder failed" in commands.run("embed", "notes", exit_code=1)
    assert embedder.connections == 2


def test_a_model_of_other_dimensions_is_named(host, pgvector, prepared, commands, embedder):
    prepared(["a"])
    embedder.embed = lambda request: vectors(request, lambda text: [1, 2])
    assert "--dimensions 2" in commands.run("embed", "notes", exit_code=1)


def test_a_role_under_policies_is_told_so(host, prepared, owner, commands):
    prepared(["aaaa", "bbbb"])
    owner.execute("UPDATE notes SET tenant = 'south' WHERE id = 2; GRANT UPDATE ON notes TO north")
    assert "Row-level security" in commands.run("embed", "notes", role="north")
    assert wrong_vectors(owner) == [2]
    assert "Row-level security" not in commands.run("embed", "notes")


@pytest.mark.parametrize("source_allows", [False, True])
@pytest.mark.parametrize("roles", [None, ["owner"]])
def test_an_external_embedder_needs_both_consents(
    prepared, admin, commands, embedder, source_allows, roles
):
    embedder.embedder["external"] = True
    call(admin, "register_embedder", embedder="e", address=embedder.address, allowed_roles=roles)
    prepared(["aaaa"], allow_external=source_allows)
    may_leave = source_allows and bool(roles)
    commands.run("embed", "notes", exit_code=int(not may_leave))
    assert embedder.embedded == (["aaaa"] if may_leave else [])


def test_embed_may_be_killed_and_run_twice_at_once(prepared, owner, commands, embedder):
    prepared(["a" * (size % 50) + "b" for size in range(700)])
    embedder.embed = lambda request: vectors(request) if len(embedder.embedded) < 200 else None
    with embedding(commands):
        wait_until(lambda: len(embedder.embedded) >= 200)
    assert 0 < len(wrong_vectors(owner)) < 700
    embedder.embed = vectors
    with embedding(commands) as first, embedding(commands) as second:
        assert 0 in (first.wait(), second.wait())
    assert wrong_vectors(owner) == []


def test_follow_keeps_up_and_outlasts_an_outage(prepared, owner, commands, embedder):
    prepared(["aaaa"])
    embedder.embed = failure("unavailable")
    with embedding(commands, "--follow") as process:
        assert b"embedder failed" in process.stdout.readline()
        embedder.embed = vectors
        wait_until(lambda: wrong_vectors(owner) == [])
        owner.execute(
            "INSERT INTO notes VALUES (2, 'bb'); UPDATE notes SET body = 'c' WHERE id = 1"
        )
        wait_until(lambda: wrong_vectors(owner) == [])
        process.send_signal(signal.SIGINT)
        assert b"Traceback" not in process.communicate()[0]


def test_search_shows_rows_as_plain_text(owner, commands):
    make_notes(owner, ["refunds [bold]now[/bold] \x1b[2J", "refunds later"])
    owner.execute("UPDATE notes SET tenant = 'south', topic = 'x' WHERE id = 2")
    create(owner, filter_columns=["topic"])
    shown = commands.run("search", "notes", "refunds", "--role", "north", role="app")
    assert "[bold]now[/bold]" in shown and "\x1b" not in shown and "later" not in shown
    only_x = json.dumps({"must": [{"key": "topic", "match": "x"}]})
    given = json.loads(commands.run("search", "notes", "refunds", "--json", "--filter", only_x))
    assert [row["passage"] for row in given["rows"]] == ["refunds later"]
    assert "Nothing matched" in commands.run("search", "notes", "zebra")
    assert "no_searchable_word" in commands.run("search", "notes", "the")
    assert "JSON" in commands.run("search", "notes", "a", "--filter", "{", exit_code=2)
    assert "does not exist" in commands.run("search", "nothing", "a", exit_code=1)


def test_eval_measures_a_search(owner, commands, worker, tmp_path):
    make_notes(owner, ["refunds take days", "parcels ship"])
    create(owner, reranker="r")
    (tmp_path / "j.csv").write_text("query,key,relevance\nrefunds,1,1\nparcels,1,1\n")
    printed = commands.run("eval", "notes", tmp_path / "j.csv", "--json")
    runs = json.loads(printed[printed.index("{") :])["runs"]
    assert [(run["depth"], run["quality"]["ndcg"]) for run in runs] == [(0, 0.5), (20, 0.5)]


def test_init_keeps_the_vectors_that_a_user_wrote(owner, commands):
    owner.execute("CREATE TABLE own (id int PRIMARY KEY, title text, body text, v real[])")
    commands.init("own", "--text", "body", "--vector-column", "v")
    owner.execute("INSERT INTO own (id, v, v_model) VALUES (1, '{1}', NULL), (2, '{2}', 'm@1')")
    commands.init("own", "--text", "title", "body", "--vector-column", "v")
    assert owner.execute("SELECT v FROM own ORDER BY id").fetchall() == [([1],), (None,)]
    assert "--dimensions" in commands.init(
        "own", "--text", "body", "--vector-column", "w", exit_code=1
    )


@pytest.mark.parametrize(
    ("renames", "name"),
    [
        (["v TO w"], "w"),
        (["v TO w", "v_model TO w_model"], "w"),
        (["v TO search_vector"], "search_vector"),
    ],
)
def test_init_mends_its_trigger_after_a_rename(owner, commands, renames, name):
    owner.execute("CREATE TABLE own (id int PRIMARY KEY, body text, v real[])")
    commands.init("own", "--text", "body", "--vector-column", "v")
    owner.execute(
        "INSERT INTO own (id, v, v_model) VALUES (1, '{1}', NULL), (2, '{2}', NULL), (3, '{3}', 'm@1')"
    )
    for each in renames:
        owner.execute(f"ALTER TABLE own RENAME {each}")
    commands.init("own", "--text", "body", "--vector-column", name)
    owner.execute("UPDATE own SET body = 'edited' WHERE id = 1")
    assert column(owner, f"SELECT {name} FROM own ORDER BY id") == [None, [2], None]


@pytest.mark.parametrize("role", ["stranger", "postgres"])
def test_init_takes_no_function_of_a_former_owner(prepared, admin, commands, role):
    prepared(["aaaa"])
    admin.execute("GRANT CREATE ON SCHEMA public TO stranger; ALTER TABLE notes OWNER TO stranger")
    commands.init("notes", "--text", "title", "body", role=role)
    its_owner = """SELECT proowner::regrole::text FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid
        WHERE tgrelid = 'notes'::regclass"""
    assert column(admin, its_owner) == [role]


def test_the_manuals_way_to_change_a_text_columns_type(prepared, owner, north, commands):
    prepared(["aaaa"])
    owner.execute(
        """ALTER TABLE notes DROP search_words; DROP TRIGGER zz_reset_search_vector ON notes;
        ALTER TABLE notes ALTER body TYPE varchar(99)"""
    )
    commands.init(*INIT)
    create(owner, embedder="e")
    commands.run("embed", "notes")
    assert found(north, "aaaa") == [1] and wrong_vectors(owner) == []


def test_embed_keeps_to_the_embedders_max_candidates(
    host, prepared, admin, owner, commands, embedder
):
    prepared(["a"] * 5)
    admin.execute(
        "SELECT pgcontext.register_embedder('e', %s, max_candidates => 2)", [embedder.address]
    )
    sizes = []
    embedder.embed = lambda request: sizes.append(len(request["texts"])) or vectors(request)
    assert "Embedded 5 rows" in commands.run("embed", "notes")
    assert max(sizes) == (5 if host == "client" else 2)  # A file has no such setting.
