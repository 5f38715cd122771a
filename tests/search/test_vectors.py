"""The vector branch, and the embedders behind it."""

import math
import random

import pytest

from support.indexes import found_and_reason
from support.puppet import failure, letters, vectors
from support.searches import answer, create, found, make_notes, outcome, search
from support.sql import SENTINEL, call, call_rows, column, one, refused

BODIES = ["aaaa", "bbbb", "cccc", "aabb"]
# North has 3,000 rows, all far from the question. The other 30,000 are near to it.
CROWDED = """
    SELECT setseed(0); ALTER TABLE notes ADD own vector(2);
    INSERT INTO notes (id, tenant, topic, own)
    SELECT n, side, side, ARRAY[CASE side WHEN 'north' THEN -1 ELSE 1 END, random()]
    FROM generate_series(1, 33000) n, concat(CASE WHEN n <= 3000 THEN 'north' ELSE 'south' END) side;
    CREATE INDEX ON notes USING hnsw (own vector_cosine_ops) WITH (m = 4, ef_construction = 8);
    ANALYZE notes"""


def cosine(first, second):
    product = sum(a * b for a, b in zip(first, second, strict=True))
    return product / math.hypot(*first) / math.hypot(*second)


@pytest.fixture(params=["real[]", "pgvector"])
def filled(request, owner, commands, embedder):
    if request.param == "pgvector":
        request.getfixturevalue("pgvector")
    make_notes(owner, BODIES)
    commands.init("notes", "--text", "body", "--dimensions", 4)
    create(owner, embedder="e")
    commands.run("embed", "notes")


def test_rows_are_ranked_by_cosine(host, filled, north):
    given = answer(north, "ab a")
    scores = {row["key"]: row["contributions"][0]["native_score"] for row in given["rows"]}
    expected = {
        str(key): cosine(letters(body), letters("ab a")) for key, body in enumerate(BODIES, 1)
    }
    assert scores == pytest.approx(expected, abs=1e-6)
    assert (list(scores), given["complete"]) == (["4", "1", "2", "3"], True)


def test_a_vector_makes_up_for_a_question_of_stop_words(host, filled, north):
    assert (found(north, "a")[0], outcome(search(north, "a"))) == (1, ("fused", None))


def test_an_edited_row_is_found_by_its_words_until_it_is_embedded(host, filled, owner, north):
    owner.execute("UPDATE notes SET body = 'refunds' WHERE id = 1")
    assert 1 not in found(north, "a")
    assert 1 in found(north, "refunds")
    assert outcome(search(north, "a")) == ("fused", "not_embedded")


def test_an_embedder_that_is_down_degrades_the_search_visibly(host, filled, embedder, north):
    embedder.embed = failure("unavailable")
    rows = search(north, "bbbb")
    assert ([row.key for row in rows], outcome(rows)) == (
        ["2"],
        ("degraded_embedder", "unavailable"),
    )
    assert answer(north, "bbbb")["incomplete_reason"] == "branch_failed"
    with refused("55000", "embedder"):
        search(north, "bbbb", failure_policy="require_reranker")
    with refused("55000", "nothing was found"):
        search(north, SENTINEL)


@pytest.mark.parametrize("kind", ["real[]", "float8[]", "vector(4)", "vector", "halfvec(4)"])
def test_a_users_own_column_and_the_callers_vector(request, host, owner, north, kind):
    if "[" not in kind:
        request.getfixturevalue("pgvector")
    make_notes(owner, BODIES)
    owner.execute(f"ALTER TABLE notes ADD own {kind}")
    for key, body in enumerate(BODIES, 1):
        owner.execute("UPDATE notes SET own = %s::real[] WHERE id = %s", [letters(body), key])
    create(owner, vector_column="own")
    assert found(north, "x", vector=[0.0, 0.0, 1.0, 1e-300])[0] == 3
    assert (found(north, "bbbb"), outcome(search(north, "bbbb"))) == (
        [2],
        ("fused", "branch_skipped"),
    )
    for vector in ([0.0] * 4, [math.nan] * 4):
        with refused("22023"):
            search(north, "x", vector=vector)
    with refused("22023" if "(" in kind else "55000"):
        search(north, "x", vector=[1.0, 2.0])


