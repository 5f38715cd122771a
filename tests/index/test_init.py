"""What `init` makes, what it refuses, and what it leaves alone."""

import psycopg
import pytest
import sqlalchemy
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.operations import Operations

from pgcontext_rerank import Search
from support.indexes import (
    INDEX,
    TEXT,
    found_and_reason,
    indexed_keys,
    prose,
    stored_words,
    wrong_vectors,
)
from support.searches import NOTES, Commands, create, found, make_notes, search
from support.sql import column, one

VERSIONS = "SELECT (ctid, xmin, xmax)::text FROM notes ORDER BY id"


def test_the_table_gains_triggers_and_nothing_else(owner, commands, dump, embedder):
    make_notes(owner, ["refunds", prose(100)])
    owner.execute(
        "ALTER TABLE notes ADD search_vector_model text DEFAULT 'ada', ADD embedding real[] DEFAULT '{1}'"
    )
    table, versions = dump("--table=notes"), column(owner, VERSIONS)
    commands.init(*TEXT, "--dimensions", 4)
    create(owner, embedder="e")
    commands.run("embed", "notes")
    added = [
        each for each in dump("--table=notes") if each not in table and not each.startswith("--")
    ]
    assert added and all("TRIGGER _pgcontext_" in each for each in added)
    assert column(owner, VERSIONS) == versions


def test_the_printed_sql_needs_no_extension_and_leaves_the_rows_for_later(
    owner, admin, north, commands
):
    make_notes(owner, ["refunds", f"{prose(100)} Parcels."])
    admin.execute("DROP EXTENSION pgcontext_rerank")
    migration = commands.run("init", *TEXT)
    assert one(owner, "SELECT to_regnamespace(%s)", INDEX) is None
    owner.execute(migration)
    owner.execute("INSERT INTO notes VALUES (3, 'more refunds and parcels')")
    assert indexed_keys(owner) == [3]
    notes = Search("notes", ["body"])
    before = notes.run(north, "refunds parcels")
    assert ([hit.key for hit in before], before.complete) == (["3", "1", "2"], True)
    printed = commands.init("notes")
    assert "nothing to change" in printed and "Indexed 2 rows" in printed
    assert list(notes.run(north, "refunds parcels")) == list(before)


def test_embed_indexes_the_rows_too(host, owner, commands):
    make_notes(owner, ["refunds"])
    create(owner)
    assert "init public.notes --text body --apply" in commands.run("embed", "notes", exit_code=1)
    owner.execute(commands.run("init", *TEXT))
    assert "1 rows are missing" in commands.run("doctor", exit_code=1)
    assert "Indexed 1 rows" in commands.run("embed", "notes") and indexed_keys(owner) == [1]


@pytest.mark.slow
def test_in_alembic_it_is_atomic_and_nothing_is_proposed(owner, commands, dump):
    make_notes(owner, ["refunds"])
    before, migration = dump(), commands.run("init", *TEXT, "--dimensions", 4)
    engine = sqlalchemy.create_engine(
        "postgresql+psycopg://",
        creator=lambda: psycopg.connect(commands.dsn()),
        poolclass=sqlalchemy.NullPool,
    )
    models = sqlalchemy.MetaData()
    models.reflect(engine)
    with engine.connect() as connection:
        context = MigrationContext.configure(connection)
        Operations(context).execute(migration)
        assert connection.scalar(sqlalchemy.text("SHOW lock_timeout")) == "0"
        assert compare_metadata(context, models) == []
        connection.rollback()
    assert dump() == before


@pytest.mark.parametrize("has_own_schema", [True, False])
def test_drop_leaves_the_database_as_it_was(owner, admin, commands, dump, database, has_own_schema):
    if not has_own_schema:
        admin.execute(f"REVOKE CREATE ON DATABASE {database} FROM owner")
    make_notes(owner, ["refunds"])
    before = dump()
    commands.init(*TEXT, "--dimensions", 4)
    prefix = f"{INDEX}." if has_own_schema else f"{INDEX}_"
    owner.execute(f"CREATE VIEW own AS TABLE {prefix}visible_chunks")
    assert "depend" in commands.init("notes", "--drop", exit_code=1)
    owner.execute("DROP VIEW own")
    commands.init("notes", "--drop")
    assert dump() == before and "nothing to drop" in commands.init("notes", "--drop")


