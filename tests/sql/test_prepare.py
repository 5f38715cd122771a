import hashlib
import json
import time

import jsonschema
import pytest

from pgcontext_worker.manifest import schema
from support.sql import (
    QUERY,
    SENTINEL,
    Raw,
    call,
    finalize,
    keys,
    make_collection,
    one,
    prepare,
    refused,
    texts,
)

CONTRIBUTION = {
    "profile": "keyword",
    "rank": 3,
    "native_score": 0.4,
    "weight": 1.0,
    "contribution": 0.0159,
}


def test_envelope_holds_the_rows_with_defaults(north):
    envelope = prepare(north, [2, "1"], ttl_millis=5000)
    jsonschema.validate(envelope, schema("rerank_envelope_v3"))
    assert 0 < envelope["request_id"] < 2**53
    assert envelope["query"] == QUERY
    assert envelope["expires_at_micros"] == pytest.approx((time.time() + 5) * 1e6, abs=4e6)
    assert envelope["candidates"][0] == {
        "occurrence_id": 1,
        "point_id": 2,
        "source_version": 1,
        "content_digest": list(hashlib.sha256(b"Refunds take five days").digest()),
        "text": "Refunds take five days",
        "fused_rank": 1,
        "fused_score": 1 / 61,
        "contributions": [],
        "metadata": [],
    }


def test_full_candidate_travels_to_the_result(north):
    given = {
        "occurrence_id": 9,
        "point_id": 2,
        "fused_rank": 4,
        "fused_score": 0.25,
        "contributions": [CONTRIBUTION],
        "metadata": [{"key": "lang", "value": "en"}, {"key": "tier", "value": "basic"}],
    }
    envelope = prepare(north, [given])
    assert envelope["candidates"][0].items() >= given.items()
    assert finalize(north, envelope)["results"] == [
        given | {"source_key": "2", "score": 0, "source_version": 1}
    ]


@pytest.mark.parametrize("nothing", [None, [], Raw("null")])
def test_no_candidates_is_null(north, admin, nothing):
    assert prepare(north, nothing) is None
    assert one(admin, "SELECT count(*) FROM pgcontext._requests") == 0


def test_hidden_and_missing_rows_look_the_same(north):
    messages = []
    for key in (4, 999):
        with refused("42501", "candidates[1]") as caught:
            prepare(north, [1, key])
        messages.append(str(caught.value))
    assert messages[0] == messages[1]


def pair(key, value):
    return {"key": key, "value": value}


BAD_CANDIDATES = [
    ({"point_id": 1}, "22023", "candidates must be an array"),
    ([None], "22023", "candidates[0]"),
    ([True], "22023", "candidates[0]"),
    ([1, [2]], "22023", "candidates[1]"),
    ([1, SENTINEL], "22023", "candidates[1]"),
    ([1.5], "22023", "candidates[0]"),
    ([2**63], "22023", "candidates[0]"),
    ([1, "01"], "22023", "candidates[1] repeats a row"),
    ([{}], "22023", "point_id"),
    ([{"point_id": 1, "source_key": "1"}], "22023", "point_id"),
    ([{"point_id": "1"}], "22023", "point_id"),
    ([{"point_id": 1, SENTINEL: 1}], "22023", "unknown field"),
    ([{"point_id": 1, "occurrence_id": 2}, 2], "22023", "candidates[1] repeats an occurrence"),
    ([{"point_id": 1, "occurrence_id": 0}], "22023", "occurrence_id"),
    ([{"point_id": 1, "fused_rank": 1.5}], "22023", "fused_rank"),
    (Raw('[{"point_id": 1, "fused_score": 1e400}]'), "22023", "fused_score"),
    (Raw('[{"point_id": 1, "fused_score": 1e-400}]'), "22023", "fused_score"),
    (Raw("[" + ",".join(["1e131071"] * 1000) + "]"), "22023", "candidates"),
    (Raw("[" + ",".join(["0e-16000"] * 1000) + "]"), "22023", "candidates"),
    (Raw("[" + ",".join(["1e999"] * 9000) + "]"), "54000", "candidates"),
    ([{"point_id": 1, "contributions": [{"rank": 1}]}], "22023", "contributions[0] lacks profile"),
    ([{"point_id": 1, "contributions": [CONTRIBUTION] * 128}], "54000", "contributions"),
    ([{"point_id": 1, "metadata": [pair(SENTINEL, "x")]}], "42703", "metadata[0].key"),
    ([{"point_id": 1, "metadata": [pair("lang", SENTINEL)]}], "55000", "candidates[0].metadata"),
    ([{"point_id": 3, "metadata": [pair("tier", "")]}], "55000", "candidates[0].metadata"),
    ([{"point_id": 1, "metadata": [pair("lang", "en")] * 2}], "22023", "repeats a key"),
    ([{"point_id": 1, "metadata": [pair("lang", "é" * 513)]}], "54000", "value"),
    ([{"point_id": 1, "metadata": [pair(f"k{n}", "") for n in range(9)]}], "54000", "metadata"),
    (
        [{"point_id": n, "metadata": [pair(f"k{n}", "")]} for n in range(9)],
        "54000",
        "metadata keys",
    ),
    (list(range(513)), "54000", "candidates"),
    (["x" * 4 * 1024 * 1024], "54000", "bytes"),
    ([[0] * 100_000], "54000", "tokens"),
    (Raw("[" * 65 + "]" * 65), "54000", "nested"),
    (Raw("[" * 5000 + "]" * 5000), "54000", "nested"),
]
BAD_ARGUMENTS = [
    ({"collection": "nope"}, "42704", "collection"),
    ({"collection": None}, "22023", "collection"),
    ({"source_name": "nope"}, "42704", "source"),
    ({"query": " \n"}, "22023", "query"),
    ({"query": None}, "22023", "query"),
    ({"query": "é" * 32769}, "54000", "query"),
    ({"model": ""}, "22023", "model"),
    ({"model_revision": 0}, "22023", "model_revision"),
    ({"ttl_millis": 0}, "22023", "ttl_millis"),
    ({"ttl_millis": 60001}, "22023", "ttl_millis"),
    ({"failure_policy": SENTINEL}, "22023", "failure_policy"),
    ({"allow_partial": None}, "22023", "allow_partial"),
]


