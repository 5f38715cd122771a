import json
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from support.sql import SENTINEL, Raw, call, finalize, keys, one, prepare, refused, respond

FALLBACK = "allow_fused_fallback"
POLICIES = pytest.mark.parametrize("policy", ["require_reranker", FALLBACK])
REASONS = ["unavailable", "timeout", "crash", "partial_output", "expired"]


def summary(result):
    return result["status"], result["completion"], result["degraded_reason"], keys(result)


def age_requests(admin, interval):
    admin.execute("UPDATE pgcontext._requests SET expires_at = now() - %s::interval", [interval])


def test_order_is_by_score_then_occurrence(north):
    envelope = prepare(north)
    result = finalize(north, envelope, response=respond(envelope, {3: -2, 2: 0.9, 1: -2}))
    assert [row["score"] for row in result["results"]] == [0.9, -2, -2]
    assert result | {"results": keys(result)} == {
        "request_id": envelope["request_id"],
        "status": "reranked",
        "completion": "complete",
        "degraded_reason": None,
        "model": "fixture",
        "model_revision": 7,
        "source_registration_revision": 1,
        "results": ["2", "1", "3"],
    }


@pytest.mark.parametrize("reason", REASONS)
def test_failure_reasons(north, reason):
    with refused("55000", reason):
        finalize(north, prepare(north), failure_reason=reason)
    ranked = [
        {"point_id": 1, "fused_rank": 2},
        {"point_id": 2, "fused_rank": 1, "fused_score": 0.001},
    ]
    result = finalize(north, prepare(north, ranked, failure_policy=FALLBACK), failure_reason=reason)
    assert summary(result) == ("degraded_reranker", "complete", reason, ["2", "1"])
    assert [row["score"] for row in result["results"]] == [0.001, 1 / 62]


def test_response_after_expiry(north):
    with north.transaction():  # Expiry follows the clock, not the transaction's start.
        lenient = prepare(north, ttl_millis=1, failure_policy=FALLBACK)
        strict = prepare(north, ttl_millis=1)
        time.sleep(0.01)
        assert summary(finalize(north, lenient)) == (
            "degraded_reranker",
            "complete",
            "expired",
            ["1", "2", "3"],
        )
    with refused("22023", "expired"):
        finalize(north, strict)


def test_missing_scores(north):
    def answer(**options):
        envelope = prepare(north, **options)
        return summary(finalize(north, envelope, response=respond(envelope, {3: 1})))

    with refused("22023", "scores"):
        answer()
    assert answer(failure_policy=FALLBACK) == (
        "degraded_reranker",
        "complete",
        "partial_output",
        ["1", "2", "3"],
    )
    for policy in ("require_reranker", FALLBACK):
        assert answer(allow_partial=True, failure_policy=policy) == (
            "partial_reranked",
            "partial",
            None,
            ["3"],
        )


@POLICIES
@pytest.mark.parametrize(
    "change",
    [
        "DELETE FROM docs WHERE id = 2",
        "UPDATE docs SET tenant = 'south' WHERE id = 2",
        "UPDATE docs SET lang = 'fr' WHERE id = 2",
        "CREATE POLICY stricter ON docs AS RESTRICTIVE USING (id <> 2)",
    ],
    ids=["deleted", "hidden", "filtered", "policy"],
)
def test_withdrawn_row(owner, north, policy, change):
    options = {"failure_policy": policy, "filter": {"must_not": [{"key": "lang", "match": "fr"}]}}
    whole = prepare(north, **options)
    partial, failing = (prepare(north, allow_partial=True, **options) for _ in range(2))
    owner.execute(change)
    with refused("42501", "candidates[1]"):
        finalize(north, whole)
    assert summary(finalize(north, partial)) == ("partial_reranked", "partial", None, ["3", "1"])
    if policy == FALLBACK:
        with refused("42501"):
            finalize(north, whole, failure_reason="crash")
        result = finalize(north, failing, failure_reason="crash")
        assert summary(result) == ("degraded_reranker", "partial", "crash", ["1", "3"])