def test_names_that_are_taken_stay_their_owners(owner, connect, north, commands, dump):
    make_notes(owner, ["refunds"])
    owner.execute(f"CREATE SCHEMA {INDEX}; CREATE TABLE {INDEX}.chunks AS SELECT 1 AS own")
    owner.execute(
        f"CREATE SCHEMA shared; CREATE FUNCTION shared.{INDEX}_split() RETURNS int RETURN 1"
    )
    before = dump()
    for options, place in (
        ([], f"{INDEX}_2.chunks"),
        (["--schema", "shared"], f"shared.{INDEX}_2_chunks"),
    ):
        commands.init(*TEXT, *options)
        assert one(owner, f"SELECT count(*) FROM {place}") == 1
        assert "already in" in commands.run("init", *TEXT, "--schema", "public", exit_code=1)
        commands.init("notes", "--drop")
        assert dump() == before


@pytest.mark.slow
def test_odd_names_stay_names(host, owner, admin, commands, embedder, database):
    admin.execute(f"REVOKE CREATE ON DATABASE {database} FROM owner")
    admin.execute("""CREATE SCHEMA "a's $body$ %s" AUTHORIZATION owner""")
    table, body = '"a\'s $body$ %s"."Odd ""t"" $$ %s {x}\n--"', "it's $$ a\n%b {c} {{d}}"
    owner.execute(
        f"""CREATE TABLE {table} ("k{{0}}" int PRIMARY KEY, "{body}" text) PARTITION BY HASH ("k{{0}}");
        CREATE TABLE part PARTITION OF {table} FOR VALUES WITH (MODULUS 1, REMAINDER 0);
        INSERT INTO {table} VALUES (1, 'aaaa')"""
    )
    commands.init(table, "--text", body, "--dimensions", 4)
    create(owner, source_table=table, text_columns=[body], embedder="e")
    owner.execute(f"""UPDATE part SET "{body}" = 'bbbb'""")
    commands.run("embed", "notes")
    assert found_and_reason(owner, "b") == ([1], None) and "FAIL" not in commands.run("doctor")
    commands.init(table, "--drop")


@pytest.mark.parametrize(
    ("columns", "row", "key"),
    [
        (
            "a uuid, b int, PRIMARY KEY (b, a)",
            f"'{'0' * 32}', 2",
            f'["2", "00000000-0000-0000-0000-{"0" * 12}"]',
        ),
        (
            "a numeric, b timestamptz, PRIMARY KEY (a, b)",
            "1.50, '2020-01-01Z'",
            '["1.50", "2020-01-01 00:00:00+00"]',
        ),
        ("a citext PRIMARY KEY, b int", """'A "b", (c)\\', 1""", 'A "b", (c)\\'),
        ("a mood PRIMARY KEY, b int", "'glad', 1", "glad"),
        ('a varchar(9) COLLATE "POSIX" NOT NULL UNIQUE, b int', "'', 1", ""),
    ],
    ids=["uuid", "not leakproof", "citext", "domain of an enum", "no primary key"],
)
@pytest.mark.slow
def test_any_kind_of_key(host, owner, admin, north, commands, embedder, columns, row, key):
    admin.execute("CREATE EXTENSION citext")
    owner.execute(
        f"""CREATE TYPE feeling AS ENUM ('glad'); CREATE DOMAIN mood AS feeling;
        CREATE TABLE notes ({columns}, body text, topic text DEFAULT 'x'); GRANT SELECT ON notes TO north;
        ALTER TABLE notes ENABLE ROW LEVEL SECURITY; CREATE POLICY every ON notes USING (topic = 'x');
        INSERT INTO notes VALUES ({row}, 'old')"""
    )
    commands.init(*TEXT)
    create(
        owner,
        embedder="e",
        filter_columns=["topic"],
        key_columns=["a"] if "UNIQUE" in columns else None,
    )
    owner.execute("UPDATE notes SET body = 'refunds', a = a")
    commands.run("embed", "notes")
    for options in ({}, {"filter": {"must": [{"key": "topic", "match": "x"}]}}):
        assert [
            (each.key, each.degraded_reason) for each in search(north, "refunds", **options)
        ] == [(key, None)]
    assert "FAIL" not in commands.run("doctor")


