import uuid

import psycopg
import pytest

from support.sql import (
    SENTINEL,
    call_rows,
    column,
    make_collection,
    one,
    order,
    refused,
    register,
    rerank,
    respond,
)
from tools import models

pytestmark = pytest.mark.usefixtures("host")
FALLBACK = {"failure_policy": "allow_fused_fallback"}


def test_rows_come_back_best_first(worker, north):
    rows = rerank(north)
    assert [(row.key, row.rank, row.input_rank) for row in rows] == [
        (2, 1, 2),
        (3, 2, 3),
        (1, 3, 1),
    ]
    assert rows[0].score > rows[1].score > rows[2].score
    assert rows[0][4:] == (False, "fixture", "reranked", None)


def test_null_repeated_missing_and_hidden_keys_are_passed_over(puppet, north):
    rows = rerank(north, [None, 4, 1, 1, 2**40, 3])
    assert [(row.key, row.input_rank, row.status) for row in rows] == [
        (3, 6, "reranked"),
        (1, 3, "reranked"),
    ]
    assert [each["point_id"] for each in puppet.envelopes[0]["candidates"]] == [1, 3]
    assert order(rerank(north, filter={"must": [{"key": "lang", "match": "de"}]})) == [3]


def test_nothing_visible_calls_no_worker(puppet, connect, north):
    assert rerank(connect("nowhere")) == rerank(north, None) == rerank(north, []) == []
    assert puppet.connections == 0


def test_one_connection_two_roles_and_an_error_between(worker, connect):
    app = connect("app")
    app.execute("SET ROLE north")
    for _ in range(8):
        assert set(order(rerank(app, range(1, 6)))) == {1, 2, 3}
    with refused("22023"):
        rerank(app, query="")
    app.execute("SET ROLE south")
    assert order(rerank(app, range(1, 6))) == [4, 5]


@pytest.mark.parametrize(("min_score", "expected"), [(0, [3, 2, 1]), (0.3, [3, 2]), (0.9, [])])
def test_min_score_is_inclusive(puppet, north, min_score, expected):
    puppet.reply = lambda envelope: respond(envelope, {1: 0, 2: 0.3, 3: 0.6})
    assert order(rerank(north, min_score=min_score)) == expected


def test_fallback_ignores_min_score(worker, north):
    worker.process.kill()
    worker.process.wait()
    rows = rerank(north, [3, 1, 2], min_score=0.5, top_n=2, **FALLBACK)
    assert [(row.key, row.score, row.status, row.degraded_reason) for row in rows] == [
        (key, None, "degraded_reranker", "unavailable") for key in (3, 1)
    ]
    with refused("55000", "Connection refused"):
        rerank(north)


def test_keys_keep_their_type_from_any_driver_binding(worker, owner, north):
    first, second = uuid.uuid4(), uuid.uuid4()
    make_collection(
        owner,
        "notes",
        "id uuid PRIMARY KEY, body text",
        f"VALUES ('{first}', 'no'), ('{second}', 'refunds')",
    )
    assert order(rerank(north, [first, second], collection="notes")) == [second, first]
    assert order(rerank(north, [str(first), str(second)], collection="notes")) == [
        str(second),
        str(first),
    ]
    assert column(
        north,
        "SELECT key FROM pgcontext.rerank('docs', 'body', 'refunds', '[5:6]={1,2}'::int[], 'r')",
    ) == [2, 1]
    with refused("22023", "keys[2]"):
        rerank(north, [str(first), SENTINEL], collection="notes")


def test_session_settings_do_not_bend_keys(worker, owner, north):
    make_collection(owner, "events", "at timestamptz PRIMARY KEY, body text", "VALUES (now(), 'x')")
    north.execute("SET DateStyle = 'SQL, DMY'; SET TimeZone = 'Asia/Kolkata'")
    assert (
        one(
            north,
            "SELECT count(*) FROM pgcontext.rerank('events', 'body', 'x', ARRAY(SELECT at FROM events), 'r')",
        )
        == 1
    )


@pytest.mark.parametrize(
    ("arguments", "sqlstate"),
    [
        ({"reranker": "nope"}, "42704"),
        ({"top_n": 0}, "22023"),
        ({"min_score": float("nan")}, "22023"),
        ({"timeout_millis": 60001}, "22023"),
        ({"keys": [[1], [2]]}, "22023"),
        ({"keys": range(513)}, "54000"),
        ({"filter": {}, "keys": None}, "22023"),
    ],
)
def test_bad_arguments(puppet, north, arguments, sqlstate):
    with refused(sqlstate):
        rerank(north, **arguments | FALLBACK)


@pytest.mark.parametrize("filler", ["word ", "\x01"])
def test_text_is_cut_to_fit_the_envelope(worker, owner, north, filler):
    owner.execute(
        "INSERT INTO docs (id, body) SELECT generate_series(101, 300), repeat(%s, 40000)", [filler]
    )
    rows = rerank(north, [2, *range(101, 301)], timeout_millis=60000)
    assert len(rows) == 201
    assert [row.key for row in rows if not row.truncated] == [2]


