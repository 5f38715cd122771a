import psycopg
import pytest

from support.sql import call, column, finalize, make_collection, one, prepare, refused, texts

REPLACE_TABLE = """ALTER TABLE docs RENAME TO old; CREATE TABLE docs (LIKE old INCLUDING ALL);
    INSERT INTO docs TABLE old; GRANT SELECT ON docs TO readers"""
DRIFT = {
    "table_renamed": "ALTER TABLE docs RENAME TO papers",
    "table_swapped": REPLACE_TABLE,
    "table_recreated": REPLACE_TABLE + "; DROP TABLE old",
    "column_renamed": "ALTER TABLE docs RENAME body TO content",
    "column_replaced": "ALTER TABLE docs DROP body; ALTER TABLE docs ADD body text",
    "column_type": "ALTER TABLE docs ALTER body TYPE varchar",
    "column_collation": 'ALTER TABLE docs ALTER body TYPE text COLLATE "C"',
    "version_type": "ALTER TABLE docs ALTER version TYPE int",
    "key_renamed": "ALTER TABLE docs RENAME id TO key",
    "key_type": "ALTER TABLE docs ALTER id TYPE int",
}


def state(connection):
    tables = ("_collections", "_sources", "_filters")
    return [
        column(connection, f"SELECT t::text FROM pgcontext.{name} t ORDER BY id") for name in tables
    ]


@pytest.mark.parametrize("change", DRIFT)
def test_drift_fails_closed_until_refreshed(owner, north, change):
    in_flight = prepare(north)
    owner.execute(DRIFT[change])
    with refused("55000", "drifted"):
        prepare(north)
    usable, problem = north.execute("SELECT usable, problem FROM pgcontext.sources").fetchone()
    assert not usable and "docs" in problem
    call(owner, "refresh_collection", collection="docs")
    assert finalize(north, prepare(north))["status"] == "reranked"
    with refused("55000"):
        finalize(north, in_flight)


@pytest.mark.parametrize("change", ["table_swapped", "table_recreated", "column_replaced"])
def test_drift_is_seen_under_an_old_snapshot(owner, north, change):
    north.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    owner.execute(DRIFT[change])
    with refused("55000"):
        prepare(north)


def test_registering_again_accepts_drift_for_that_source_only(owner, north):
    owner.execute("SELECT pgcontext.register_semantic_rerank_source('docs', 'other', 'body')")
    owner.execute(DRIFT["column_replaced"])
    owner.execute(
        "SELECT pgcontext.register_semantic_rerank_source('docs', 'body', 'body', 'version')"
    )
    assert finalize(north, prepare(north))["source_registration_revision"] == 2
    with refused("55000"):
        prepare(north, source_name="other")


def test_widening_a_varchar_fails_only_requests_in_flight(owner, north):
    owner.execute("SELECT pgcontext.register_semantic_rerank_source('docs', 'body', 'title')")
    in_flight = prepare(north)
    owner.execute("ALTER TABLE docs ALTER title TYPE varchar(200)")
    with refused("55000"):
        finalize(north, in_flight)
    assert finalize(north, prepare(north))["status"] == "reranked"
    owner.execute("ALTER TABLE docs ALTER title TYPE varchar(50)")
    with refused("55000", "another type"):
        prepare(north)


def test_a_lost_primary_key_is_drift(owner, north):
    owner.execute("ALTER TABLE docs DROP CONSTRAINT docs_pkey")
    with refused("55000", "primary key"):
        prepare(north)


def test_refresh_warns_of_what_it_cannot_mend(owner, north):
    warnings = []
    owner.add_notice_handler(lambda notice: warnings.append(notice.message_primary))
    owner.execute("ALTER TABLE docs DROP lang; SELECT pgcontext.refresh_collection('docs')")
    assert 'filter key "lang" is unusable' in warnings[0]
    owner.execute("ALTER TABLE docs ADD lang text")
    assert prepare(north)
    with refused("55000"):
        prepare(north, filter={"must": [{"key": "lang", "is_null": True}]})
    assert column(north, "SELECT filter_key FROM pgcontext.filters WHERE NOT usable") == ["lang"]


def test_repeating_set_up_changes_nothing(owner):
    before = state(owner)
    ids = owner.execute(
        """SELECT pgcontext.create_collection('docs', 'docs'),
                  pgcontext.register_semantic_rerank_source('docs', 'body', ARRAY['body'], 'version'),
                  pgcontext.register_filter_column('docs', 'lang', 'lang'),
                  pgcontext.register_jsonb_path('docs', 'tier', 'attrs', '{shop,tier}'),
                  pgcontext.refresh_collection('docs')"""
    ).fetchone()[:2]
    assert ids == (1, 2)
    assert state(owner) == before