def test_another_model_for_a_column_that_the_user_filled(owner, admin, north, embedder):
    make_notes(owner, ["aaaa"])
    owner.execute("ALTER TABLE notes ADD own real[] DEFAULT '{4, 0, 0, 1}'")
    create(owner, vector_column="own", embedder="e")
    assert found(north, "a") == [1]
    embedder.embedder["model"] = "other"
    call(admin, "register_embedder", embedder="other", address=embedder.address)
    for name in ("other", None, "other"):
        create(owner, vector_column="own", embedder=name)
    with refused("55000", "another model"):
        search(north, "a")


def test_an_index_is_used_only_where_nothing_thins_its_rows(host, pgvector, owner, north):
    make_notes(owner, [])
    owner.execute(CROWDED)
    create(owner, vector_column="own", filter_columns=["topic"])
    exact = column(north, "SELECT id FROM notes ORDER BY (own <=> '[1, 0]') + 0, id LIMIT 20")
    asked = {"question": "x", "vector": [1.0, 0.0], "top_n": 20}
    assert found(north, **asked) == exact
    assert found(owner, **asked, filter={"must": [{"key": "topic", "match": "north"}]}) == exact
    rows = search(owner, **asked)
    assert (len(rows), outcome(rows)) == (20, ("fused", "approximate"))
    create(owner, vector_column="own", approximate=True)
    # So rough an index may find none of north's rows, and must say so even then.
    given = answer(north, "x", args={"q": "x", "vector": [-1, 0]})
    assert given["incomplete_reason"] == "approximate"
    assert one(north, "SHOW hnsw.ef_search") == "40"


def test_embed_in_sql(embedder, north):
    assert call(north, "embed", embedder="e", text="Abba") == [2, 2, 0, 1]
    assert call(north, "embed", embedder="e", text=" \n") is None
    with refused("22023", "purpose"):
        call(north, "embed", embedder="e", text="a", purpose="passage")
    with refused("42704"):
        call(north, "embed", embedder="r", text="a")


@pytest.mark.parametrize(
    "spoil",
    [
        {"request_id": 1},
        {"model": SENTINEL},
        {"vectors": []},
        {"vectors": [SENTINEL + "!"]},
        {"vectors": [None]},
        {"vectors": ["AAAAAA=="]},  # Zero.
        {"vectors": ["AADAfw=="]},  # Not a number.
        {SENTINEL: 1},
    ],
    ids=str,
)
def test_a_wrong_answer_is_no_vector(embedder, north, spoil):
    embedder.embed = lambda request: vectors(request) | spoil
    with refused("22023", "malformed"):
        call(north, "embed", embedder="e", text=SENTINEL)


def test_an_embedder_is_switched_and_kept_to_its_roles(filled, embedder, admin, north):
    assert call_rows(north, "check_embedder", embedder="e") == [(embedder.address, False, None)]
    call(admin, "set_embedder_enabled", embedder="e", enabled=False)
    sent = len(embedder.embedded)
    assert outcome(search(north, "aaaa"))[0] == "degraded_embedder"
    options = {"allowed_roles": ["south"], "enabled": True}
    call(admin, "register_embedder", embedder="e", address=embedder.address, **options)
    with refused("42501"):
        search(north, "aaaa")
    assert len(embedder.embedded) == sent
    assert [call(admin, "drop_embedder", embedder="e") for _ in range(2)] == [True, False]
    assert not one(north, "SELECT usable FROM pgcontext.retrievers")


@pytest.mark.parametrize("group_by", [None, "topic"])
def test_pages_agree_through_an_approximate_index(host, pgvector, owner, group_by):
    make_notes(owner, [])
    owner.execute(
        """SELECT setseed(0); ALTER TABLE notes ADD own vector(16);
        INSERT INTO notes (id, topic, own)
        SELECT n, n / 2, ARRAY(SELECT random() - 0.5 FROM generate_series(n, n + 15)) FROM generate_series(1, 10500) n;
        CREATE INDEX ON notes USING hnsw (own vector_cosine_ops) WITH (m = 4, ef_construction = 8); ANALYZE notes"""
    )
    create(owner, vector_column="own", group_by=group_by)
    asked = {"question": "x", "vector": [1.0] * 16}
    rows = [row for skip in range(0, 300, 10) for row in search(owner, **asked, skip=skip)]
    assert (len({row.key for row in rows}), outcome(rows)) == (300, ("fused", "approximate"))
    assert rows == [
        row for skip in (0, 100, 200) for row in search(owner, **asked, top_n=100, skip=skip)
    ]