def test_columns_may_have_the_names_that_the_index_uses(host, owner, north, commands, embedder):
    make_notes(owner, ["fox"])
    names = "c k t v n key0 number text_bytes text_digest digest fingerprint words vector content is_stale score"
    owner.execute(f"ALTER TABLE notes {', '.join(f'ADD {each} int' for each in names.split())}")
    owner.execute(commands.run("init", *TEXT))
    create(owner, embedder="e", group_by="score")
    assert found(north, "fox") == [1]
    commands.init("notes")
    commands.run("embed", "notes")
    assert found_and_reason(north, "fox") == ([1], None) and "FAIL" not in commands.run("doctor")


def test_a_search_may_have_another_key_than_the_index(host, indexed, owner, north):
    indexed(["refunds"])
    owner.execute("ALTER TABLE notes ADD slug text NOT NULL UNIQUE DEFAULT 'first'")
    create(owner, key_columns=["slug"])
    assert [row.key for row in search(north, "refunds")] == ["first"]


def test_another_language_or_text_keeps_the_vectors_that_still_fit(
    indexed, owner, north, commands, embedder
):
    indexed(["Die Häuser", "bbbb"], embedder="e")
    commands.run("embed", "notes")
    commands.init(*TEXT, "--language", "german")
    assert (stored_words(owner, 1), wrong_vectors(owner)) == ({"haus"}, [])
    owner.execute("UPDATE notes SET title = 'refunds' WHERE id = 1")
    commands.init("notes", "--text", "title", "--text", "body")
    assert "init public.notes --text body" in commands.run("embed", "notes", exit_code=1)
    create(owner, text_columns=["title", "body"], embedder="e")
    assert "Embedded 1 chunks" in commands.run("embed", "notes")
    assert found(north, "Haus")[0] == 1 and one(owner, f"SELECT count(*) FROM {INDEX}.vectors") == 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("nothing", "--text", "body"), "does not exist"),
        (("notes", "--text", "nothing"), '"nothing"'),
        (("notes", "--text", "id"), "text type"),
        ((*TEXT, "--language", "klingon"), "klingon"),
        ((*TEXT, "--schema", "nowhere"), "nowhere"),
        (("pg_tables", "--text", "tablename"), "not a table"),
        (("pg_class", "--text", "relname"), "does not own"),
        (("keyless", "--text", "body"), "primary key"),
        (("deferred", "--text", "body"), "deferrable"),
        (("taken", "--text", "body"), "_pgcontext_write"),
    ],
)
@pytest.mark.slow
def test_a_mistake_is_named(owner, commands, arguments, cause):
    make_notes(owner, [])
    owner.execute(
        """CREATE TABLE deferred (id int PRIMARY KEY DEFERRABLE, body text);
        CREATE TABLE keyless (body text); CREATE TABLE taken (id int PRIMARY KEY, body text);
        CREATE TRIGGER _pgcontext_write BEFORE UPDATE ON taken FOR EACH ROW
        EXECUTE FUNCTION suppress_redundant_updates_trigger()"""
    )
    assert cause in commands.init(*arguments, exit_code=1).splitlines()[-1]


def test_a_publication_of_all_tables_stops_it_unless_it_is_told(owner, admin, commands):
    make_notes(owner, ["refunds"])
    admin.execute("CREATE PUBLICATION everything FOR ALL TABLES")
    assert "--allow-published" in commands.init(*TEXT, exit_code=1)
    commands.init(*TEXT, "--allow-published")
    # A published table with no replica identity would fail these.
    owner.execute(
        f"INSERT INTO {INDEX}.pending VALUES (1); UPDATE notes SET body = 'x'; TRUNCATE notes"
    )
    assert indexed_keys(owner) == []


def test_under_forced_row_security_the_index_is_not_called_complete(
    owner, north, commands, new_role, admin
):
    make_notes(owner, ["refunds"])
    owner.execute("ALTER TABLE notes FORCE ROW LEVEL SECURITY")
    assert "not complete" in commands.init(*TEXT)
    create(owner)
    assert (one(owner, f"SELECT completed FROM {INDEX}.info"), indexed_keys(owner)) == ([], [])
    assert found_and_reason(north, "refunds") == ([1], None)
    indexer = new_role("BYPASSRLS IN ROLE readers")
    assert "granted ALL" in commands.run("embed", "notes", role=indexer, exit_code=1)
    owner.execute(f"GRANT ALL ON ALL TABLES IN SCHEMA {INDEX} TO {indexer}")
    commands.run("embed", "notes", role=indexer)
    assert (one(owner, f"SELECT completed FROM {INDEX}.info"), indexed_keys(owner)) == (
        ["words"],
        [1],
    )


