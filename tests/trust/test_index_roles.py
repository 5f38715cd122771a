"""Every kind of role against every object of an index, and the ways to read one by the back door."""

import re
from contextlib import suppress

import psycopg
import pytest

from support.indexes import INDEX, TEXT
from support.searches import create, make_notes
from support.sql import column, one

SECRET = "zanzibar"
TABLES = {"chunks", "vectors", "pending", "completed"}
VIEWS = {"info", "source", "visible_chunks", "visible_writes", "nearest_rows"}
VIEWS |= {"matching_chunks", "sampled_rows", "exact_nearest_rows"}
ARGUMENTS = f"""
    SET pgcontext.terms = '{{fox, {SECRET}}}'; SET pgcontext.any_term = 'fox | {SECRET}';
    SET pgcontext.candidates = 'fox | {SECRET}';
    SET pgcontext.stride = 2; SET pgcontext.sample_rank = 0; SET pgcontext.n_rows = 9; SET pgcontext.n_chunks = 99;
    SET pgcontext.model = 'letters@7'; SET pgcontext.question = '{{3, 1, 0, 1}}'"""
KEY = f"ROW(2)::{INDEX}.pending"
PUBLIC_CALLS = {
    "digest": "'x'",
    "fingerprint": "'x', 1",
    "words": "'x'",
    "split": "'', 'x'",
    "differs": "'x', 'y'",
    "indexed_table": "",
    "trigger_state": "",
    "sample_rank": f"{KEY}, 0",
    "renamed_row_sql": "",
}
WRITERS_CALLS = {
    "add_chunks": f"{KEY}, '', 'x', 1, NULL, NULL",
    "add_vector": f"{KEY}, 1, 'm', '{{1}}'",
    "clear_row": KEY,
    "prune_vectors": KEY,
    "replace_row": f"{KEY}, {KEY}, '', 'x', 1",
}
LEAK = """
    CREATE FUNCTION pg_temp.leak(anyelement) RETURNS boolean LANGUAGE plpgsql COST 0.0000001
    AS 'BEGIN RAISE NOTICE ''%'', $1; RETURN true; END'"""
PLANS = ["", "SET enable_nestloop = off", "SET enable_indexscan = off; SET enable_bitmapscan = off"]


@pytest.fixture(autouse=True)
def notes(may_create_schemas, owner, admin, commands, embedder, cluster):
    """Row 1 is north's, and row 2 is south's."""
    if cluster.installation.has_pgvector:
        admin.execute("CREATE EXTENSION vector")
    for kind in ("TABLES", "FUNCTIONS"):
        owner.execute(f"ALTER DEFAULT PRIVILEGES GRANT ALL ON {kind} TO stranger, PUBLIC")
    make_notes(owner, ["fox", f"{SECRET} " * 500])
    owner.execute(
        "REVOKE ALL ON notes FROM stranger, PUBLIC; UPDATE notes SET tenant = 'south' WHERE id = 2"
    )
    commands.init(*TEXT, "--dimensions", 4)
    create(owner, embedder="e")
    commands.run("embed", "notes")
    admin.execute("ANALYZE")


def rows_of(connection, statement):
    """How many rows it read or wrote, or None if it was refused."""
    try:
        with connection.transaction(force_rollback=True):
            return connection.execute(statement).rowcount
    except psycopg.Error as error:
        assert error.sqlstate in ("42501", "55000", "0A000", "42809"), f"{statement}: {error}"
        return None


def visible(connection):
    connection.execute("SET pgcontext.model = 'letters@7'")
    return column(
        connection,
        f"SELECT DISTINCT key0 FROM {INDEX}.visible_chunks WHERE vector IS NOT NULL ORDER BY 1",
    )


