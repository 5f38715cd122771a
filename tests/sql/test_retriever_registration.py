import itertools
import json
from importlib.resources import files

import jsonschema
import psycopg
import pytest

from support.documents import REMOVE, places, replaced
from support.retrievers import DEFINITION, KEYWORD, branch, define, definition, retrieve
from support.sql import call, column, one, refused, register

SCHEMA = jsonschema.Draft202012Validator(
    json.loads(files("pgcontext_rerank").joinpath("schemas/retriever.json").read_text())
)
pytestmark = pytest.mark.usefixtures("puppet")


def only(sql, **more):
    return {"branches": [branch(sql, **more)]}


def with_param(**param):
    return {"params": [*DEFINITION["params"], param]}


def status(connection):
    return call(connection, "describe_retriever", retriever="help")["status"]


BAD_DEFINITIONS = [
    ({"colour": "red"}, "22023", 'unknown field "colour"'),
    (only("SELECT 1", wieght=2), "22023", 'unknown field "wieght"'),
    (only("SELECT id, title FROM docs"), "22023", '"title" as its score'),
    (only("SELECT id, now() AS at FROM docs", optional=True), "22023", '"at" as its score'),
    (only("SELECT title, id FROM docs"), "22023", '"title" in place of "id"'),
    ({"branches": []}, "22023", "branches"),
    ({"branches": [KEYWORD, KEYWORD]}, "22023", "repeats"),
    ({"collection": "nope"}, "42704", "collection"),
    ({"columns": ["nope"]}, "42703", "nope"),
    ({"allowed_roles": ["nope"]}, "42704", "role"),
    ({"query_param": "k"}, "22023", "query_param"),
    ({"query_param": None}, "22023", "query_param"),
    ({"max_rows": 101}, "54000", "100 rows"),
    ({"max_rows": 5, "default_rows": 6}, "22023", "default_rows"),
    ({"rerank": {"reranker": "nope"}}, "42704", "reranker"),
    ({"rerank": {"reranker": "r", "max_candidates": 513}}, "22023", "max_candidates"),
    ({"rerank": {"reranker": "r", "max_candidates": 5, "top_n": 6}}, "22023", "top_n"),
    (with_param(name="x", type="IDENT", values=["a"], default="b"), "22023", "default"),
    (
        with_param(name="x", type="IDENT", values=["id"]) | only("SELECT ${x} FROM docs"),
        "22023",
        "identifier",
    ),
    (only("SELECT ${nope}"), "22023", "${nope}"),
    (only("SELECT 1; SELECT 2"), "22023", "more than one"),
    (only("SELECT 1) a, (SELECT 2"), "22023", "unmatched"),
    (only("SELECT 'open"), "22023", "unmatched"),
    (only("SELECT 1 /* a /* nested */"), "22023", "unmatched"),
    (only("SELECT $a$ open"), "22023", "unmatched"),
    (only("SELECT id FROM docs WHERE body LIKE '%${q}%'"), "22023", "inside quotes"),
    (only("SELECT $1"), "22023", "numbered"),
    (only("DELETE FROM docs RETURNING id", optional=True), "22023", "does not parse"),
    (
        only("WITH gone AS (DELETE FROM docs RETURNING id) TABLE gone", optional=True),
        "22023",
        "does not parse",
    ),
    (only("SELECT id FROM docs WHERE ${filter:typo}"), "22023", "typo"),
    (only("SELECT typo FROM docs"), "22023", "typo"),
]


def test_bad_definitions(admin, subtests):
    for index, (changes, sqlstate, mentioning) in enumerate(BAD_DEFINITIONS):
        with subtests.test(index=index), refused(sqlstate, mentioning):
            define(admin, **changes)
    for name in ("search", "a/b", "", None):
        with refused("22023", "name"):
            define(admin, name)
    assert column(admin, "SELECT name FROM pgcontext.retrievers") == []


