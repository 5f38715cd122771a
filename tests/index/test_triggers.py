"""Keywords are current at commit, whoever writes and however, and a stale entry never passes as current."""

import random

import pytest

from support.indexes import (
    INDEX,
    TEXT,
    found_and_reason,
    indexed_keys,
    prose,
    stored_words,
    wrong_vectors,
)
from support.searches import create, make_notes
from support.sql import call, column, one

TRIGGER = """
    CREATE FUNCTION own() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body}; RETURN NEW; END $$;
    CREATE TRIGGER {name} {event} ON notes FOR EACH ROW {when} EXECUTE FUNCTION own()"""
# This does not compress, so it is stored out of line, where its size tells nothing of a change.
LONG = " ".join(random.Random(0).randbytes(6).hex() + str(n * 7919 % 10007) for n in range(3000))
PARTITIONED = """
    CREATE TABLE notes (id int PRIMARY KEY, body text) PARTITION BY RANGE (id);
    CREATE TABLE low PARTITION OF notes FOR VALUES FROM (0) TO (10);
    CREATE TABLE high (body text, id int NOT NULL); INSERT INTO high VALUES ('elk', 11);
    INSERT INTO notes VALUES (1, 'fox'); GRANT SELECT ON notes TO north"""
ATTACH = "ALTER TABLE notes ATTACH PARTITION high FOR VALUES FROM (10) TO (20)"


@pytest.mark.parametrize(
    ("write", "expected"),
    [
        (
            "INSERT INTO notes VALUES (3, 'gnu'), (4, NULL)",
            {1: {"fox"}, 2: {"owl"}, 3: {"gnu"}, 4: set()},
        ),
        ("UPDATE notes SET body = 'gnu' WHERE id = 1", {1: {"gnu"}, 2: {"owl"}}),
        ("UPDATE notes SET body = NULL WHERE id = 1", {1: set(), 2: {"owl"}}),
        ("UPDATE notes SET id = id + 10", {11: {"fox"}, 12: {"owl"}}),
        ("UPDATE notes SET id = 5, body = 'gnu' WHERE id = 1", {5: {"gnu"}, 2: {"owl"}}),
        ("DELETE FROM notes WHERE id = 1", {2: {"owl"}}),
        ("TRUNCATE notes; INSERT INTO notes VALUES (1, 'gnu')", {1: {"gnu"}}),
        (
            "INSERT INTO notes VALUES (1, 'gnu') ON CONFLICT (id) DO UPDATE SET body = excluded.body",
            {1: {"gnu"}, 2: {"owl"}},
        ),
        ("MERGE INTO notes USING (SELECT 1 k) s ON id = k WHEN MATCHED THEN DELETE", {2: {"owl"}}),
        (
            "COPY notes (id, body) FROM PROGRAM 'echo 3,gnu' (FORMAT csv)",
            {1: {"fox"}, 2: {"owl"}, 3: {"gnu"}},
        ),
        (
            "SET session_replication_role = replica; UPDATE notes SET body = 'gnu'",
            {1: {"gnu"}, 2: {"gnu"}},
        ),
        ("BEGIN; UPDATE notes SET body = 'gnu'; ROLLBACK", {1: {"fox"}, 2: {"owl"}}),
        (
            "BEGIN ISOLATION LEVEL SERIALIZABLE; UPDATE notes SET body = 'gnu'; COMMIT",
            {1: {"gnu"}, 2: {"gnu"}},
        ),
        (
            """GRANT UPDATE (body) ON notes TO north; SET ROLE north; SET search_path = '';
            UPDATE public.notes SET body = 'gnu' """,
            {1: {"gnu"}, 2: {"gnu"}},
        ),
        (
            """ALTER TABLE notes RENAME body TO text; ALTER TABLE notes RENAME id TO k;
            ALTER TABLE notes RENAME TO memos;
            CREATE SCHEMA moved; ALTER TABLE memos SET SCHEMA moved; ALTER TABLE moved.memos DROP title, ADD body int;
            UPDATE moved.memos SET text = 'gnu', k = 3 WHERE k = 1""",
            {3: {"gnu"}, 2: {"owl"}},
        ),
    ],
    ids=lambda each: each[:30] if isinstance(each, str) else "",
)
def test_each_kind_of_write_reaches_the_index(indexed, owner, admin, write, expected):
    indexed(["fox", "owl"])
    admin.execute(write)
    assert {key: stored_words(owner, key) for key in indexed_keys(owner)} == expected


