"""Views as collections. None may be a way past a policy."""

import pytest

from support import chunks
from support.chunks import ASK, FIVE_DAYS, PARCELS, rerank_chunks
from support.retrievers import branch, define, found, retrieve
from support.sql import call, column, finalize, one, order, prepare, refused, rerank, texts

INVOKER = "WITH (security_invoker)"
PASSAGES = {
    "collection": "passages",
    "columns": ["title"],
    "branches": [branch("SELECT tenant, document, chunk FROM passages WHERE ${filter}")],
}


@pytest.fixture(autouse=True)
def schema(owner):
    owner.execute(chunks.SCHEMA)


def register(connection, view="v", key="'{id}'"):
    connection.execute(
        f"""GRANT SELECT ON {view} TO readers; SELECT pgcontext.create_collection('v', '{view}', {key});
        SELECT pgcontext.register_semantic_rerank_source('v', 'body', 'body')"""
    )


def test_a_parents_title_is_scored_and_rechecked(host, puppet, admin, owner, north):
    puppet.meanwhile(lambda: owner.execute("UPDATE documents SET title = 'New' WHERE id = 8"))
    assert [(row.key, row.status) for row in rerank_chunks(north)] == [
        (FIVE_DAYS, "partial_reranked"),
        (ASK, "partial_reranked"),
    ]
    assert texts(puppet.envelopes[0]) == [
        "Refunds\nAsk at the desk",
        "Refunds\nThey take five days",
        "Shipping\nParcels take two days",
    ]
    define(admin, **PASSAGES)
    answer = retrieve(north, filter={"must": [{"key": "lang", "match": "de"}]})
    assert (found(answer), answer["rows"][0]["columns"]) == (
        ['["north", "8", "1"]'],
        {"title": "New"},
    )


def test_text_inside_jsonb(worker, owner, north):
    owner.execute(
        f"CREATE VIEW v {INVOKER} AS SELECT id, attrs #>> '{{shop,tier}}' AS body FROM docs"
    )
    register(owner)
    assert order(rerank(north, range(1, 6), collection="v", query="basic")) == [2, 1, 3]


def test_a_materialized_view_of_an_open_table(worker, owner, north):
    owner.execute(
        """CREATE TABLE notes AS SELECT 1 AS id, 'Refunds' AS body;
        CREATE MATERIALIZED VIEW v AS TABLE notes"""
    )
    register(owner)
    owner.execute("INSERT INTO notes VALUES (2, 'Refunds take days'); REFRESH MATERIALIZED VIEW v")
    assert order(rerank(north, collection="v")) == [2, 1]


def test_a_key_that_names_several_rows_fails_closed(owner, north):
    register(owner, "passages", "'{tenant, document}'")
    assert prepare(north, [["north", 8]], collection="v")
    with refused("55000", "several rows"):
        prepare(north, [["north", 8], ["north", 7]], collection="v")


PAST_THE_POLICY = {
    "plain": "CREATE VIEW v AS TABLE docs",
    "barrier": "CREATE VIEW v WITH (security_barrier) AS TABLE docs",
    "said_no": "CREATE VIEW v WITH (security_invoker = off) AS TABLE docs",
    "nested": f"CREATE VIEW low AS TABLE docs; CREATE VIEW v {INVOKER} AS TABLE low",
    "in_a_subquery": "CREATE VIEW v AS SELECT 1 AS id, (SELECT max(body) FROM docs) AS body",
    "materialized": "CREATE MATERIALIZED VIEW v AS TABLE docs",
    "materialized_over_an_invoker": f"""CREATE VIEW low {INVOKER} AS TABLE docs;
        CREATE MATERIALIZED VIEW v AS TABLE low""",
    "invoker_over_a_materialized": f"""ALTER TABLE docs FORCE ROW LEVEL SECURITY;
        CREATE MATERIALIZED VIEW low AS TABLE docs; CREATE VIEW v {INVOKER} AS TABLE low""",
    "a_partition": """ALTER TABLE chunks FORCE ROW LEVEL SECURITY;
        CREATE VIEW v AS SELECT document AS id, body FROM southern""",
    "a_policy_for_its_owner": """ALTER TABLE docs FORCE ROW LEVEL SECURITY;
        CREATE POLICY everything ON docs TO owner USING (true); CREATE VIEW v AS TABLE docs""",
    "a_policy_that_reads_a_table": """CREATE TABLE parts AS SELECT id, body FROM docs;
        ALTER TABLE parts ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
        CREATE POLICY as_parent ON parts USING (id IN (SELECT id FROM docs)); CREATE VIEW v AS TABLE parts""",
    "a_stored_function": """CREATE FUNCTION body_of(int) RETURNS text STABLE LANGUAGE sql
            AS 'SELECT body FROM public.docs WHERE id = $1';
        CREATE MATERIALIZED VIEW v AS SELECT id, body_of(id) AS body FROM generate_series(1, 5) id""",
}