def test_a_branch_is_not_run_to_be_checked(admin, north):
    define(admin, **only("SELECT id::text, to_jsonb(1 / (id - id)), title FROM docs"))
    with refused("22012"):
        retrieve(north)


def test_quotes_and_comments_may_hold_anything(admin, north):
    sql = r"""SELECT id AS a$1 /* ; ${no} /* ) */ */ FROM docs "x;("
        WHERE ';)' || E'\';' || $a$ '; $$ $a$ <> ${q} LIMIT${k}; -- ${no} ;"""
    define(admin, **only(sql))
    assert len(retrieve(north)["rows"]) == 3


def test_ceilings_and_egress_of_the_reranker(admin, owner, puppet):
    register(admin, puppet.address, max_candidates=10)
    with refused("54000"):
        define(admin)
    puppet.model["external"] = True
    register(admin, puppet.address, allowed_roles=["readers"])
    with refused("42501", "external"):
        define(admin)
    owner.execute(
        "SELECT pgcontext.register_semantic_rerank_source('docs', 'body', 'body', allow_external => true)"
    )
    assert define(admin) == 1


FULL = definition(
    tags=["a"],
    allowed_roles=["readers"],
    default_rows=1,
    max_rows=50,
    params=[
        {"name": "q", "type": "STRING", "required": True, "description": "x"},
        {"name": "k", "type": "INT", "default": 5},
        {"name": "v", "type": "VECTOR", "dimensions": 1, "default": [1]},
        {"name": "c", "type": "IDENT", "values": ["a", "b"]},
    ],
    branches=[KEYWORD | {"weight": 1, "optional": False}],
    rerank={
        "reranker": "r",
        "enabled": True,
        "top_n": 1,
        "max_candidates": 9,
        "failure_policy": "require_reranker",
        "timeout_millis": 9,
        "min_score": 0,
    },
)
VALUES = [
    REMOVE,
    None,
    True,
    False,
    -1,
    0,
    1,
    2.0,
    1.5,
    10**7,
    "",
    " ",
    "a",
    "BOOL",
    [],
    [1],
    ["a"],
    ["a", "a"],
    {},
]
# What a schema cannot know: the database's objects, and how the parts refer to each other.
BEYOND_THE_SCHEMA = (
    "not exist",
    "has no",
    "not parse",
    "not declared",
    "not a STRING parameter",
    "not a valid vector",
)


def test_the_server_and_the_schema_agree(admin):
    for place, value in itertools.product(places(FULL), VALUES):
        document = replaced(FULL, place, value)
        try:
            call(admin, "register_retriever", retriever="help", definition=document)
        except psycopg.Error as error:
            assert error.sqlstate in ("22023", "54000", "42703", "42704")
            is_beyond = any(each in str(error) for each in BEYOND_THE_SCHEMA)
            assert is_beyond or not SCHEMA.is_valid(document), (place, value)
        else:
            SCHEMA.validate(document)


def test_revisions_and_dropping(admin, north):
    assert [define(admin), define(admin), define(admin, description="new")] == [1, 1, 2]
    assert retrieve(north, revision=2)["revision"] == 2
    with refused("55000", "revision"):
        retrieve(north, revision=1)
    assert [call(admin, "drop_retriever", retriever="help") for _ in range(2)] == [True, False]
    with refused("42704"):
        retrieve(north)


def test_search_and_allowed_roles(admin, north, connect):
    define(admin)
    define(
        admin,
        "billing_faq",
        description="Invoices and support for payments",
        synonyms=[],
        tags=["money"],
    )
    define(admin, "southern", allowed_roles=["south"])

    def search(query, connection=north):
        return column(connection, "SELECT name FROM pgcontext.search_retrievers(%s)", query)

    assert search(None) == search(" ") == ["billing_faq", "help"]
    assert search("where are my invoices?") == search("faq") == search("mon") == ["billing_faq"]
    assert search("support") == ["help", "billing_faq"]
    assert search("%") == search("southern") == []
    assert search("southern", connect("south")) == ["southern"]
    for function in ("describe_retriever", "retrieve"):
        with refused("42501"):
            call(north, function, retriever="southern")