def test_bad_input_is_refused_and_leaves_nothing(north, admin, subtests):
    cases = [({"candidates": bad}, *rest) for bad, *rest in BAD_CANDIDATES] + BAD_ARGUMENTS
    for index, (arguments, sqlstate, mentioning) in enumerate(cases):
        with subtests.test(index=index), refused(sqlstate, mentioning):
            prepare(north, **arguments)
    assert one(admin, "SELECT count(*) FROM pgcontext._requests") == 0


def test_columns_are_joined_without_their_nulls(owner, north):
    owner.execute("INSERT INTO docs (id) VALUES (6)")
    one(
        owner,
        "SELECT pgcontext.register_semantic_rerank_source('docs', 'all', %s)",
        ["title", "body"],
    )
    assert texts(prepare(north, [2, 3, 6], source_name="all")) == [
        "Refunds\nRefunds take five days",
        "Gift cards have no refunds",
        "",
    ]


def test_long_text_is_refused_unless_the_source_cuts_it(owner, north):
    owner.execute("UPDATE docs SET body = repeat('한', 10922) || 'ab' WHERE id = 1")
    assert len(texts(prepare(north, [1]))[0].encode()) == 32768
    owner.execute("UPDATE docs SET body = repeat('한', 20000) WHERE id = 1")
    with refused("54000", "candidates[0]"):
        prepare(north, [1])
    for max_chars, expected in ((5, 5), (15000, 10922)):
        one(
            owner,
            "SELECT pgcontext.register_semantic_rerank_source('docs', 'cut', 'body', NULL, %s)",
            max_chars,
        )
        (released,) = prepare(north, [1], source_name="cut")["candidates"]
        assert released["text"] == "한" * expected
        assert (
            bytes(released["content_digest"]) == hashlib.sha256(released["text"].encode()).digest()
        )


def test_recheck_covers_the_text_past_the_cut(owner, north):
    owner.execute(
        "SELECT pgcontext.register_semantic_rerank_source('docs', 'cut', 'body', NULL, 5)"
    )
    envelope = prepare(north, source_name="cut")
    owner.execute("UPDATE docs SET body = body || '!' WHERE id = 1")
    with refused("55000"):
        finalize(north, envelope)


@pytest.mark.parametrize(("character", "fits", "too_many"), [("a", 127, 129), ("\x01", 31, 33)])
def test_envelope_ceilings(owner, north, admin, character, fits, too_many):
    owner.execute(
        "INSERT INTO docs (id, body) SELECT generate_series(101, 300), repeat(%s, 32768)",
        [character],
    )
    with refused("54000", "envelope"):
        prepare(north, list(range(101, 101 + too_many)))
    assert one(admin, "SELECT count(*) FROM pgcontext._requests") == 0
    assert len(json.dumps(prepare(north, list(range(101, 101 + fits))))) <= 6 * 1024 * 1024


def test_line_ceiling_counts_numbers_as_jsonb_prints_them(owner, north):
    owner.execute(
        "INSERT INTO docs (id, body) SELECT generate_series(101, 200), repeat('a', 32768)"
    )
    tiny = CONTRIBUTION | dict.fromkeys(("native_score", "weight", "contribution"), 1e-300)
    with refused("54000", "as JSON"):
        prepare(north, [{"point_id": key, "contributions": [tiny] * 35} for key in range(101, 201)])