def test_a_null_column_is_no_sign_of_a_stale_row(owner, north, commands):
    make_notes(owner, ["fox", None, ""])
    commands.init("notes", "--text", "title", "body", "topic")
    create(owner, text_columns=["title", "body", "topic"])
    assert found_and_reason(north, "fox") == ([1], None) and "FAIL" not in commands.run("doctor")


def test_a_search_follows_a_rename(indexed, owner, north, commands, embedder):
    indexed(["fox"], embedder="e")
    commands.run("embed", "notes")
    owner.execute("ALTER TABLE notes RENAME body TO text; ALTER TABLE notes RENAME TO memos")
    call(
        owner,
        "alter_search",
        search="notes",
        settings={"source_table": "memos", "text_columns": ["text"]},
    )
    assert found_and_reason(north, "fox") == ([1], None)
    assert ["nothing to change" in commands.init("memos") for _ in range(2)] == [False, True]
    owner.execute("UPDATE memos SET text = 'owl'")
    assert stored_words(owner, 1) == {"owl"}


@pytest.mark.parametrize(
    "migration",
    [
        "ADD slug uuid NOT NULL UNIQUE DEFAULT gen_random_uuid()",
        "ALTER topic TYPE int USING length(topic), DROP title",
        "ALTER body SET NOT NULL, ALTER body SET COMPRESSION pglz",
        "RENAME body TO old; ALTER TABLE notes ADD body text DEFAULT 'elk'",
    ],
)
@pytest.mark.slow
def test_a_migration_needs_no_thought_of_the_index(indexed, owner, migration):
    indexed(["fox"])
    owner.execute(f"ALTER TABLE notes {migration}; INSERT INTO notes VALUES (2, 'owl')")
    owner.execute("VACUUM FULL notes")
    assert [stored_words(owner, key) for key in (1, 2)] == [{"fox"}, {"owl"}]


def test_only_a_change_of_the_text_writes_to_the_index(indexed, owner):
    indexed([LONG, "short"])
    versions = f"SELECT xmin::text FROM {INDEX}.chunks"
    before = column(owner, versions)
    owner.execute("UPDATE notes SET topic = 'x'; UPDATE notes SET id = id, body = body || ''")
    assert column(owner, versions) == before


def test_an_update_that_leaves_a_long_text_alone_does_not_read_it(indexed, owner):
    indexed([LONG])
    reads = "SELECT pg_stat_get_xact_blocks_fetched(reltoastrelid) FROM pg_class WHERE relname = 'notes'"
    with owner.transaction():
        before = one(owner, reads)
        owner.execute("UPDATE notes SET topic = 'x'")
        assert one(owner, reads) == before
        owner.execute("UPDATE notes SET body = body")
        assert one(owner, reads) > before


@pytest.mark.parametrize("text", ["a fox", f"{LONG} fox"], ids=["short", "long"])
@pytest.mark.parametrize(
    "edit",
    [
        TRIGGER.format(
            name="zz",
            event="BEFORE UPDATE",
            when="",
            body="NEW.body := replace(NEW.body, 'fox', 'gnu')",
        )
        + "; UPDATE notes SET topic = 'x'",
        "UPDATE notes SET title = replace(body, 'fox', 'gnu'); UPDATE notes SET body = title",
    ],
    ids=["by a later trigger", "from another column"],
)
@pytest.mark.slow
def test_an_edit_of_the_same_size_is_seen(indexed, owner, text, edit):
    indexed([text])
    owner.execute(edit)
    assert {"fox", "gnu"} & stored_words(owner, 1) == {"gnu"}


@pytest.mark.parametrize("name", ["own", '"OWN"'], ids=["fires after", "fires before"])
def test_a_trigger_that_edits_the_row_again_wins(indexed, owner, north, commands, name):
    indexed(["fox"])
    again = "UPDATE notes SET body = 'gnu' WHERE id = NEW.id"
    owner.execute(
        TRIGGER.format(
            name=name, event="AFTER INSERT OR UPDATE", when="WHEN (NEW.body = 'owl')", body=again
        )
    )
    owner.execute("UPDATE notes SET body = 'owl'; INSERT INTO notes VALUES (2, 'owl')")
    assert [found_and_reason(north, each) for each in ("gnu", "owl")] == [
        ([1, 2], None),
        ([], None),
    ]
    commands.run("embed", "notes")
    assert stored_words(owner, 1) == stored_words(owner, 2) == {"gnu"}