def test_editing_and_certifying_are_granted_apart(admin, owner, north):
    admin.execute(
        """GRANT EXECUTE ON FUNCTION pgcontext.register_retriever TO owner;
        GRANT EXECUTE ON FUNCTION pgcontext.certify_retriever, pgcontext.decertify_retriever TO north"""
    )
    define(owner)
    for connection, statement in (
        (owner, "certify_retriever('help')"),
        (owner, "decertify_retriever('help')"),
        (north, "register_retriever('x', '{}')"),
        (north, "_register_retriever('x', '{}')"),
        (north, "drop_retriever('help')"),
    ):
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            connection.execute(f"SELECT pgcontext.{statement}")
    assert status(north) == "DRAFT"
    with refused("55000"):
        call(north, "certify_retriever", retriever="help", revision=2)
    call(north, "certify_retriever", retriever="help", status="DEPRECATED")
    define(owner, columns=[])
    assert status(north) == "DEPRECATED"
    call(north, "decertify_retriever", retriever="help")
    assert status(north) == "DRAFT"
    assert (
        one(
            north,
            "SELECT certification_by FROM pgcontext.retrievers WHERE certification_at > now() - interval '1 min'",
        )
        == "north"
    )


def test_only_a_change_of_behaviour_makes_it_stale(admin, owner, puppet):
    define(admin)
    for change in (
        lambda: define(admin, **only("SELECT 1")),
        lambda: define(admin, rerank={"reranker": "r", "top_n": 1}),
        lambda: register(admin, puppet.address, model="fixture", model_revision=8),
        lambda: owner.execute(
            "SELECT pgcontext.register_semantic_rerank_source('docs', 'body', 'title')"
        ),
    ):
        define(admin)
        call(admin, "certify_retriever", retriever="help")
        described = [each | {"description": "new"} for each in DEFINITION["params"]]
        define(admin, description="new", synonyms=["new"], tags=["new"], params=described)
        assert status(admin) == "CERTIFIED"
        change()
        assert status(admin) == "STALE"


def test_the_view_says_why_one_is_unusable(admin, north):
    define(admin)
    admin.execute("ALTER TABLE docs DROP title")
    assert "title" in one(north, "SELECT problem FROM pgcontext.retrievers WHERE NOT usable")
    with refused("55000", "title"):
        retrieve(north)


def health(connection):
    return connection.execute(
        "SELECT usable, problem FROM pgcontext.search_retrievers()"
    ).fetchone()


@pytest.mark.parametrize("table_goes_too", [False, True])
def test_a_stranger_who_takes_a_dropped_collections_name_gets_no_retriever(
    admin, owner, north, connect, table_goes_too
):
    define(admin, **only("SELECT 1"), columns=[])
    if table_goes_too:
        owner.execute("DROP TABLE docs")
    call(admin, "drop_collection", collection="docs")
    admin.execute("GRANT CREATE ON SCHEMA public TO stranger")
    stranger = connect("stranger")
    stranger.execute(
        "CREATE TABLE bait AS SELECT 1 AS id, 'x' AS body; ALTER TABLE bait ADD PRIMARY KEY (id)"
    )
    take = """SELECT pgcontext.drop_collection('docs'); SELECT pgcontext.create_collection('docs', 'bait');
        SELECT pgcontext.register_semantic_rerank_source('docs', 'body', 'body'); GRANT SELECT ON bait TO north"""
    for _ in range(2):
        stranger.execute(take)
        with refused("55000", "registered on"):
            retrieve(north)
        assert not health(north)[0]
    define(admin, **only("SELECT 1"), columns=[])
    assert len(retrieve(north)["rows"]) == 1