@pytest.mark.parametrize("view", PAST_THE_POLICY)
def test_a_way_past_a_policy_is_refused_at_registration(owner, view):
    owner.execute(PAST_THE_POLICY[view])
    with refused("42501", "row-level security"):
        register(owner)


@pytest.mark.parametrize(
    "view",
    [
        "ALTER TABLE docs FORCE ROW LEVEL SECURITY; CREATE VIEW v AS TABLE docs",
        f"CREATE VIEW low {INVOKER} AS TABLE docs; CREATE VIEW v AS TABLE low",
        "CREATE VIEW v WITH (security_invoker = yes, security_barrier) AS TABLE docs",
    ],
    ids=["forced", "over_an_invoker", "barrier"],
)
def test_a_view_that_policies_bind_is_taken(worker, owner, north, view):
    owner.execute(view)
    register(owner)
    assert column(north, "SELECT id FROM v ORDER BY id") == [1, 2, 3]
    assert sorted(order(rerank(north, range(1, 6), collection="v"))) == [1, 2, 3]


OPENINGS = {
    "no_longer_an_invoker": "ALTER VIEW low RESET (security_invoker)",
    "no_longer_forced": "ALTER TABLE documents NO FORCE ROW LEVEL SECURITY",
    "policies_enabled": "ALTER TABLE open ENABLE ROW LEVEL SECURITY",
    "given_to_a_superuser": "ALTER VIEW v OWNER TO postgres",
    "redefined": "CREATE OR REPLACE VIEW v AS SELECT id, body FROM docs",
}


@pytest.fixture
def layered(owner):
    owner.execute(
        f"""CREATE TABLE open AS SELECT 1 AS one; ALTER TABLE documents FORCE ROW LEVEL SECURITY;
        CREATE VIEW low {INVOKER} AS TABLE docs;
        CREATE VIEW v AS SELECT id, body FROM low, open WHERE EXISTS (TABLE documents)"""
    )
    register(owner)


@pytest.mark.parametrize("change", OPENINGS)
def test_a_view_that_becomes_a_way_past_is_refused(layered, host, puppet, admin, north, change):
    in_flight = prepare(north, collection="v")
    puppet.meanwhile(lambda: admin.execute(OPENINGS[change]))
    for attempt in (
        lambda: rerank(north, collection="v"),
        lambda: rerank(north, range(1, 6), collection="v"),
        lambda: finalize(north, in_flight),
        lambda: call(admin, "refresh_collection", collection="v"),
    ):
        with refused("42501", "row-level security"):
            attempt()
    assert len(puppet.envelopes) == 1
    assert column(north, "SELECT collection FROM pgcontext.collections WHERE NOT usable") == ["v"]


@pytest.mark.parametrize("change", ["no_longer_an_invoker", "policies_enabled", "redefined"])
def test_an_old_snapshot_does_not_hide_that(layered, admin, north, change):
    with north.transaction(), refused("42501", "READ COMMITTED"):
        north.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        prepare(north, collection="v")
    admin.execute("ALTER TABLE documents DISABLE ROW LEVEL SECURITY")
    north.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
    assert prepare(north, collection="v")
    admin.execute(OPENINGS[change])
    with refused("55000", "snapshot"):
        prepare(north, [4], collection="v")