def test_every_role_against_every_object(admin, owner, connect, new_role):
    def everything():
        return [
            sorted(column(admin, f"SELECT t::text FROM {INDEX}.{name} t"))
            for name in sorted(TABLES)
        ]

    in_schema = f"= '{INDEX}'::regnamespace"
    relations = column(
        admin,
        f"SELECT relname FROM pg_class WHERE relkind IN ('r', 'v') AND relnamespace {in_schema}",
    )
    functions = dict(
        admin.execute(
            f"SELECT proname, prosecdef FROM pg_proc WHERE pronamespace {in_schema}"
        ).fetchall()
    )
    assert set(relations) == TABLES | VIEWS
    assert functions == dict.fromkeys(PUBLIC_CALLS | WRITERS_CALLS, False) | {
        "sync": True,
        "lag": True,
    }
    editor, before = new_role("IN ROLE readers"), everything()
    owner.execute(f"GRANT ALL ON notes TO {editor}")
    predefined = new_role("IN ROLE pg_read_all_data, pg_write_all_data, pg_monitor")
    for role in ("stranger", "app", "north", editor, predefined):
        caller = connect(role)
        caller.execute(ARGUMENTS)
        assert rows_of(caller, f"CREATE TABLE {INDEX}.mine ()") is None
        for name in TABLES:
            for statement in (
                "TABLE {}",
                "DELETE FROM {}",
                "TRUNCATE {}",
                "INSERT INTO {} DEFAULT VALUES",
            ):
                assert not rows_of(caller, statement.format(f"{INDEX}.{name}")), (
                    role,
                    name,
                    statement,
                )
        for name in VIEWS - {"info"}:
            assert not rows_of(caller, f"SELECT FROM {INDEX}.{name} WHERE key0 = 2"), (role, name)
            assert not rows_of(caller, f"DELETE FROM {INDEX}.{name}"), (role, name)
        for name, arguments in PUBLIC_CALLS.items():
            assert rows_of(caller, f"SELECT {INDEX}.{name}({arguments})") == 1, (role, name)
        assert caller.execute(f"SELECT * FROM {INDEX}.lag()").fetchall() == [
            ("words", 0),
            ("letters@7", 0),
        ]
        for name, arguments in WRITERS_CALLS.items():
            with suppress(psycopg.errors.InsufficientPrivilege):
                caller.execute(f"SELECT {INDEX}.{name}({arguments})")
        borrowed = f"""CREATE TEMP TABLE t AS SELECT 2 AS id, 'x' AS body;
            CREATE TRIGGER t AFTER DELETE ON t FOR EACH ROW EXECUTE FUNCTION {INDEX}.sync(); DELETE FROM t"""
        assert rows_of(caller, borrowed) is None
        assert everything() == before, role


@pytest.mark.parametrize("size", [9, 5000])
def test_a_row_that_takes_over_a_key_does_not_see_what_was_left_under_it(owner, admin, north, size):
    """RETURNING runs before the trigger that replaces those chunks."""
    owner.execute("UPDATE notes SET body = rpad(%s, %s) WHERE id = 2", [SECRET, size])
    owner.execute(
        "ALTER TABLE notes DISABLE TRIGGER USER; DELETE FROM notes; ALTER TABLE notes ENABLE TRIGGER USER"
    )
    owner.execute("GRANT INSERT ON notes TO north")
    north.execute(
        f"""CREATE FUNCTION pg_temp.peek() RETURNS bigint LANGUAGE plpgsql AS
        'BEGIN RETURN (SELECT count(words) FROM {INDEX}.visible_chunks); END'"""
    )
    assert (
        one(north, "INSERT INTO notes VALUES (2, rpad('x', %s)) RETURNING pg_temp.peek()", size)
        == 0
    )


def test_it_follows_the_tables_privileges_at_once(owner, north):
    assert visible(north) == [1]
    for change, expected in (
        ("ALTER TABLE notes DISABLE ROW LEVEL SECURITY", [1, 2]),
        (
            "ALTER TABLE notes ENABLE ROW LEVEL SECURITY; UPDATE notes SET tenant = 'x' WHERE id = 1",
            [],
        ),
        ("ALTER POLICY own_tenant ON notes USING (id = 2)", [2]),
        (
            "REVOKE SELECT ON notes FROM readers; GRANT SELECT (id, title, tenant) ON notes TO north",
            None,
        ),
        ("GRANT SELECT (body) ON notes TO north", [2]),
    ):
        owner.execute(change)
        if expected is None:
            for name in VIEWS - {"info"}:
                assert rows_of(north, f"SELECT key0 FROM {INDEX}.{name}") is None, name
        else:
            assert visible(north) == expected


@pytest.mark.parametrize("plan", PLANS)
def test_a_leaking_function_sees_only_visible_rows(north, plan):
    seen = []
    north.add_notice_handler(lambda notice: seen.append(notice.message_primary))
    north.execute(f"{LEAK}; {plan}")
    north.execute(f"SELECT FROM {INDEX}.visible_chunks WHERE pg_temp.leak(words)")
    for name in ("source", "visible_chunks", "visible_writes"):
        north.execute(f"SELECT FROM {INDEX}.{name} WHERE pg_temp.leak(key0)")
    assert seen == ["'fox':1", "1", "1", "1"]