OWNERS = """
    SELECT relowner::regrole::text FROM pg_class WHERE relnamespace = %(s)s::regnamespace
    UNION SELECT proowner::regrole::text FROM pg_proc WHERE pronamespace = %(s)s::regnamespace
    UNION SELECT typowner::regrole::text FROM pg_type WHERE typnamespace = %(s)s::regnamespace
    UNION SELECT nspowner::regrole::text FROM pg_namespace WHERE oid = %(s)s::regnamespace"""


@pytest.mark.parametrize(("role", "schema"), [("postgres", INDEX), ("stranger", f"{INDEX}_2")])
@pytest.mark.slow
def test_a_change_of_owner(
    indexed, admin, connect, north, commands, embedder, database, role, schema
):
    indexed(["aaaa", "bbbb"], embedder="e")
    commands.run("embed", "notes")
    admin.execute(
        f"GRANT CREATE ON DATABASE {database} TO stranger; ALTER TABLE notes OWNER TO stranger"
    )
    connect("stranger").execute("UPDATE notes SET body = 'refunds' WHERE id = 1")
    assert found(north, "refunds")[0] == 1
    assert "former owner" in commands.run("doctor", role="stranger", exit_code=1)
    assert "new owner" in commands.run("embed", "notes", role="stranger", exit_code=1)
    commands.init("notes", role=role)
    assert admin.execute(OWNERS, {"s": schema}).fetchall() == [("stranger",)]
    assert "Embedded 1 chunks" in commands.run("embed", "notes", role="stranger")
    assert found_and_reason(north, "b") == ([2, 1], None)


def test_what_a_superuser_makes_belongs_to_the_tables_owner(owner, admin, commands):
    make_notes(owner, ["refunds"])
    commands.init(*TEXT, role="postgres")
    assert admin.execute(OWNERS, {"s": INDEX}).fetchall() == [("owner",)]


def test_what_a_dropped_table_leaves_is_reported_and_replaced(indexed, owner, commands):
    indexed(["refunds"])
    owner.execute("SELECT pgcontext.drop_search('notes'); DROP TABLE notes CASCADE")
    assert f"DROP SCHEMA {INDEX} CASCADE" in commands.run("doctor", exit_code=1)
    owner.execute(NOTES)
    commands.init(*TEXT)
    assert indexed_keys(owner) == [] and "FAIL" not in commands.run("doctor")


def test_the_manuals_way_to_change_a_text_columns_type(indexed, owner, north, commands):
    indexed(["refunds"])
    retype = "ALTER TABLE notes ALTER body TYPE varchar(99)"
    with pytest.raises(psycopg.errors.FeatureNotSupported):
        owner.execute(retype)
    commands.init("notes", "--drop")
    owner.execute(retype)
    commands.init(*TEXT)
    create(owner)
    assert found(north, "refunds") == [1]


@pytest.mark.parametrize(
    ("encoding", "word"), [("SQL_ASCII", "환불"), ("LATIN1", "café"), ("EUC_KR", "환불")]
)
@pytest.mark.slow
def test_offsets_in_a_database_that_is_not_utf8(
    cluster, admin, database, puppet, tmp_path, encoding, word
):
    name = f"{database}_other"
    admin.execute(
        f"CREATE DATABASE {name} TEMPLATE template0 ENCODING '{encoding}' LOCALE 'C' OWNER owner"
    )
    body = (
        f"{word * 400} "
        + f"No {word} here. " * 300
        + "Refunds are paid. "
        + f"No {word} here. " * 99
    )
    with cluster.connect(name, "owner") as other:
        other.execute(
            "SET client_encoding = 'UTF8'; CREATE TABLE notes (id int PRIMARY KEY, body text)"
        )
        commands = Commands(cluster, name)
        commands.init(*TEXT)
        other.execute("INSERT INTO notes VALUES (1, %s)", [body])
        config = tmp_path / "s.toml"
        config.write_text(
            f'[searches.s]\nsource_table="notes"\ntext_columns=["body"]\nembedder="{puppet.address}"'
        )
        commands.run("embed", "s", "--config", config)
        hits = Search.from_config(config, "s").run(other, "refunds")
        assert hits.complete and "Refunds are paid." in hits[0].passage
        assert body[hits[0].passage_start :].startswith(hits[0].passage)
        if encoding == "SQL_ASCII":  # It can hold bytes that are no UTF-8.
            other.execute(r"INSERT INTO notes VALUES (2, repeat(E'caf\xe9. ', 500))")
