"""An answer says when rows that match may be missing. No rows and `complete` mean no match."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from support.retrievers import DEFINITION, KEYWORD, branch, define, found, retrieve
from support.sql import one, refused
from support.worker import wait_until

pytestmark = pytest.mark.usefixtures("host")
GERMAN = {"must": [{"key": "lang", "match": "de"}]}
WITH_VECTOR = [*DEFINITION["params"], {"name": "v", "type": "VECTOR"}]
REPLACE_EVERY_ROW = """
    WITH gone AS (DELETE FROM docs RETURNING *)
    INSERT INTO docs (id, tenant, body) SELECT id + 100, tenant, body FROM gone"""


def summary(answer):
    assert answer["complete"] == (answer["incomplete_reason"] is None)
    return found(answer), answer["incomplete_reason"]


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT id FROM docs ORDER BY id DESC LIMIT 50", ([], "filtered_after_limit")),
        ("SELECT id FROM docs WHERE ${filter} ORDER BY id DESC LIMIT 50", (["3"], None)),
        (
            "SELECT D.id FROM docs D JOIN docs e USING (id) WHERE ${filter:D} LIMIT 50",
            (["3"], None),
        ),
    ],
)
def test_a_filter_acts_before_the_limit_or_the_answer_says_so(admin, owner, north, sql, expected):
    owner.execute("INSERT INTO docs (id, body) SELECT generate_series(101, 160), 'refunds'")
    define(admin, rerank=None, branches=[branch(sql)])
    assert summary(retrieve(north, filter=GERMAN)) == expected
    assert summary(retrieve(north))[1] is None


def test_every_kind_of_condition_works_within_a_branch(admin, north):
    define(
        admin, rerank=None, branches=[branch("SELECT id FROM docs WHERE ${filter} AND ${k} > 0")]
    )
    conditions = {
        "should": [{"key": "tier", "match": "gold"}, {"key": "tier", "is_empty": True}],
        "must_not": [{"key": "lang", "range": {"lt": "e"}}],
    }
    assert summary(retrieve(north, filter=conditions)) == (["1"], None)


def test_a_parameter_named_filter_keeps_its_meaning(admin, north):
    params = [{"name": "filter", "type": "INT"}]
    define(
        admin, rerank=None, query_param=None, params=params, branches=[branch("SELECT ${filter}")]
    )
    assert found(retrieve(north, {"filter": 2})) == ["2"]


def test_hidden_rows_do_not_show_in_it(admin, north):
    define(admin, rerank=None, branches=[branch("VALUES (4), (3), (999)")])
    assert summary(retrieve(north, filter=GERMAN)) == (["3"], None)


def test_nothing_matched(worker, admin, north):
    define(admin)
    assert summary(retrieve(north, {"q": "zebra"})) == ([], None)


@pytest.mark.parametrize("question", ["The Who", "?!", ""])
def test_a_question_with_no_searchable_word(admin, north, question):
    by_vector = branch("SELECT 1 WHERE ${v} IS NOT NULL", optional=True)
    define(admin, rerank=None, params=WITH_VECTOR, branches=[KEYWORD, by_vector])
    assert summary(retrieve(north, {"q": question})) == ([], "no_searchable_word")
    assert summary(retrieve(north, {"q": question, "v": [1]})) == (["1"], None)


@pytest.mark.parametrize(
    "call", ["plainto_tsquery(", "to_tsquery(${c}::regconfig, ", "to_tsquery(c, "]
)
def test_however_the_language_is_named(admin, north, call):
    sql = f"SELECT id FROM docs, CAST('english' AS regconfig) c WHERE to_tsvector(body) @@ {call}${{q}})"
    params = [*DEFINITION["params"], {"name": "c", "type": "STRING", "default": "english"}]
    define(admin, rerank=None, params=params, branches=[branch(sql)])
    assert summary(retrieve(north, {"q": "the"})) == ([], "no_searchable_word")
    assert summary(retrieve(north, {"q": "zebra"})) == ([], None)


def test_a_branch_that_failed_or_was_skipped(admin, north):
    for sql, reason in (
        ("SELECT ${q}::int", "branch_failed"),
        ("SELECT 1 WHERE ${v} IS NULL", "branch_skipped"),
    ):
        define(
            admin, rerank=None, params=WITH_VECTOR, branches=[KEYWORD, branch(sql, optional=True)]
        )
        assert summary(retrieve(north)) == (["3", "2"], reason)


def test_a_required_branch_gives_nothing_without_its_vector(admin, north):
    nearest = branch("SELECT id FROM docs ORDER BY (${v}::real[])[1] - id")
    define(admin, rerank=None, params=WITH_VECTOR, branches=[nearest])
    assert summary(retrieve(north)) == ([], "branch_skipped")
    define(admin, rerank=None, params=WITH_VECTOR, branches=[KEYWORD, nearest])
    assert summary(retrieve(north)) == (["3", "2"], "branch_skipped")


def test_rows_that_change_while_they_are_scored(puppet, admin, owner, north):
    define(admin)
    puppet.meanwhile(lambda: owner.execute("UPDATE docs SET body = 'More refunds' WHERE id = 2"))
    assert summary(retrieve(north)) == (["3"], "rows_changed")
    puppet.meanwhile(lambda: owner.execute(REPLACE_EVERY_ROW))
    with refused("40001"):
        retrieve(north)


def test_rows_that_are_replaced_while_a_branch_runs(admin, owner, north):
    waits = "SELECT id FROM docs, pg_advisory_xact_lock_shared(1) ORDER BY id"
    define(admin, rerank=None, branches=[branch(waits)])
    with ThreadPoolExecutor(1) as pool:
        with owner.transaction():
            owner.execute("SELECT pg_advisory_xact_lock(1)")
            answer = pool.submit(retrieve, north)
            wait_until(lambda: one(admin, "SELECT count(*) FROM pg_locks WHERE NOT granted"))
            owner.execute(REPLACE_EVERY_ROW)
        assert summary(answer.result()) == (["101", "102", "103"], None)


def test_a_row_whose_text_was_cut_says_so(worker, admin, owner, north):
    owner.execute("UPDATE docs SET body = repeat('iVBORw0K ', 5000) || body WHERE id = 2")
    define(admin)
    assert {row["key"]: row["truncated"] for row in retrieve(north)["rows"]} == {
        "2": True,
        "3": False,
    }
    assert not any(row["truncated"] for row in retrieve(north, rerank=False)["rows"])


def test_an_approximate_index_is_reported(pgvector, admin, owner, north):
    owner.execute(
        """ALTER TABLE docs ADD embedding vector(2);
        INSERT INTO docs (id, embedding) SELECT n, ARRAY[n, 1] FROM generate_series(101, 2000) n;
        CREATE FUNCTION nearest(wanted vector) RETURNS SETOF bigint LANGUAGE plpgsql
            AS 'BEGIN RETURN QUERY SELECT id FROM docs ORDER BY embedding <-> wanted LIMIT 100; END'"""
    )

    def search(sql):
        define(admin, rerank=None, params=WITH_VECTOR, branches=[branch(sql)])
        keys, reason = summary(retrieve(north, {"q": "", "v": [500, 1]}, max_rows=100))
        return len(keys), reason

    direct = "SELECT id FROM docs ORDER BY embedding <-> ${v} LIMIT 100"
    assert search(direct) == (100, None)
    owner.execute("CREATE INDEX ON docs USING hnsw (embedding vector_l2_ops); ANALYZE docs")
    north.execute("SET enable_sort = off")
    assert search(direct) == search("SELECT nearest(${v})") == (40, "approximate")
    assert search("SELECT id FROM docs ORDER BY (embedding <-> ${v}) + 0 LIMIT 100") == (100, None)