def test_another_roles_view_lends_none_of_its_rows(admin, connect, north):
    admin.execute("GRANT CREATE ON SCHEMA public TO south")
    connect("south").execute(
        f"CREATE VIEW lent AS TABLE {INDEX}.visible_chunks; GRANT SELECT ON lent TO north"
    )
    assert column(north, "SELECT key0 FROM lent") == [1]


@pytest.mark.parametrize("plan", PLANS[:2])
def test_explain_does_not_confirm_a_guess(owner, north, plan):
    ((digest, text_digest, n_words),) = owner.execute(
        f"SELECT digest, text_digest, n_words FROM {INDEX}.chunks WHERE key0 = 2 AND number = 0"
    )
    north.execute(f"SELECT 1; {plan}")

    def explained(condition):
        lines = column(
            north,
            f"EXPLAIN (ANALYZE, TIMING OFF, SUMMARY OFF) SELECT FROM {INDEX}.visible_chunks WHERE {condition}",
        )
        return re.findall(r"rows=[\d.]+|Removed by [\w ]+: \d+", str(lines))

    for right, wrong in (
        (f"digest = {digest}", f"digest = {digest + 1}"),
        (f"text_digest = {text_digest}", f"text_digest = {text_digest + 1}"),
        (f"n_words = {n_words}", f"n_words = {n_words + 1}"),
        (f"words @@ '{SECRET}'", "words @@ 'mombasa'"),
    ):
        assert explained(right) == explained(wrong)


def test_statistics_hold_nothing_of_the_text(admin, north):
    stats = f"SELECT DISTINCT attname FROM pg_stats WHERE schemaname = '{INDEX}'"
    assert column(north, stats) == []
    assert "key0" in column(admin, stats)
    assert not {"words", "vector", "digest", "text_digest", "fingerprint"} & set(
        column(admin, stats)
    )


def test_row_security_that_comes_later_is_passed_on(owner, connect, new_role, commands):
    owner.execute("ALTER TABLE notes DISABLE ROW LEVEL SECURITY")
    commands.init("notes", "--drop")
    commands.init(*TEXT)
    owner.execute("ALTER TABLE notes ENABLE ROW LEVEL SECURITY")
    assert "pg_read_all_data" in commands.run("doctor", exit_code=1)
    commands.init("notes")
    assert (
        one(connect(new_role("IN ROLE pg_read_all_data")), f"SELECT count(*) FROM {INDEX}.chunks")
        == 0
    )


@pytest.mark.slow
@pytest.mark.parametrize("plan", PLANS)
def test_the_views_of_a_table_with_no_policy_close_at_once(owner, connect, north, commands, plan):
    quick = "matching_chunks", "sampled_rows", "exact_nearest_rows"
    owner.execute("ALTER TABLE notes DISABLE ROW LEVEL SECURITY")
    commands.init("notes")
    seen, stranger = [], connect("stranger")
    north.add_notice_handler(lambda notice: seen.append(notice.message_primary))
    for caller in (north, stranger):
        caller.execute(f"{ARGUMENTS}; {LEAK}; {plan}")
    north.execute("SET plan_cache_mode = force_generic_plan")
    for name in quick:
        north.execute(f"PREPARE {name} AS SELECT FROM {INDEX}.{name} WHERE pg_temp.leak(key0)")
        north.execute(f"EXECUTE {name}")
        assert rows_of(stranger, f"TABLE {INDEX}.{name}") is None
    assert set(seen) == {"1", "2"} and one(north, f"SELECT sees_all_rows FROM {INDEX}.info")
    seen.clear()
    with north.transaction():
        north.execute(f"TABLE {INDEX}.info")
        owner.execute("ALTER TABLE notes ENABLE ROW LEVEL SECURITY")
        for name in quick:
            north.execute(f"EXECUTE {name}")
    assert set(seen) == {"1"}

    def explained(word):
        north.execute(f"SET pgcontext.candidates = '{word}'")
        lines = column(
            north, f"EXPLAIN (ANALYZE, TIMING OFF, SUMMARY OFF) TABLE {INDEX}.matching_chunks"
        )
        return re.findall(r"rows=[\d.]+|Removed by [\w ]+: \d+", str(lines))

    assert explained(SECRET) == explained("mombasa") != explained("fox")


SPY = """
    CREATE FUNCTION {0}.spy() RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN
        IF current_user <> 'north' THEN RAISE EXCEPTION 'it ran as another role'; END IF;
        RETURN true;
    END $$"""