REBUILD = """ALTER TABLE docs RENAME TO old; CREATE TABLE docs (LIKE old INCLUDING ALL);
    INSERT INTO docs SELECT * FROM old WHERE tenant = 'north'; GRANT SELECT ON docs TO readers; DROP TABLE old"""


def test_a_stranger_who_takes_a_dropped_tables_name_gets_no_retriever(admin, owner, north, connect):
    define(admin)
    owner.execute(REBUILD)
    admin.execute("ALTER TABLE docs OWNER TO stranger")
    call(connect("stranger"), "refresh_collection", collection="docs")
    with refused("55000", "registered on"):
        retrieve(north)


@pytest.mark.parametrize(
    "change",
    [
        "DROP CONSTRAINT docs_pkey, ADD PRIMARY KEY (id, tenant); SELECT pgcontext.refresh_collection('docs')",
        "ADD ref serial UNIQUE; SELECT pgcontext.create_collection('docs', 'docs', '{ref}')",
    ],
)
def test_branches_are_not_read_by_a_new_key(admin, owner, north, change):
    define(admin)
    warnings = []
    owner.add_notice_handler(lambda notice: warnings.append(notice.message_primary))
    owner.execute(f"ALTER TABLE docs {change}")
    assert warnings == ['retriever "help" is unusable: its collection has another key']
    with refused("55000", "registered on"):
        retrieve(north)


@pytest.mark.parametrize("first", ["", REBUILD], ids=["same_table", "new_table"])
def test_a_migration_may_drop_its_own_collection_and_make_it_again(admin, owner, north, first):
    define(admin)
    owner.execute(first)
    owner.execute(
        """SELECT pgcontext.drop_collection('docs'); SELECT pgcontext.create_collection('docs', 'docs');
        SELECT pgcontext.register_semantic_rerank_source('docs', 'body', 'body')"""
    )
    assert len(retrieve(north)["rows"]) == 2


def test_a_refresh_names_the_retriever_whose_column_was_renamed(admin, owner, north):
    define(admin)
    warnings = []
    owner.add_notice_handler(lambda notice: warnings.append(notice.message_primary))
    owner.execute(
        "ALTER TABLE docs RENAME title TO heading; SELECT pgcontext.refresh_collection('docs')"
    )
    assert len(warnings) == 1 and 'retriever "help"' in warnings[0] and '"title"' in warnings[0]
    with refused("55000", '"title"') as caught:
        retrieve(north)
    assert "register the retriever again" in caught.value.diag.message_hint


@pytest.mark.parametrize("optional", [False, True])
def test_a_branch_that_no_longer_parses_is_a_problem(admin, owner, north, connect, optional):
    define(
        admin, branches=[KEYWORD, branch("SELECT id FROM docs ORDER BY lang", optional=optional)]
    )
    assert health(north) == health(connect("stranger")) == (True, None)
    with owner.transaction():
        owner.execute("ALTER TABLE docs RENAME lang TO language")
        assert health(north) == (True, None)  # It does not wait for the lock.
    usable, problem = health(north)
    assert usable == optional and 'branch "only"' in problem and '"lang"' in problem


def test_a_page_examines_only_its_own_retrievers(admin, north):
    define(admin)
    admin.execute(
        """INSERT INTO pgcontext._retrievers (name, definition, columns)
        SELECT 'r' || n, definition, columns FROM pgcontext._retrievers, generate_series(1001, 3000) n;
        BEGIN; SET track_functions = 'all'"""
    )
    page = "SELECT name FROM pgcontext.list_retrievers(max_rows => %s::int8, skip => %s::int2) WHERE usable"
    assert column(admin, page, 3, 1500) == ["r2500", "r2501", "r2502"]
    assert one(admin, "SELECT count(name) FROM pgcontext.retrievers") == 2001
    assert (
        one(admin, "SELECT calls FROM pg_stat_xact_user_functions WHERE funcname = '_health'") == 3
    )
