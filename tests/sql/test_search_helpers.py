import uuid

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.sql import Raw, call, finalize, keys, one, prepare, refused


def test_fuse_gives_candidates_for_prepare(north):
    rankings = {"dense": [3, None, "3", 1], "keyword": [1, 2], "none": None, "empty": []}
    fused = call(north, "fuse", rankings=rankings, weights={"keyword": 2}, k=10)
    assert [(each["source_key"], each["fused_rank"]) for each in fused] == [
        ("1", 1),
        ("2", 2),
        ("3", 3),
    ]
    assert [each["fused_score"] for each in fused] == pytest.approx(
        [1 / 12 + 2 / 11, 2 / 12, 1 / 11]
    )
    assert fused[1]["contributions"] == [
        {"profile": "keyword", "rank": 2, "native_score": None, "weight": 2, "contribution": 2 / 12}
    ]
    assert keys(finalize(north, prepare(north, fused))) == ["3", "2", "1"]
    assert call(north, "fuse", rankings=None) == call(north, "fuse", rankings={}) == []


@pytest.mark.parametrize(
    "arguments",
    [
        {"rankings": [1]},
        {"rankings": {"a": 1}},
        {"rankings": {"a": [[1]]}},
        {"weights": {"b": 1}},
        {"weights": {"a": -1}},
        {"k": -1},
    ],
)
def test_bad_fusion(north, arguments):
    with refused("22023"):
        call(north, "fuse", **{"rankings": {"a": [1]}} | arguments)


RANKING = st.none() | st.lists(st.none() | st.integers(1, 12), max_size=8)


@given(first=RANKING, second=RANKING, weight=st.sampled_from([0, 1, 2.5]))
def test_fuse_keys_has_the_order_of_fuse(north, first, second, weight):
    fused = call(north, "fuse", rankings={"longer name": first, "z": second}, weights={"z": weight})
    found = one(
        north,
        "SELECT pgcontext.fuse_keys(%s::int[], %s::bigint[], second_weight => %s)",
        first,
        second,
        weight,
    )
    assert found == [int(each["source_key"]) for each in fused]


def test_fuse_keys_from_any_driver_binding(north):
    a, b = uuid.uuid4(), uuid.uuid4()
    for first, second, expected in (
        ([a, b], [b], [b, a]),
        (["x", "y"], ["y"], ["y", "x"]),
        (None, [2, 1], [2, 1]),
        ([], None, []),
    ):
        assert call(north, "fuse_keys", first=first, second=second) == expected
    assert one(north, "SELECT pgcontext.fuse_keys('[3:4]={7,8}'::int[], '[0:0]={8}'::int[])") == [
        8,
        7,
    ]


def matches(connection, config, row, question):
    return one(
        connection,
        "SELECT to_tsvector(%s::regconfig, %s) @@ pgcontext.any_words(%s, %s)",
        config,
        row,
        config,
        question,
    )


def test_any_words_finds_a_natural_question(north):
    assert matches(
        north,
        "english",
        "Refunds are paid within five days",
        "how quickly will my refund normally arrive?",
    )
    assert matches(north, "french", "une entreprise familiale", "entreprise")
    assert not matches(north, "english", "the of and", "the of and")


@pytest.mark.parametrize(
    "question",
    [
        "who's on call?",
        "R&D (draft) | v2!",
        "a" + "-" * 60 + "call",
        "example.com/it's\\a:*",
        " ".join(f"w{n}" for n in range(10000)),
    ],
    ids=range(5),
)
def test_any_words_takes_any_punctuation(north, question):
    assert matches(north, "english", question, question)


def test_keys_that_their_type_finds_equal_are_one(admin):
    admin.execute("CREATE EXTENSION citext")
    for first, second, expected in (
        ("'{2, 1.0}'::numeric[]", "'{1.00}'", "{1.0,2}"),
        ("'{x, Ab}'::citext[]", "'{ab}'", "{Ab,x}"),
        ("'{x, Ab}'::text[]", "'{ab}'", "{x,ab,Ab}"),
    ):
        assert one(admin, f"SELECT pgcontext.fuse_keys({first}, {second})::text") == expected
    fused = call(admin, "fuse", rankings=Raw('{"a": [2, 1.0], "b": [1.00, 1]}'))
    assert [each["source_key"] for each in fused] == ["1.0", "2"]
    (fused,) = call(admin, "fuse", rankings=Raw('{"a": [[1.0, 1]], "b": [[1.00, 1]]}'))
    assert fused["source_key"] == '["1.0", "1"]'
    with refused("22023", "dimension"):
        admin.execute("SELECT pgcontext.fuse_keys('{{1}}'::int[], '{1}')")
