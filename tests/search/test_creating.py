"""create_search and drop_search."""

import pytest

from support.retrievers import branch, define
from support.searches import create, found, make_notes, search
from support.sql import call, column, one, refused

VIEWS = ("collections", "sources", "filters", "retrievers")


@pytest.fixture(autouse=True)
def notes(owner):
    make_notes(owner, ["refunds"])


def counts(connection):
    return [one(connection, f"SELECT count(*) FROM pgcontext.{view}") for view in VIEWS]


def test_the_owner_needs_no_grant_and_dropping_leaves_nothing(owner, north):
    before = counts(owner)
    assert create(owner, filter_columns=["topic"]) == 1
    assert counts(owner) == [each + 1 for each in before]
    assert found(north, "refunds") == [1]
    assert [call(owner, "drop_search", search="notes") for _ in range(2)] == [True, False]
    assert counts(owner) == before
    with refused("42704"):
        search(north, "refunds")


def test_creating_again_changes_only_what_differs(owner, admin):
    create(owner, filter_columns=["topic", "title"])
    call(admin, "certify_retriever", retriever="notes")
    assert create(owner, filter_columns=["topic", "title"]) == 1
    assert one(owner, "SELECT status FROM pgcontext.retrievers") == "CERTIFIED"
    assert create(owner, filter_columns=["topic"], columns=["title"]) == 2
    assert one(owner, "SELECT status FROM pgcontext.retrievers") != "CERTIFIED"
    assert column(owner, "SELECT filter_key FROM pgcontext.filters WHERE collection = 'notes'") == [
        "topic"
    ]


def test_only_the_tables_owner_creates_or_drops(owner, north):
    with refused("42501"):
        create(north)
    create(owner)
    with refused("42501"):
        call(north, "drop_search", search="notes")


def test_it_takes_no_name_that_is_in_use(owner, admin, new_role, connect):
    define(admin, rerank=None)
    for name in ("docs", "help"):
        with refused("42710"):
            create(owner, search=name)
        assert not call(owner, "drop_search", search=name)
    create(owner)
    other = new_role()
    admin.execute("CREATE TABLE theirs (id int PRIMARY KEY, body text)")
    admin.execute(f"ALTER TABLE theirs OWNER TO {other}")
    with refused("42710"):
        create(connect(other), source_table="theirs")


@pytest.mark.parametrize(
    ("wrong", "sqlstate"),
    [
        ({"text_columns": ["nothing"]}, "42703"),
        ({"text_columns": ["id"]}, "42703"),
        ({"text_columns": None}, "22023"),
        ({"columns": ["nothing"]}, "42703"),
        ({"filter_columns": ["nothing"]}, "42703"),
        ({"group_by": "nothing"}, "42703"),
        ({"words_column": "body"}, "42703"),
        ({"vector_column": "body"}, "42703"),
        ({"embedder": "e"}, "42703"),
        ({"embedder": "nothing"}, "42704"),
        ({"reranker": "nothing"}, "42704"),
        ({"failure_policy": "ignore"}, "22023"),
    ],
    ids=str,
)
def test_a_mistake_is_refused_at_once_and_leaves_nothing(owner, embedder, wrong, sqlstate):
    before = counts(owner)
    with refused(sqlstate):
        create(owner, **wrong)
    assert counts(owner) == before


def test_allowed_roles(owner, north, connect):
    create(owner, allowed_roles=["north"])
    assert found(north, "refunds") == [1]
    for function, more in (("search", "'refunds'"), ("fetch_text", "'1'")):
        with refused("42501"):
            connect("south").execute(f"SELECT pgcontext.{function}('notes', {more})")


def test_the_caller_needs_select_on_the_key_and_the_text(owner, north, commands):
    commands.init("notes", "--text", "body")
    create(owner)
    owner.execute("REVOKE SELECT ON notes FROM readers")
    for granted in ("id", "body"):
        owner.execute(f"REVOKE ALL ON notes FROM north; GRANT SELECT ({granted}) ON notes TO north")
        with refused("42501"):
            search(north, "refunds")
    owner.execute("GRANT SELECT (id) ON notes TO north")
    assert found(north, "refunds") == [1]


def test_words_of_other_columns_are_not_searched(owner, north, commands):
    owner.execute("UPDATE notes SET title = 'secret'")
    commands.init("notes", "--text", "title", "body")
    create(owner)
    assert (found(north, "secret"), found(north, "refunds")) == ([], [1])


def test_built_in_branches_stand_beside_sql_ones(admin, north):
    branches = [{"kind": "keyword"}, {"name": "pinned", "sql": "SELECT 1"}]
    define(admin, branches=branches, rerank=None, query_param="q")
    rows = call(north, "retrieve", retriever="help", args={"q": "gift"})["rows"]
    assert {row["key"]: row["contributions"][0]["profile"] for row in rows} == {
        "3": "keyword",
        "1": "pinned",
    }


def test_replacing_a_search_warns_of_nothing_that_it_mends(owner):
    owner.execute("CREATE TABLE others (name text PRIMARY KEY, words text)")
    create(owner, columns=["title"])
    warnings = []
    owner.add_notice_handler(warnings.append)
    assert create(owner, source_table="others", text_columns=["words"]) == 2
    assert warnings == [] and search(owner, "fox") == []


