import asyncio

import psycopg
import pytest

import pgcontext_rerank as client
from support.puppet import failure
from support.retrievers import DEFINITION, KEYWORD, branch, define, found, retrieve
from support.sql import QUERY, SENTINEL, call, one, refused, respond

pytestmark = pytest.mark.usefixtures("host")
EVERYTHING = branch("SELECT generate_series(5, 1, -1)", "everything")
LENIENT = {"reranker": "r", "failure_policy": "allow_fused_fallback"}


def test_the_answer_says_what_happened(host, worker, admin, north):
    define(admin)
    north.execute("BEGIN READ ONLY")
    answer = retrieve(north)
    assert one(north, "SELECT pg_current_xact_id_if_assigned()") is None
    assert (answer["complete"], answer["incomplete_reason"]) == (True, None)
    assert found(answer) == ["2", "3"] and len(answer["trace_id"]) == 32
    assert answer["rows"][0] | {"score": 0} == {
        "key": "2",
        "rank": 1,
        "score": 0,
        "score_kind": "reranker",
        "truncated": False,
        "source_version": 1,
        "contributions": [
            {
                "profile": "keyword",
                "rank": 2,
                "native_score": 0.5,
                "weight": 1,
                "contribution": 1 / 62,
            }
        ],
        "columns": {"title": "Refunds", "attrs": {"shop": {"tier": "basic"}}},
    }
    assert answer["branches"][0] | {"millis": 0} == {
        "name": "keyword",
        "status": "completed",
        "reason": None,
        "candidates": 2,
        "millis": 0,
    }
    assert answer["rerank"] | {"millis": 0} == {
        "applied": True,
        "reason": None,
        "reranker": "r" if host == "extension" else "help",
        "model": "fixture",
        "model_revision": 7,
        "candidates": 2,
        "millis": 0,
    }


def test_hidden_rows_are_never_scored_returned_or_counted(puppet, admin, north):
    define(admin, branches=[EVERYTHING], rerank={"reranker": "r", "max_candidates": 2})
    answer = retrieve(north, filter={"must": [{"key": "lang", "match": "en"}]})
    assert [each["point_id"] for each in puppet.envelopes[0]["candidates"]] == [2, 1]
    assert [row["contributions"][0]["rank"] for row in answer["rows"]] == [2, 1]
    assert answer["branches"][0]["candidates"] == answer["rerank"]["candidates"] == 2


def test_columns_come_from_the_recheck_under_the_callers_rights(puppet, admin, owner, north):
    define(admin, branches=[EVERYTHING])
    owner.execute("SET lock_timeout = '1ms'")
    puppet.meanwhile(
        lambda: owner.execute(
            "ALTER TABLE docs ADD x int; UPDATE docs SET title = 'new'; DELETE FROM docs WHERE id = 1"
        )
    )
    assert [(row["key"], row["columns"]["title"]) for row in retrieve(north)["rows"]] == [
        ("2", "new"),
        ("3", "new"),
    ]
    puppet.meanwhile(lambda: None)
    owner.execute(
        "REVOKE SELECT ON docs FROM readers; GRANT SELECT (id, body, version, title) ON docs TO readers"
    )
    for rerank in (True, False):
        with refused("42501"):
            retrieve(north, rerank=rerank)


def test_branches_are_fused_by_weight(admin, north):
    define(
        admin,
        rerank=None,
        branches=[
            branch("VALUES (1), (NULL), (1), (2)", "a"),
            branch("VALUES (3, 'NaN'), (2, 1.0)", "b", weight=3),
        ],
    )
    answer = retrieve(north)
    assert found(answer) == ["2", "3", "1"]
    assert (answer["rows"][0]["score"], answer["rows"][0]["score_kind"]) == (
        pytest.approx(4 / 62),
        "fused",
    )