def test_with_no_embedder_and_no_vector_it_is_a_plain_keyword_search(
    host, owner, north, commands, embedder
):
    make_notes(owner, ["fox", "fox owl", "elk"])
    create(owner, reranker="r")
    plain = search(north, "fox")
    commands.init("notes", "--text", "body", "--dimensions", 4)
    create(owner, search="filled", embedder="e")
    commands.run("embed", "filled")
    create(owner, reranker="r")
    assert (search(north, "fox"), outcome(plain)) == (plain, ("reranked", None))
    assert 3 in found(north, "fox", vector=[0.0, 0.0, 0.0, 1.0])


def test_vectors_of_different_models_are_never_compared(
    host, filled, embedder, admin, north, commands
):
    embedder.embedder["model_revision"] = 8
    call(admin, "register_embedder", embedder="e", address=embedder.address)
    assert found_and_reason(north, "a") == ([], "not_embedded")
    assert "4 chunks wait" in commands.run("doctor", exit_code=1)
    assert "Embedded 4 chunks" in commands.run("embed", "notes")
    assert found(north, "a")[0] == 1


def test_vectors_of_another_text_are_not_searched(filled, owner):
    with refused("42703", "no index of this text"):
        create(owner, text_columns=["title"], embedder="e")


@pytest.mark.parametrize("options", [{}, {"vector_column": "own"}], ids=["index", "column"])
def test_the_grant_is_named_if_pgvector_is_out_of_reach(
    host, pgvector, admin, owner, north, commands, embedder, options
):
    admin.execute(
        """CREATE SCHEMA extensions; ALTER EXTENSION vector SET SCHEMA extensions;
        GRANT USAGE ON SCHEMA extensions TO owner"""
    )
    make_notes(owner, ["aaaa"])
    owner.execute("ALTER TABLE notes ADD own extensions.vector DEFAULT '[4, 0, 0, 1]'")
    commands.init("notes", "--text", "body", "--dimensions", 4)
    create(owner, embedder="e", **options)
    commands.run("embed", "notes")
    with refused("42501", "extensions") as caught:
        search(north, "a")
    assert "GRANT USAGE ON SCHEMA extensions" in caught.value.diag.message_hint
    admin.execute("GRANT USAGE ON SCHEMA extensions TO north")
    assert found_and_reason(north, "a") == ([1], None)


@pytest.mark.slow
@pytest.mark.parametrize("later", [False, True], ids=["at first", "added later"])
def test_a_large_index_with_no_policy_is_searched_by_hnsw(
    host, pgvector, owner, north, commands, embedder, later
):
    def scattered(text):
        chance = random.Random(text)
        return [chance.gauss() for _ in range(4)]

    embedder.embed = lambda request: vectors(request, scattered)
    make_notes(owner, [f"n{key}" for key in range(1, 10_501)])
    owner.execute(
        "ALTER TABLE notes DISABLE ROW LEVEL SECURITY; UPDATE notes SET topic = mod(id, 2)"
    )
    commands.init("notes", "--text", "body", *([] if later else ["--dimensions", 4]))
    create(owner, embedder="e", filter_columns=["topic"])
    commands.run("embed", "notes")
    assert ("CONCURRENTLY" in commands.init("notes", "--dimensions", 4)) == later
    exact = sorted(range(1, 10_501), key=lambda key: -cosine(scattered(f"n{key}"), scattered("x")))
    scans = "SELECT pg_stat_get_xact_numscans('pgcontext_notes_hnsw_4'::regclass)"
    with north.transaction():
        rows = [row for skip in (0, 100, 200) for row in search(north, "x", top_n=100, skip=skip)]
        assert (outcome(rows), one(north, scans) > 0) == (("fused", "approximate"), True)
    assert len({row.key for row in rows}) == 300
    assert len({int(row.key) for row in rows[:20]} & set(exact[:20])) >= 18
    odd = {"must": [{"key": "topic", "match": "1"}]}
    assert outcome(search(north, "x", filter=odd)) == ("fused", None)
    # A policy binds at once, and not even the view of the nearest rows shows anything then.
    owner.execute(
        "UPDATE notes SET tenant = 'south' WHERE id > 9; ALTER TABLE notes ENABLE ROW LEVEL SECURITY"
    )
    assert found_and_reason(north, "x") == ([key for key in exact if key <= 9], None)
    north.execute(
        "SET pgcontext.model = 'letters@7'; SET pgcontext.question = '{1,1,1,1}'; SET pgcontext.n_chunks = 99999"
    )
    assert column(north, "TABLE pgcontext_notes_nearest_rows") == []