@pytest.mark.parametrize("version", ["NULL", "0"])
def test_version_must_be_positive(owner, north, version):
    owner.execute(f"UPDATE docs SET version = {version}")
    with refused("55000", "version"):
        prepare(north)


def test_request_holds_no_text_and_obeys_rollback(north, admin):
    prepare(north, query=SENTINEL)
    stored = one(admin, "SELECT content FROM pgcontext._request_parts").decode()
    assert "fixture" in stored and SENTINEL not in stored and "Refunds" not in stored
    with north.transaction(force_rollback=True):
        envelope = prepare(north)
    with refused("42704"):
        finalize(north, envelope)


UUID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
KEY_TYPES = [
    ("smallint", "-3", -3, "-3"),
    ("bigint", "9007199254740993", 9007199254740993, "9007199254740993"),
    ("uuid", f"'{UUID}'", UUID.upper(), UUID),
    ("text", "'it''s \"x\"'", 'it\'s "x"', 'it\'s "x"'),
    ("char(5)", "'abc'", "abc", "abc"),
    ("numeric(5,2)", "1.5", 1.5, "1.50"),
    ("float8", "0.1::float8 + 0.2", 0.30000000000000004, "0.30000000000000004"),
    ("date", "'2030-01-02'", "2030-01-02", "2030-01-02"),
    ("timestamptz", "'2030-01-02 03:04+00'", "2030-01-02T04:04+01", "2030-01-02 03:04:00+00"),
    ("interval", "'-1 day 2 hours'", "P-1DT2H", "P-1DT2H"),
    ("bytea", "'\\x00ff'", "\\x00ff", "\\x00ff"),
    ("int[]", "'{1,2}'", "{1, 2}", "{1,2}"),
    ("public.citext", "'Abc'", "aBC", "Abc"),
    ("mood", "'calm'", "calm", "calm"),
    ("code", "7", 7, "7"),
]


def test_any_key_type_has_one_text_form(admin, owner, north, subtests):
    admin.execute(
        "CREATE EXTENSION citext; CREATE TYPE mood AS ENUM ('calm'); CREATE DOMAIN code numeric(5,0)"
    )
    for index, (kind, stored, asked, expected) in enumerate(KEY_TYPES):
        with subtests.test(kind):
            make_collection(
                owner,
                f"t{index}",
                f'"My Key" {kind} PRIMARY KEY, body text',
                f"VALUES ({stored}, 'x')",
            )
            north.execute(
                "SET DateStyle = 'German'; SET TimeZone = 'Asia/Kolkata'; SET extra_float_digits = -3;"
                "SET bytea_output = escape; SET IntervalStyle = sql_standard; SET search_path = ''"
            )
            envelope = prepare(north, [{"source_key": asked}], collection=f"t{index}")
            assert envelope["candidates"][0]["point_id"] == 1
            north.execute("RESET ALL")
            assert keys(finalize(north, envelope)) == [expected]


def test_keys_are_cast_without_typmod_and_never_quoted(admin, owner, north):
    admin.execute("CREATE DOMAIN code numeric(5,0)")
    make_collection(owner, "coded", "id code PRIMARY KEY, body text", "VALUES (2, 'x')")
    with refused("42501"):
        prepare(north, ["1.6"], collection="coded")
    with refused("22023", "candidates[2]"):
        prepare(north, [2, 3, SENTINEL, 4], collection="coded")
    with refused("22023", "point_id"):
        prepare(north, [{"point_id": 2}], collection="coded")


def test_partitioned_table_with_odd_names(owner, north):
    owner.execute(
        """CREATE TABLE "a.b ""c"" %s" ("n" int PRIMARY KEY, "t'x\\t" text, k text) PARTITION BY HASH (n);
        CREATE TABLE even PARTITION OF "a.b ""c"" %s" FOR VALUES WITH (MODULUS 2, REMAINDER 0);
        CREATE TABLE odd PARTITION OF "a.b ""c"" %s" FOR VALUES WITH (MODULUS 2, REMAINDER 1);
        INSERT INTO "a.b ""c"" %s" SELECT n, 'row ' || n FROM generate_series(1, 4) n;
        GRANT SELECT ON "a.b ""c"" %s" TO readers"""
    )
    call(owner, "create_collection", collection="'; --", source_table='"a.b ""c"" %s"')
    call(
        owner,
        "register_semantic_rerank_source",
        collection="'; --",
        source_name="body",
        text_column="t'x\\t",
    )
    envelope = prepare(north, [4, 1, 3], collection="'; --")
    assert texts(envelope) == ["row 4", "row 1", "row 3"]
    assert keys(finalize(north, envelope)) == ["3", "1", "4"]


def test_key_repeated_through_inheritance_fails_closed(owner, north):
    owner.execute(
        "CREATE TABLE child () INHERITS (docs); INSERT INTO child (id, body) VALUES (1, 'twin')"
    )
    with refused("55000", "several rows"):
        prepare(north)