def test_each_reason_for_not_reranking(puppet, admin, north):
    def reason(*arguments, **options):
        answer = retrieve(north, *arguments, **options)
        assert not answer["rerank"]["applied"] and {
            row["score_kind"] for row in answer["rows"]
        } <= {"fused"}
        return answer["rerank"]["reason"], found(answer)

    define(admin, rerank=None)
    assert reason() == ("not_configured", ["3", "2"])
    define(admin, rerank={"reranker": "r", "enabled": False})
    assert reason() == ("disabled", ["3", "2"])
    define(admin, branches=[EVERYTHING])
    assert reason({"q": " "}) == ("query_empty", ["3", "2", "1"])
    define(admin, rerank=LENIENT | {"min_score": 0.9})
    assert reason(rerank=False) == ("disabled", ["3", "2"])
    assert reason({"q": "zebra"}) == ("no_candidates", [])
    assert puppet.connections == 0
    puppet.stall()
    assert reason(timeout_millis=50) == ("timeout", ["3", "2"])
    puppet.reply = failure("crash")
    assert reason() == ("crash", ["3", "2"])
    define(admin)
    with refused("55000") as caught:
        retrieve(north)
    assert caught.value.diag.constraint_name == "reranker"


def test_how_many_rows(worker, admin, owner, north):
    owner.execute("INSERT INTO docs (id, body) SELECT generate_series(10, 200), 'refunds'")
    define(admin)
    assert [
        len(found(retrieve(north, **options)))
        for options in ({}, {"max_rows": 30}, {"max_rows": 100}, {"rerank_depth": 4})
    ] == [10, 30, 50, 4]
    define(admin, default_rows=3, max_rows=20, rerank={"reranker": "r", "top_n": 5})
    assert [
        len(found(retrieve(north, **options)))
        for options in ({}, {"max_rows": 20}, {"max_rows": 20, "rerank": False})
    ] == [3, 5, 5]
    for options, sqlstate in (
        ({"max_rows": 21}, "54000"),
        ({"max_rows": 0}, "22023"),
        ({"rerank_depth": 51}, "54000"),
    ):
        with refused(sqlstate):
            retrieve(north, **options)
    call(admin, "configure", max_rows=2)
    assert len(found(retrieve(north))) == 2
    define(admin, rerank={"reranker": "r", "min_score": 0.7}, branches=[EVERYTHING])
    assert found(retrieve(north)) == ["2"]


TYPED = [
    {"name": "q", "type": "STRING", "required": True},
    {"name": "i", "type": "INT"},
    {"name": "n", "type": "NUMBER"},
    {"name": "b", "type": "BOOL"},
    {"name": "v", "type": "VECTOR", "dimensions": 2},
    {"name": "c", "type": "IDENT", "values": ["id", "version"], "default": "id"},
]


def test_arguments_are_typed_and_checked_before_any_branch(admin, north, subtests):
    define(admin, rerank=None, params=TYPED, branches=[branch("SELECT 1 / (random() * 0)::int")])
    for name, value in (
        ("q", None),
        ("q", False),
        ("i", "five"),
        ("i", 1.5),
        ("i", True),
        ("n", SENTINEL),
        ("b", 0),
        ("v", [1]),
        ("v", [1, 1e39]),
        ("v", "1,2"),
        ("c", SENTINEL),
        ("extra", 1),
    ):
        with subtests.test(f"{name}={value}"), refused("22023", f'"{name}"'):
            retrieve(north, {"q": "x", name: value})
    for args in ([SENTINEL], {f"{SENTINEL} is a query": 1}):
        with refused("22023"):
            retrieve(north, args)
    sql = "SELECT ${c}, ${n} + (${v}::real[])[2] FROM docs WHERE ${b} AND id = ${i}"
    define(admin, rerank=None, params=TYPED, branches=[branch(sql)])
    (row,) = retrieve(
        north, {"q": "", "i": 3, "n": 0.25, "b": True, "v": [1e-50, 2], "c": "version"}
    )["rows"]
    assert (row["key"], row["contributions"][0]["native_score"]) == ("1", 2.25)
    assert found(retrieve(north)) == []