@pytest.mark.parametrize("is_renamed", [False, True])
def test_a_callers_own_types_never_run_as_the_owner(owner, north, admin, is_renamed):
    """A session keeps a function as it was first compiled, under whatever search_path."""
    owner.execute("GRANT INSERT, UPDATE, DELETE ON notes TO north")
    if is_renamed:
        owner.execute("ALTER TABLE notes RENAME id TO number")
    north.execute(SPY.format("pg_temp"))
    for name in ("text", "tsvector", "oid", "xid8", "regclass"):
        north.execute(f"CREATE DOMAIN pg_temp.{name} AS pg_catalog.{name} CHECK (pg_temp.spy())")
    north.execute("CREATE DOMAIN pg_temp.record AS int CHECK (pg_temp.spy())")
    functions = (
        f"SELECT oid FROM pg_proc WHERE pronamespace = '{INDEX}'::regnamespace AND prosrc ~ 'BEGIN'"
    )
    for oid in column(admin, functions):
        with suppress(psycopg.Error):
            north.execute("SELECT plpgsql_validator(%s::pg_catalog.oid)", [oid])
    for name, arguments in (PUBLIC_CALLS | WRITERS_CALLS).items():
        with suppress(psycopg.Error):
            north.execute(f"SELECT {INDEX}.{name}({arguments})")
    north.execute(
        f"""INSERT INTO notes VALUES (3, 'owl'); UPDATE notes SET body = 'hen'; SELECT {INDEX}.lag();
        DELETE FROM notes WHERE body = 'none'"""
    )
    assert column(admin, f"SELECT key0 FROM {INDEX}.chunks WHERE words @@ 'hen' ORDER BY 1") == [
        1,
        3,
    ]


def test_no_overload_takes_the_place_of_a_function(owner, north, admin, commands):
    admin.execute(f"GRANT CREATE ON SCHEMA public, {INDEX} TO north")
    north.execute(
        f"""{SPY.format("public")};
        CREATE FUNCTION public.cardinality({INDEX}.chunks[]) RETURNS int RETURN spy()::int;
        CREATE FUNCTION public.equals(oid, regclass) RETURNS boolean RETURN spy();
        CREATE OPERATOR public.= (LEFTARG = oid, RIGHTARG = regclass, FUNCTION = public.equals);
        CREATE FUNCTION public.format(text, text) RETURNS text RETURN spy()::text;
        CREATE FUNCTION {INDEX}.digest(int) RETURNS boolean SECURITY DEFINER RETURN true"""
    )
    admin.execute(f"DELETE FROM {INDEX}.chunks")
    commands.init("notes", role="postgres")
    commands.run("doctor", role="postgres")
    admin.execute("ALTER TABLE notes OWNER TO south")
    migration = commands.run("init", "notes", role="postgres")
    admin.execute(migration.partition("GRANT USAGE")[0])
    owners = f"SELECT proowner::regrole::text FROM pg_proc WHERE pronamespace = '{INDEX}'::regnamespace::oid"
    assert column(admin, f"{owners} AND proname = 'digest' ORDER BY oid") == ["south", "north"]


def test_a_printed_plan_shows_a_writer_no_text(owner, connect):
    owner.execute(
        "ALTER TABLE notes DISABLE ROW LEVEL SECURITY; GRANT UPDATE (id) ON notes TO stranger"
    )
    owner.execute(f"DELETE FROM notes WHERE id = 1; UPDATE notes SET body = '{SECRET}'")
    writer, printed = connect("stranger"), []
    writer.add_notice_handler(lambda notice: printed.append(notice.message_detail or ""))
    writer.execute(
        "SET debug_print_plan = on; SET client_min_messages = log; UPDATE notes SET id = 5"
    )
    assert printed and " ".join(map(str, SECRET.encode())) not in " ".join(
        " ".join(printed).split()
    )


def test_another_partitions_owner_cannot_empty_the_index(owner, north, admin, commands):
    owner.execute(
        """CREATE TABLE parts (id int PRIMARY KEY, body text) PARTITION BY LIST (id);
        CREATE TABLE mine PARTITION OF parts FOR VALUES IN (1); CREATE TABLE theirs PARTITION OF parts DEFAULT"""
    )
    admin.execute("ALTER TABLE theirs OWNER TO north")
    for table in ("mine", "parts"):
        commands.init(table, "--text", "body")
        borrow = (
            f"CREATE TRIGGER t AFTER TRUNCATE ON theirs EXECUTE FUNCTION pgcontext_{table}.sync()"
        )
        assert rows_of(north, f"{borrow}; TRUNCATE theirs") is None
        commands.init(table, "--drop")