def test_the_models_own_limits_hold(serve, tmp_path, admin, north):
    register(admin, serve(models.fixture(tmp_path, max_request_bytes=60, max_candidates=2)).address)
    assert [row.truncated for row in rerank(north, [1, 2])] == [False, True]
    with refused("54000", "at most 2"):
        rerank(north)
    with refused("54000", "max_request_bytes"):
        rerank(north, [1], query="refunds " * 10)


def test_rerank_texts(worker, north):
    documents = ["Parcels ship", None, "refunds take " + "é" * 40000, "  ", "Refunds"]
    rows = call_rows(north, "rerank_texts", query="refunds take", documents=documents, reranker="r")
    assert [(row.original_index, row.document) for row in rows] == [
        (n, documents[n - 1]) for n in (3, 5, 1, 2, 4)
    ]
    assert rows[-1].score == rows[-2].score == 0
    assert (
        len(call_rows(north, "rerank_texts", query="x", documents=documents, reranker="r", top_n=2))
        == 2
    )
    assert call_rows(north, "rerank_texts", query="x", documents=[], reranker="r") == []


def test_it_writes_nothing(worker, north):
    north.execute("BEGIN READ ONLY")
    assert order(rerank(north)) == [2, 3, 1]
    assert one(north, "SELECT pg_current_xact_id_if_assigned()") is None


@pytest.fixture
def warm(puppet, north):
    for _ in range(8):  # Past the point where PostgreSQL settles on generic plans.
        rerank(north)
    return north


@pytest.mark.parametrize(
    "change",
    [
        "DELETE FROM docs WHERE id = 3",
        "UPDATE docs SET body = 'edited' WHERE id = 3",
        "UPDATE docs SET tenant = 'south' WHERE id = 3",
    ],
)
def test_a_row_changed_while_scoring_is_left_out_before_top_n(warm, puppet, owner, change):
    puppet.meanwhile(lambda: owner.execute(change))
    assert [(row.key, row.rank, row.status) for row in rerank(warm, top_n=1)] == [
        (2, 1, "partial_reranked")
    ]


def test_a_fallback_is_rechecked_too(warm, puppet, owner):
    puppet.reply = lambda _: owner.execute("DELETE FROM docs WHERE id = 1") and b""
    rows = rerank(warm, **FALLBACK)
    assert [(row.key, row.status) for row in rows] == [
        (2, "degraded_reranker"),
        (3, "degraded_reranker"),
    ]


@pytest.mark.parametrize("holding_the_lock", [False, True])
@pytest.mark.parametrize(
    "revoke",
    ["SELECT ON docs FROM readers", "readers FROM {role}", "USAGE ON SCHEMA public FROM PUBLIC"],
)
def test_a_revoke_while_scoring_takes_effect(
    puppet, admin, connect, new_role, revoke, holding_the_lock
):
    role = new_role("IN ROLE readers")
    admin.execute(f"UPDATE docs SET tenant = '{role}'")
    caller = connect(role)
    for _ in range(8):
        rerank(caller)
    if holding_the_lock:
        caller.execute("BEGIN; SELECT FROM docs")
    puppet.meanwhile(lambda: admin.execute(f"REVOKE {revoke.format(role=role)}"))
    with refused("42501"):
        rerank(caller, **FALLBACK)


def test_a_membership_that_a_policy_names_is_rechecked(puppet, admin, connect, new_role):
    group = new_role()
    role = new_role(f"IN ROLE readers, {group}")
    admin.execute(f"CREATE POLICY for_group ON docs TO {group} USING (true)")
    caller = connect(role)
    for _ in range(8):
        assert rerank(caller)
    puppet.meanwhile(lambda: admin.execute(f"REVOKE {group} FROM {role}"))
    assert rerank(caller) == []


def test_alter_table_does_not_wait_for_the_worker(warm, puppet, owner):
    owner.execute("SET lock_timeout = '1ms'")
    puppet.meanwhile(lambda: owner.execute("ALTER TABLE docs ADD extra int"))
    assert order(rerank(warm)) == [3, 2, 1]


@pytest.mark.parametrize(
    "change",
    [
        "ALTER TABLE docs DROP body",
        "ALTER TABLE docs RENAME body TO old; ALTER TABLE docs ADD body text; UPDATE docs SET body = old",
        "DROP TABLE docs",
        "SELECT pgcontext.register_semantic_rerank_source('docs', 'body', 'body')",
    ],
)
def test_drift_while_scoring_fails(warm, puppet, owner, change):
    puppet.meanwhile(lambda: owner.execute(change))
    with refused("55000"):
        rerank(warm, **FALLBACK)


def test_revoke_execute_also_closes_the_inner_function(puppet, admin, north):
    admin.execute("REVOKE EXECUTE ON FUNCTION pgcontext.rerank FROM PUBLIC")
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        north.execute(
            "SELECT pgcontext._rerank('docs', 'body', 'q', '{1}', 'r', 1, 0, NULL, 'require_reranker', 99)"
        )


def test_it_warns_when_no_row_is_left_to_carry_the_status(host, puppet, owner, north):
    warnings = []
    north.add_notice_handler(lambda notice: warnings.append(notice.message_primary))
    puppet.meanwhile(lambda: owner.execute("UPDATE docs SET version = 2"))
    assert (
        column(north, "SELECT key FROM pgcontext.rerank('docs', 'body', 'q', ARRAY[1, 2], 'r')")
        == []
    )
    assert warnings == ["every row changed while it was scored"]