CHANGES = {
    "text": ("UPDATE docs SET body = 'new' WHERE id = 2", "55000"),
    "version": ("UPDATE docs SET version = 2 WHERE id = 2", "55000"),
    "metadata": ("UPDATE docs SET lang = 'fr' WHERE id = 2", "55000"),
    "source": (
        "SELECT pgcontext.register_semantic_rerank_source('docs', 'body', 'body', 'version', 999)",
        "55000",
    ),
    "source_dropped": ("SELECT pgcontext.drop_semantic_rerank_source('docs', 'body')", "55000"),
    "filter_key": (
        "SELECT pgcontext.drop_filter('docs', 'lang'), pgcontext.register_filter_column('docs', 'lang', 'lang')",
        "55000",
    ),
    "collection_dropped": ("SELECT pgcontext.drop_collection('docs')", "55000"),
    "drift": ("ALTER TABLE docs RENAME body TO content", "55000"),
    "privilege": ("REVOKE SELECT ON docs FROM readers", "42501"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_change_fails_responses_fallbacks_and_replays(owner, north, change):
    candidates = [1, {"point_id": 2, "metadata": [{"key": "lang", "value": "en"}]}]
    fresh, replayed = (
        prepare(north, candidates, failure_policy=FALLBACK, allow_partial=True) for _ in range(2)
    )
    strict = prepare(north, candidates)
    finalize(north, replayed)
    statement, sqlstate = CHANGES[change]
    owner.execute(statement)
    for envelope, answer in (
        (strict, {}),
        (fresh, {}),
        (fresh, {"failure_reason": "timeout"}),
        (replayed, {}),
    ):
        with refused(sqlstate):
            finalize(north, envelope, **answer)


def test_unrelated_changes_do_not_matter(owner, north):
    envelope = prepare(north)
    owner.execute(
        """UPDATE docs SET title = 'new', lang = 'fr'; ALTER TABLE docs ADD extra int, DROP attrs;
        SELECT pgcontext.register_filter_column('docs', 'lang', 'title');
        SELECT pgcontext.register_semantic_rerank_source('docs', 'body', 'body', 'version');
        SELECT pgcontext.create_collection('docs', 'docs'), pgcontext.refresh_collection('docs')"""
    )
    assert finalize(north, envelope)["status"] == "reranked"


@POLICIES
def test_malformed_answers_leave_the_request_open(north, policy, subtests):
    envelope = prepare(north, failure_policy=policy)
    good = respond(envelope)
    first, *others = good["scores"]
    responses = [
        [],
        Raw("null"),
        good | {"version": 2},
        good | {"request_id": envelope["request_id"] + 1},
        good | {"model": SENTINEL},
        good | {"model_revision": 8},
        good | {SENTINEL: 1},
        good | {"scores": None},
        good | {"scores": [first, first, *others]},
        *(
            good | {"scores": [first | bad, *others]}
            for bad in (
                {"occurrence_id": 9},
                {"occurrence_id": True},
                {"x": 1},
                {"score": None},
                {"score": "NaN"},
                {"score": True},
            )
        ),
        Raw(json.dumps(good).replace("0.002", "1e400")),
    ]
    answers = [{"response": each} for each in responses] + [
        {"failure_reason": SENTINEL},
        {"response": None},
        {"response": good, "failure_reason": "crash"},
    ]
    for index, answer in enumerate(answers):
        with subtests.test(index=index), refused("22023"):
            finalize(north, envelope, **answer)
    with refused("54000"):
        finalize(north, envelope, response=good | {"scores": [first] * 700})
    with refused("57014"):
        finalize(north, envelope, failure_reason="cancelled")
    assert finalize(north, envelope)["status"] == "reranked"


def test_replay(north, admin):
    envelope = prepare(north, failure_policy=FALLBACK)
    result = finalize(north, envelope)
    age_requests(admin, "4 minutes")
    assert finalize(north, envelope) == result
    for different in (
        {"response": respond(envelope, {1: 1, 2: 1, 3: 1})},
        {"failure_reason": "crash"},
    ):
        with refused("22023", "different"):
            finalize(north, envelope, **different)
    assert call(north, "cleanup_semantic_rerank_requests") == 1
    with refused("42704"):
        finalize(north, envelope)


def test_a_finalized_request_is_gone_once_it_is_due_for_sweeping(north, admin):
    envelope = prepare(north)
    finalize(north, envelope)
    age_requests(admin, "1 day")
    with refused("42704"):
        finalize(north, envelope)


def test_exactly_one_of_concurrent_answers_wins(connect):
    sessions = [connect("north") for _ in range(4)]

    def attempt(place, envelope):
        try:
            return finalize(sessions[place], envelope, response=respond(envelope, {1: place}))[
                "status"
            ]
        except psycopg.Error as error:
            return error.sqlstate

    with ThreadPoolExecutor(4) as pool:
        for _ in range(20):
            envelope = prepare(sessions[0], [1])
            assert sorted(pool.map(attempt, range(4), [envelope] * 4)) == ["22023"] * 3 + [
                "reranked"
            ]


def test_worker_lines_are_routed(north):
    envelope = prepare(north)
    assert call(north, "finalize_worker_line", line=respond(envelope))["status"] == "reranked"
    request_id = prepare(north, failure_policy=FALLBACK)["request_id"]
    failure = {
        "version": 1,
        "request_id": request_id,
        "error": "circuit_open",
        "failure_reason": "unavailable",
    }
    for bad in (
        None,
        [],
        {},
        failure | {"version": 3},
        failure | {"error": "crash"},
        failure | {"x": 1},
    ):
        with refused("22023"):
            call(north, "finalize_worker_line", line=bad)
    assert call(north, "finalize_worker_line", line=failure)["degraded_reason"] == "unavailable"


def test_stricter_isolation_rechecks_its_snapshot(owner, north):
    north.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
    envelope = prepare(north)
    owner.execute("DELETE FROM docs")
    assert keys(finalize(north, envelope)) == ["3", "2", "1"]


def test_cleanup_takes_only_the_callers_finished_requests(connect, north, admin):
    south = connect("south")
    open_request = prepare(north)
    for _ in range(3):
        finalize(north, prepare(north))
    prepare(north, ttl_millis=1)
    finalize(south, prepare(south, [4]))
    assert call(north, "cleanup_semantic_rerank_requests", max_requests=3) == 3
    assert call(north, "cleanup_semantic_rerank_requests") == 1
    assert call(admin, "cleanup_semantic_rerank_requests") == 1
    assert finalize(north, open_request)["status"] == "reranked"
    for bad in (0, 10001, None):
        with refused("22023"):
            call(north, "cleanup_semantic_rerank_requests", max_requests=bad)


def test_prepare_sweeps_old_requests_and_nothing_waits(connect, north, admin):
    old = prepare(north, failure_policy=FALLBACK)
    age_requests(admin, "4 minutes")
    prepare(north)
    assert one(admin, "SELECT count(*) FROM pgcontext._requests") == 2
    age_requests(admin, "6 minutes")
    strict, south = connect("north"), connect("south")
    strict.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    north.execute("SET lock_timeout = '1ms'")
    with south.transaction():
        prepare(south, [4])
        prepare(north)
        assert call(north, "cleanup_semantic_rerank_requests") == 0
        with refused("42704"):
            finalize(north, old)
    prepare(strict)
    for table in ("_requests", "_request_parts"):
        assert one(admin, f"SELECT count(*) FROM pgcontext.{table}") == 2