def test_an_owner_that_comes_to_escape_policies(admin, north, new_role):
    curator = new_role("IN ROLE readers")
    admin.execute(f"CREATE VIEW v AS TABLE docs; ALTER VIEW v OWNER TO {curator}")
    register(admin)
    assert prepare(north, collection="v")
    for given, taken in (
        (f"ALTER ROLE {curator} BYPASSRLS", f"ALTER ROLE {curator} NOBYPASSRLS"),
        (f"GRANT owner TO {curator}", f"REVOKE owner FROM {curator}"),
    ):
        admin.execute(given)
        assert one(north, "SELECT count(*) FROM v") == 5
        with refused("42501", "row-level security"):
            prepare(north, collection="v")
        admin.execute(taken)


@pytest.mark.parametrize(
    "change",
    [
        f"CREATE OR REPLACE VIEW v {INVOKER} AS SELECT id, body FROM low WHERE id > 0",
        f"CREATE OR REPLACE VIEW low {INVOKER} AS SELECT id, title::text AS body FROM docs",
        "ALTER VIEW v SET (security_barrier)",
        "ALTER VIEW low SET (security_barrier)",
        "ALTER VIEW v RESET (security_invoker)",
    ],
)
def test_a_changed_view_is_drift_and_makes_a_retriever_stale(admin, owner, north, change):
    views = f"""CREATE OR REPLACE VIEW low {INVOKER} AS SELECT id, body FROM docs;
        CREATE OR REPLACE VIEW v {INVOKER} AS SELECT id, body FROM low; GRANT SELECT ON low TO readers"""
    owner.execute(views)
    register(owner)
    define(admin, collection="v", columns=[], rerank=None)
    call(admin, "certify_retriever", retriever="help")
    in_flight = prepare(north, collection="v")
    # Neither a migration that reruns nor a new name beneath is a change.
    owner.execute(
        f"ALTER TABLE docs ADD extra int; {views}; ALTER TABLE docs RENAME lang TO language; ANALYZE docs"
    )
    call(owner, "refresh_collection", collection="v")
    assert (
        finalize(north, in_flight)
        and one(north, "SELECT status FROM pgcontext.retrievers") == "CERTIFIED"
    )
    owner.execute(change)
    with refused("55000", "drifted"):
        prepare(north, collection="v")
    call(owner, "refresh_collection", collection="v")
    assert prepare(north, collection="v")
    with refused("55000"):
        finalize(north, in_flight)
    assert one(north, "SELECT status FROM pgcontext.retrievers") == "STALE"


def test_require_row_security_looks_through_a_view(host, admin, owner, north):
    define(admin, rerank=None, **PASSAGES)
    assert len(found(retrieve(north, require_row_security=True))) == 3
    for escaping in (admin, owner):
        with refused("42501", "bypasses"):
            retrieve(escaping, require_row_security=True)


def test_consent_lasts_only_while_the_views_owner_owns_its_tables(admin, owner, north):
    owner.execute(
        "SELECT pgcontext.register_semantic_rerank_source('passages', 'body', 'body', allow_external => true)"
    )
    assert prepare(north, [ASK], collection="passages")
    admin.execute("ALTER TABLE documents OWNER TO stranger")
    with refused("42501", "owner of table"):
        prepare(north, [ASK], collection="passages")
    assert column(north, "SELECT collection FROM pgcontext.sources WHERE NOT usable") == [
        "passages"
    ]


def test_a_view_gives_no_consent_for_anothers_table(admin, north):
    admin.execute("GRANT CREATE ON SCHEMA public TO north")
    north.execute(f"CREATE VIEW v {INVOKER} AS TABLE docs")
    register(north)
    with refused("42501", "owner of table"):
        north.execute(
            "SELECT pgcontext.register_semantic_rerank_source('v', 'body', 'body', allow_external => true)"
        )


def test_a_lost_privilege_beneath_the_view(host, puppet, owner, north):
    puppet.meanwhile(lambda: owner.execute("REVOKE SELECT ON documents FROM readers"))
    with refused("42501"):
        rerank_chunks(north, [PARCELS])