def test_values_are_only_text(admin, owner, north):
    value = "'; DROP TABLE docs; -- ${k} ${user.id} $1 %s \\"
    owner.execute("UPDATE docs SET body = %s WHERE id = 1", [value])
    define(admin, rerank=None, branches=[branch("SELECT id FROM docs WHERE body = ${q}")])
    assert found(retrieve(north, {"q": value})) == ["1"]


def test_user_placeholders(admin, north):
    sql = """SELECT CASE ${user.id} WHEN 'north' THEN 1 WHEN 'ada' THEN 2 END
        WHERE ${user.roles} @> '{readers}' AND 'south' <> ALL (${user.roles})"""
    define(admin, rerank=None, branches=[branch(sql)])
    with north.transaction():
        north.execute("""SET LOCAL request.jwt.claims = '{"sub": "ada"}'""")
        assert found(retrieve(north)) == ["2"]
    assert found(retrieve(north)) == ["1"]


def test_optional_branches_are_skipped_or_fail(admin, north):
    params = [*DEFINITION["params"], {"name": "extra", "type": "INT"}]
    optional = [
        branch("SELECT ${extra}", "needs", optional=True),
        branch("SELECT ${q}::int", "casts", optional=True),
        branch("SELECT lower(body) FROM docs", "no_keys", optional=True),
    ]
    define(admin, rerank=None, params=params, branches=[KEYWORD, *optional])
    answer = retrieve(north, {"q": f"refunds {SENTINEL}"})
    assert [each["status"] for each in answer["branches"]] == [
        "completed",
        "skipped",
        "failed",
        "failed",
    ]
    assert found(answer) == ["3", "2"] and SENTINEL not in str(answer)


def test_an_empty_result_always_means_that_nothing_matched(puppet, admin, owner, north):
    params = [*DEFINITION["params"], {"name": "extra", "type": "INT"}]
    define(admin, params=params, branches=[branch("SELECT ${extra}", optional=True)])
    with refused("22023", '"extra"'):
        retrieve(north)
    define(admin, branches=[KEYWORD, branch("SELECT ${q}::int", optional=True)])
    with refused("55000", "failed"):
        retrieve(north, {"q": SENTINEL})
    puppet.meanwhile(lambda: owner.execute("UPDATE docs SET version = 2"))
    define(admin)
    with refused("40001"):
        retrieve(north)


def test_what_fails_the_call(admin, north):
    admin.execute(
        "CREATE TABLE secrets (id int); CREATE SEQUENCE counter; GRANT ALL ON counter TO north"
    )
    for failing, sqlstate in (
        (branch("SELECT ${q}::int"), "22P02"),
        (branch("SELECT nextval('counter')"), "25006"),
        (branch("TABLE secrets", optional=True), "42501"),
    ):
        define(admin, rerank=None, branches=[KEYWORD, failing])
        with refused(sqlstate, "only"):
            retrieve(north, {"q": SENTINEL})
    define(
        admin, rerank=None, branches=[KEYWORD, branch("SELECT 1 FROM pg_sleep(60)", optional=True)]
    )
    north.execute("SET statement_timeout = 300")
    with pytest.raises(psycopg.Error) as caught:
        retrieve(north)
    assert caught.value.sqlstate == "57014"


def test_a_branch_leaves_the_session_as_it_was(admin, north):
    define(admin, rerank=None, branches=[branch("SELECT length(set_config('app.x', 'y', false))")])
    north.execute("BEGIN; SET app.x = 'kept'")
    assert found(retrieve(north)) == ["1"]
    assert (one(north, "SHOW app.x"), one(north, "SHOW transaction_read_only")) == ("kept", "off")


def test_require_row_security(admin, owner, north, connect, new_role):
    define(admin, rerank=None)
    assert found(retrieve(north, require_row_security=True))
    for escaping in (admin, owner, connect(new_role("BYPASSRLS IN ROLE readers"))):
        with refused("42501", "bypasses"):
            retrieve(escaping, require_row_security=True)
    owner.execute("ALTER TABLE docs FORCE ROW LEVEL SECURITY")
    assert found(retrieve(owner, require_row_security=True)) == []