def test_a_function_that_edits_the_row_in_the_same_statement_wins(indexed, owner, north):
    indexed([])
    owner.execute(
        """CREATE FUNCTION finish(int) RETURNS void LANGUAGE sql
        AS $$ UPDATE notes SET body = replace(body, 'fox', 'gnu') WHERE id = $1 $$"""
    )
    owner.execute(
        "WITH new AS (INSERT INTO notes VALUES (1, %s) RETURNING id) SELECT finish(id) FROM new",
        [f"{LONG} fox"],
    )
    assert [found_and_reason(north, each) for each in ("gnu", "fox")] == [([1], None), ([], None)]


def test_a_trigger_that_changes_the_key_mixes_up_no_rows(indexed, owner, north):
    indexed(["fox", "owl"])
    owner.execute(
        TRIGGER.format(name="own", event="BEFORE UPDATE", when="", body="NEW.id := NEW.id - 1")
    )
    owner.execute("UPDATE notes SET topic = 'x'")
    assert [found_and_reason(north, each)[0] for each in ("fox", "owl")] == [[0], [1]]


@pytest.mark.parametrize(
    ("migration", "finding"),
    [
        ("ALTER SCHEMA public RENAME TO app; SET search_path = app", "unusable"),
        ("REVOKE EXECUTE ON ALL FUNCTIONS IN SCHEMA public FROM PUBLIC", "grants"),
        ("REVOKE SELECT ON ALL TABLES IN SCHEMA public FROM PUBLIC", "grants"),
        ("ALTER TABLE notes DROP title CASCADE", "unusable"),
    ],
)
@pytest.mark.slow
def test_an_index_in_the_tables_schema_is_repaired_after(
    owner, admin, north, commands, database, migration, finding
):
    admin.execute(f"REVOKE CREATE ON DATABASE {database} FROM owner")
    make_notes(owner, ["fox"])
    commands.init("notes", "--text", "title", "body")
    admin.execute(f"{migration}; INSERT INTO notes VALUES (2, 'owl')")
    table = f"{one(admin, 'SELECT current_schema()')}.notes"
    create(owner, source_table=table)
    assert found_and_reason(north, "owl") == ([2], None)
    assert finding in commands.run("doctor", exit_code=1)
    commands.init(table, "--text", *(["body"] if "DROP" in migration else ["title", "body"]))
    assert f'ok    index of table "{table.partition(".")[0]}"' in commands.run(
        "doctor", exit_code=int("app" in table)
    )
    assert (
        one(north, f"SELECT count(words) FROM {table.replace('notes', INDEX)}_visible_chunks") == 2
    )


def test_an_unchanged_chunk_keeps_its_vector(indexed, owner, commands, embedder):
    indexed([prose(700)], embedder="e")
    commands.run("embed", "notes")
    assert len(embedder.embedded) > 35
    embedder.embedded.clear()
    owner.execute(f"UPDATE notes SET id = 7; UPDATE notes SET body = '{prose(9, 900)}\n\n' || body")
    commands.run("embed", "notes")
    assert 0 < len(embedder.embedded) <= 5
    counts = f"SELECT (SELECT count(*) FROM {INDEX}.chunks), (SELECT count(*) FROM {INDEX}.vectors)"
    chunks, vectors = owner.execute(counts).fetchone()
    owner.execute("DELETE FROM notes")
    assert (chunks, owner.execute(counts).fetchone()) == (vectors, (0, 0))


@pytest.mark.parametrize("opening", ["", "A word. " * 300], ids=["short", "long"])
@pytest.mark.parametrize("new", ["gnu", "a gnu"], ids=["of the same size", "longer"])
@pytest.mark.slow
def test_an_edit_while_the_triggers_were_off_is_not_passed_off(
    host, indexed, owner, north, commands, puppet, opening, new
):
    indexed([f"{opening}fox", "elk"], reranker="r")
    owner.execute("ALTER TABLE notes DISABLE TRIGGER USER")
    owner.execute("UPDATE notes SET body = %s WHERE id = 1", [opening + new])
    owner.execute("DELETE FROM notes WHERE id = 2; INSERT INTO notes VALUES (3, 'yak')")
    assert found_and_reason(north, "yak") == ([3], "index_stale")
    assert "disabled" in commands.run("doctor", exit_code=1)
    owner.execute("ALTER TABLE notes ENABLE TRIGGER USER")
    reason = "rows_changed" if opening and new == "gnu" else "index_stale"
    assert found_and_reason(north, "fox") == ([], reason), "the promise is broken"
    report = commands.run("doctor", exit_code=1)
    assert "1 rows are missing" in report and "1 rows changed" in report and "replicated" in report
    commands.init("notes")
    assert (indexed_keys(owner), {"fox", "gnu"} & stored_words(owner, 1)) == ([1, 3], {"gnu"})
    assert found_and_reason(north, "gnu") == ([1], None) and "FAIL" not in commands.run("doctor")