def test_search_can_refuse_a_role_that_escapes_the_policies(owner, north):
    create(owner)
    assert search(north, "zebra", require_row_security=True) == []
    with refused("42501", "bypasses"):
        search(owner, "zebra", require_row_security=True)


@pytest.mark.parametrize("view", [None, "WITH (security_invoker)", ""])
def test_policies_that_are_switched_off_are_refused_and_reported(
    host, owner, north, commands, view
):
    owner.execute("ALTER TABLE notes DISABLE ROW LEVEL SECURITY")
    if view is None:
        create(owner)
    else:
        owner.execute(f"CREATE VIEW shown {view} AS TABLE notes; GRANT SELECT ON shown TO readers")
        create(owner, source_table="shown", key_columns=["id"])
    with refused("42501", "switched off"):
        search(north, "refunds", require_row_security=True)
    assert "switched off" in commands.run("search", "notes", "refunds", role="north")
    assert "notes ENABLE ROW LEVEL SECURITY" in commands.run("doctor", exit_code=1)
    owner.execute("DROP POLICY own_tenant ON notes")
    assert "Warning" not in commands.run("search", "notes", "refunds", role="north")


@pytest.mark.parametrize(("own", "applied"), [("0", "10s"), ("90s", "90s")])
def test_no_read_waits_for_a_lock_without_end(host, owner, north, own, applied):
    owner.execute(
        f"ALTER POLICY own_tenant ON notes USING (current_setting('lock_timeout') = '{applied}')"
    )
    create(owner)
    north.execute(f"SET lock_timeout = '{own}'")
    assert found(north, "refunds") == [1]
    assert call(north, "fetch_text", retriever="notes", key="1")["text"] == "refunds"
    assert one(north, "SHOW lock_timeout") == own


@pytest.mark.parametrize(
    ("first", "table"),
    [
        ("", "others"),
        ("SELECT pgcontext.drop_search('notes')", "others"),
        ("ALTER TABLE notes RENAME TO old; ALTER TABLE others RENAME TO notes", "old"),
        ("ALTER TABLE notes RENAME TO old", "old"),
    ],
    ids=["replaced", "dropped", "swapped", "renamed"],
)
def test_a_sql_branch_does_not_follow_its_search_to_another_table(
    owner, admin, north, first, table
):
    owner.execute(
        """CREATE TABLE others (id int PRIMARY KEY, body text); GRANT SELECT ON others TO readers;
        INSERT INTO others VALUES (1, 'unrelated refunds')"""
    )
    create(owner)
    on_notes = {"collection": "notes", "source": "text", "columns": [], "rerank": None}
    define(admin, "by_sql", **on_notes, branches=[branch("SELECT id FROM public.notes")])
    define(admin, "built_in", **on_notes, branches=[{"kind": "keyword"}])
    owner.execute(first)
    create(owner, source_table=table)
    with refused("55000", "registered on"):
        search(north, "refunds", search="by_sql")
    assert found(north, "refunds") == found(north, "refunds", search="built_in") == [1]
    define(admin, "by_sql", **on_notes, branches=[branch(f"SELECT id FROM public.{table}")])
    assert found(north, "refunds", search="by_sql") == [1]


@pytest.mark.parametrize(("query", "follows"), [("TABLE others", False), ("TABLE notes", True)])
def test_a_sql_branch_follows_a_view_only_while_that_reads_its_table(owner, admin, query, follows):
    owner.execute(
        """CREATE TABLE others (LIKE notes); INSERT INTO others TABLE notes;
        CREATE VIEW shown WITH (security_invoker) AS SELECT * FROM notes WHERE id > 0"""
    )
    create(owner, source_table="shown", key_columns=["id"])
    on_notes = {"collection": "notes", "source": "text", "columns": [], "rerank": None}
    define(admin, "by_table", **on_notes, branches=[branch("SELECT id FROM public.notes")])
    define(admin, "by_view", **on_notes, branches=[branch('SELECT id FROM "shown"')])
    owner.execute(f"CREATE OR REPLACE VIEW shown WITH (security_invoker) AS {query}")
    create(owner, source_table="shown", key_columns=["id"])
    assert found(owner, "refunds", search="by_view") == [1]
    if follows:
        assert found(owner, "refunds", search="by_table") == [1]
    else:
        with refused("55000", "registered on"):
            search(owner, "refunds", search="by_table")


def test_switched_off_policies_of_a_table_that_a_policy_reads_are_refused(
    host, owner, north, commands
):
    owner.execute(
        """CREATE TABLE members AS SELECT 'north' AS tenant; GRANT SELECT ON members TO readers;
        CREATE POLICY own ON members USING (tenant = current_user);
        ALTER POLICY own_tenant ON notes USING (tenant IN (TABLE members))"""
    )
    create(owner)
    with refused("42501", "members has policies"):
        search(north, "refunds", require_row_security=True)
    assert "members ENABLE ROW LEVEL SECURITY" in commands.run("doctor", exit_code=1)
    owner.execute("ALTER TABLE members ENABLE ROW LEVEL SECURITY")
    assert found(north, "refunds", require_row_security=True) == [1]