def test_python_client(worker, admin, north, cluster, database):
    define(admin)
    answer = client.retrieve(north, "help", {"q": QUERY}, max_rows=1)
    assert (
        answer.rows[0].columns["title"],
        answer.rerank.applied,
        answer.branches[0].candidates,
    ) == ("Refunds", True, 2)
    with pytest.raises(client.InvalidArgument):
        client.retrieve(north, "help", {"q": QUERY, "k": float("nan")})

    async def in_a_task():
        async with await psycopg.AsyncConnection.connect(
            cluster.dsn(database, "north")
        ) as connection:
            return await client.retrieve_async(connection, "help", {"q": QUERY}, rerank=False)

    assert [row.key for row in asyncio.run(in_a_task()).rows] == ["3", "2"]


@pytest.mark.parametrize("subject", ["ada\\u0000more", "\\ud800"])
def test_a_subject_that_postgresql_would_alter_is_refused(admin, north, subject):
    define(admin, rerank=None, branches=[branch("SELECT 1 WHERE ${user.id} = 'ada'")])
    north.execute("SELECT set_config('request.jwt.claims', %s, false)", [f'{{"sub": "{subject}"}}'])
    with refused("22023", "sub"):
        retrieve(north)


def test_a_returned_column_that_is_replaced_is_drift(host, puppet, admin, owner, north):
    define(admin)
    puppet.meanwhile(
        lambda: owner.execute("ALTER TABLE docs DROP title; ALTER TABLE docs RENAME lang TO title")
    )
    # Only a registration remembers the old column once the call has ended.
    for rerank in (True, False) if host == "extension" else [True]:
        with refused("55000", '"title"'):
            retrieve(north, rerank=rerank)
    call(owner, "drop_filter", collection="docs", filter_key="lang")
    call(owner, "refresh_collection", collection="docs")
    assert retrieve(north, rerank=False)["rows"][0]["columns"]["title"] == "de"


def test_a_role_that_only_administers_another_does_not_have_it(admin, connect, new_role):
    if admin.info.server_version < 160000:
        pytest.skip("before PostgreSQL 16, every member may become the role")
    hr, usable, manager = new_role(), new_role(), new_role("CREATEROLE IN ROLE readers")
    admin.execute(
        f"""GRANT {hr} TO {manager} WITH ADMIN true, INHERIT false, SET false;
        GRANT {usable} TO {manager} WITH INHERIT false; UPDATE docs SET tenant = '{manager}'"""
    )
    sql = f"SELECT array_position('{{{hr}, {usable}}}', role) FROM unnest(${{user.roles}}) role"
    define(admin, rerank=None, branches=[branch(sql)])
    assert found(retrieve(connect(manager))) == ["2"]


def test_columns_are_read_only_for_the_rows_returned(puppet, admin, owner, north):
    owner.execute(
        """CREATE VIEW v WITH (security_invoker) AS SELECT id, body, 1 / (id / 2 - id / 3) AS costly FROM docs;
        GRANT SELECT ON v TO readers; SELECT pgcontext.create_collection('v', 'v', '{id}');
        SELECT pgcontext.register_semantic_rerank_source('v', 'body', 'body')"""
    )
    # Reading the column of row 1 or 3 would divide by zero.
    define(admin, collection="v", columns=["costly"], branches=[branch("VALUES (2), (1), (3)")])
    puppet.reply = lambda envelope: respond(envelope, {1: 1, 2: 0, 3: 0})
    for rerank in (True, False):
        assert found(retrieve(north, max_rows=1, rerank=rerank)) == ["2"]
    with refused("22012"):
        retrieve(north, max_rows=2)


def test_odd_spellings_of_arguments_are_no_internal_error(admin, north, puppet):
    words = {"name": "words", "type": "STRING[]"}
    define(admin, params=[*DEFINITION["params"], words])
    with refused("22023", "not valid text"):
        retrieve(north, {"q": "a", "words": r'["\ud83d"]'})
    asked = """SELECT pgcontext._ask('help', '{"q": "refunds"}', NULL, '{"max_rows": 1.0}')"""
    assert len(north.execute(asked).fetchone()[0]["rows"]) == 1