def test_a_stale_row_of_another_tenant_changes_nothing(indexed, owner, north):
    indexed(["fox", "fox"])
    owner.execute(
        """ALTER TABLE notes DISABLE TRIGGER USER; UPDATE notes SET body = 'a gnu', tenant = 'south' WHERE id = 2;
        ALTER TABLE notes ENABLE TRIGGER USER"""
    )
    assert found_and_reason(north, "fox") == ([1], None)


@pytest.mark.parametrize(
    "name", ["_pgcontext_write", "_pgcontext_update_text", "_pgcontext_truncate"]
)
@pytest.mark.slow
def test_init_puts_back_a_dropped_trigger(indexed, owner, north, commands, embedder, name):
    indexed(["fox"], embedder="e")
    commands.run("embed", "notes")
    owner.execute(f"DROP TRIGGER {name} ON notes; INSERT INTO notes VALUES (2, 'owl')")
    assert 2 in found_and_reason(north, "owl")[0]
    commands.init(*TEXT)
    assert (indexed_keys(owner), wrong_vectors(owner)) == ([1, 2], [2])
    assert one(owner, "SELECT count(*) FROM pg_trigger WHERE tgrelid = 'notes'::regclass") == 5


def test_partitions_come_and_go(host, owner, north, commands):
    owner.execute(PARTITIONED)
    commands.init(*TEXT)
    create(owner)
    owner.execute(ATTACH)
    assert found_and_reason(north, "elk") == ([11], None)
    owner.execute("INSERT INTO high VALUES ('gnu', 12); UPDATE notes SET id = 13 WHERE id = 1")
    assert "Indexed 1 rows" in commands.run("embed", "notes")
    assert [stored_words(owner, key) for key in indexed_keys(owner)] == [{"elk"}, {"gnu"}, {"fox"}]
    owner.execute("ALTER TABLE notes DETACH PARTITION high")
    assert found_and_reason(north, "elk") == ([], None)
    owner.execute(f"UPDATE high SET body = 'yak' WHERE id = 11; {ATTACH}")
    assert found_and_reason(north, "elk") == ([], "index_stale")
    assert found_and_reason(north, "yak") == ([11], "index_stale")
    owner.execute("TRUNCATE high; INSERT INTO notes VALUES (12, 'owl')")
    assert found_and_reason(north, "owl gnu fox") == ([12], None)
    commands.init("notes")
    assert indexed_keys(owner) == [12]
    assert "name its parent" in commands.init("high", "--text", "body", exit_code=1)
    create(owner, source_table="high")
    call(owner, "alter_search", search="notes", settings={"index_table": "notes"})
    assert one(owner, "SELECT key FROM pgcontext.search('notes', 'owl')") == "12"


def test_a_table_from_which_another_inherits_is_searched_without_its_index(
    indexed, owner, north, commands
):
    indexed(["fox"])
    owner.execute("CREATE TABLE heir () INHERITS (notes); INSERT INTO heir VALUES (2, 'owl')")
    assert found_and_reason(north, "owl") == ([2], None)
    assert "inherit" in commands.init(*TEXT, exit_code=1)
    commands.init("notes", "--drop")


def test_writes_outlast_the_loss_of_the_grants_that_a_restore_can_leave_out(indexed, owner, north):
    indexed(["fox", "owl"])
    owner.execute(
        f"""REVOKE ALL ON SCHEMA {INDEX} FROM PUBLIC; REVOKE ALL ON ALL TABLES IN SCHEMA {INDEX} FROM PUBLIC;
        GRANT ALL ON notes TO north"""
    )
    north.execute("UPDATE notes SET body = 'elk' WHERE id = 1; DELETE FROM notes WHERE id = 2")
    north.execute("INSERT INTO notes (id, body) VALUES (3, 'elk')")
    assert [stored_words(owner, key) for key in (1, 2, 3)] == [{"elk"}, set(), {"elk"}]
    assert found_and_reason(north, "elk") == ([1, 3], None)