BAD_SET_UP = [
    ("create_collection('x', 'a_view')", "22023"),
    ("create_collection('x', 'no_key')", "22023"),
    ("create_collection('x', 'nine_keys')", "22023"),
    ("create_collection('x', 'passing')", "22023"),
    ("create_collection('x', NULL)", "22023"),
    ("create_collection('', 'docs')", "22023"),
    ("refresh_collection('nope')", "42704"),
    ("register_semantic_rerank_source('nope', 's', 'body')", "42704"),
    ("register_semantic_rerank_source('docs', 's', 'nope')", "42703"),
    ("register_semantic_rerank_source('docs', 's', 'ctid')", "42703"),
    ("register_semantic_rerank_source('docs', 's', 'attrs')", "42703"),
    ("register_semantic_rerank_source('docs', 's', 'body', 'lang')", "42703"),
    ("register_semantic_rerank_source('docs', 's', 'body', NULL, 0)", "22023"),
    ("register_semantic_rerank_source('docs', 's', ARRAY[]::text[])", "22023"),
    ("register_semantic_rerank_source('docs', 's', ARRAY['body', NULL])", "22023"),
    ("register_semantic_rerank_source('docs', 's', '{\"}')", "42703"),
    ("register_filter_column('docs', 'k', 'nope')", "42703"),
    ("register_jsonb_path('docs', 'k', 'lang', '{a}')", "42703"),
    ("register_jsonb_path('docs', 'k', 'attrs', '{}')", "22023"),
    ("register_jsonb_path('docs', 'k', 'attrs', '{a,NULL}')", "22023"),
]


def test_bad_set_up_is_refused(owner, subtests):
    owner.execute(
        """CREATE VIEW a_view WITH (security_invoker) AS TABLE docs; CREATE TABLE no_key (a int);
        CREATE TABLE nine_keys AS SELECT 1 a, 1 b, 1 c, 1 d, 1 e, 1 f, 1 g, 1 h, 1 i;
        ALTER TABLE nine_keys ADD PRIMARY KEY (a, b, c, d, e, f, g, h, i);
        CREATE TEMP TABLE passing (a int PRIMARY KEY)"""
    )
    before = state(owner)
    for statement, sqlstate in BAD_SET_UP:
        with subtests.test(statement), refused(sqlstate):
            owner.execute(f"SELECT pgcontext.{statement}")
    assert state(owner) == before


def test_only_the_tables_owner_changes_registrations(admin, owner, north):
    for statement in (
        "create_collection('mine', 'docs')",
        "refresh_collection('docs')",
        "drop_collection('docs')",
        "register_semantic_rerank_source('docs', 's', 'title')",
        "drop_semantic_rerank_source('docs', 'body')",
        "register_filter_column('docs', 'k', 'title')",
        "register_jsonb_path('docs', 'k', 'attrs', '{a}')",
        "drop_filter('docs', 'lang')",
    ):
        with refused("42501", "owner"):
            north.execute(f"SELECT pgcontext.{statement}")
    admin.execute("CREATE TABLE theirs (id int PRIMARY KEY); ALTER TABLE theirs OWNER TO north")
    with refused("42710"):
        north.execute("SELECT pgcontext.create_collection('docs', 'theirs')")
    admin.execute("ALTER TABLE docs OWNER TO north")
    with refused("42501"):
        call(owner, "drop_collection", collection="docs")
    assert call(north, "drop_collection", collection="docs") is True
    assert call(north, "drop_collection", collection="docs") is False
    assert state(north) == [[], [], []]


def test_owner_of_both_tables_may_repoint(owner, north):
    make_collection(
        owner, "notes", "key text PRIMARY KEY, version int, body text", "VALUES ('a', 3, 'note')"
    )
    assert one(owner, "SELECT pgcontext.create_collection('docs', 'notes')") == 1
    assert texts(prepare(north, ["a"])) == ["note"]


def test_database_owner_drops_a_collection_whose_table_is_gone(admin, owner, north, database):
    admin.execute(f"ALTER DATABASE {database} OWNER TO north")
    with refused("42501"):
        call(north, "drop_collection", collection="docs")
    owner.execute("DROP TABLE docs")
    with refused("55000", "no longer exists"):
        prepare(north)
    with refused("42501"):
        call(owner, "drop_collection", collection="docs")
    assert call(north, "drop_collection", collection="docs")


def test_a_drop_cannot_leave_behind_a_source_that_it_did_not_see(owner, connect):
    dropping = connect("owner")
    dropping.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    owner.execute("SELECT pgcontext.register_semantic_rerank_source('docs', 'late', 'title')")
    with pytest.raises(psycopg.errors.SerializationFailure):
        call(dropping, "drop_collection", collection="docs")


@pytest.mark.parametrize(
    "change",
    [
        "CREATE SCHEMA moved; ALTER DOMAIN prose SET SCHEMA moved",
        "ALTER DOMAIN prose RENAME TO old; CREATE DOMAIN prose AS text; ALTER TABLE docs ALTER body TYPE prose",
    ],
)
def test_a_change_to_a_type_is_drift_on_a_warm_connection(admin, north, change):
    admin.execute(
        "CREATE DOMAIN prose AS text; ALTER TABLE docs ALTER body TYPE prose;"
        " SELECT pgcontext.refresh_collection('docs')"
    )
    north.execute("SET search_path = public, moved")
    assert prepare(north)
    admin.execute(change)
    with refused("55000", "another type"):
        prepare(north)
