"""Keys of several columns, and keys that are not the primary one."""

import json
import uuid

import pytest

import pgcontext_rerank as client
from support import chunks
from support.chunks import ASK, EVERY_KEY, FIVE_DAYS, PARCELS, SOUTHERN, rerank_chunks
from support.retrievers import branch, define, found, retrieve
from support.sql import (
    QUERY,
    SENTINEL,
    Raw,
    call,
    column,
    finalize,
    keys,
    make_collection,
    one,
    order,
    prepare,
    refused,
    rerank,
    texts,
)

AS_STRINGS = ['["north", "7", "1"]', '["north", "7", "2"]', '["north", "8", "1"]']


@pytest.fixture(autouse=True)
def schema(owner):
    owner.execute(chunks.SCHEMA)


def test_rerank_takes_and_gives_json_arrays(host, worker, north):
    given = [SOUTHERN, ASK, None, ["north", None, 1], AS_STRINGS[1], ["north", "07", 1], PARCELS]
    rows = rerank_chunks(north, given, "chunks", query="five days")
    assert [(row.key, row.input_rank) for row in rows] == [
        (AS_STRINGS[1], 5),
        (PARCELS, 7),
        (ASK, 2),
    ]
    assert order(rerank(north, AS_STRINGS, collection="chunks", query="desk"))[0] == AS_STRINGS[0]


def test_a_key_of_one_text_column_may_be_json_too(worker, owner):
    owner.execute(
        "CREATE TABLE words (word text PRIMARY KEY); INSERT INTO words VALUES ('a'), ('7'), ('b')"
    )
    call(owner, "create_search", search="words", source_table="words", text_columns=["word"])
    given = """ARRAY['"a"', '7', '["b"]', 'null', '"c"']::jsonb[]"""
    found = (
        f"SELECT key FROM pgcontext.rerank('words', 'text', 'q', {given}, 'r') ORDER BY input_rank"
    )
    assert column(owner, found) == ["a", 7, ["b"]]


def test_the_result_joins_back_to_the_table(worker, north):
    assert column(
        north,
        """SELECT body FROM pgcontext.rerank('chunks', 'body', 'five days',
               ARRAY(SELECT jsonb_build_array(tenant, document, chunk) FROM chunks), 'r', top_n => 1) r
        JOIN chunks ON jsonb_build_array(tenant, document, chunk) = r.key""",
    ) == ["They take five days"]


def test_prepare_takes_each_form_and_finalize_gives_the_string(north, owner):
    given = [ASK, {"source_key": AS_STRINGS[1]}, {"source_key": PARCELS}]
    envelope = prepare(north, given, collection="chunks")
    assert texts(envelope) == ["Ask at the desk", "They take five days", "Parcels take two days"]
    assert [each["point_id"] for each in envelope["candidates"]] == [1, 2, 3]
    assert keys(finalize(north, envelope)) == AS_STRINGS[::-1]
    owner.execute("UPDATE chunks SET tenant = 'south' WHERE document = 8")
    with refused("42501", "candidates[2]"):
        finalize(north, envelope)


def test_bad_keys(worker, north, server_log, subtests):
    for bad in (
        7,
        SENTINEL,
        ["north", 7],
        ["north", 7, 1, 1],
        ["north", SENTINEL, 1],
        ["north", 7.5, 1],
        [["north"], 7, 1],
        {"tenant": "north"},
        '["north\\u0000", 7, 1]',
        '["\\ud800", 7, 1]',
        '["north", 1e999999999, 1]',
    ):
        with subtests.test(str(bad)):
            with refused("22023", "candidates[1]"):
                prepare(north, [ASK, {"source_key": bad}], collection="chunks")
            with refused("22023", "keys[2]"):
                rerank_chunks(north, [ASK, bad], "chunks")
    for candidates in ([["north", None, 1]], [{"point_id": 7}], [ASK, AS_STRINGS[0]]):
        with refused("22023"):
            prepare(north, candidates, collection="chunks")
    with refused("22023", "out of range"):
        north.execute(
            "SELECT pgcontext.rerank('chunks', 'body', 'q', ARRAY['[1e131071]'::jsonb], 'r')"
        )
    assert SENTINEL not in server_log()


def test_parts_of_any_type_have_one_text_form(host, worker, owner, north):
    identity = uuid.uuid4()
    make_collection(
        owner,
        "odd",
        """a timestamptz, b uuid, c boolean, d numeric, e text, f date, g bytea, h float8, body text,
        PRIMARY KEY (a, b, c, d, e, f, g, h)""",
        f"""VALUES ('2030-01-02 03:04+00', '{identity}', true, 1.50, 'a, "é"', '2030-01-02', 'x', 0.5, 'x')""",
    )
    given = one(north, "SELECT jsonb_build_array(a, b, c, d, e, f, g, h)::text FROM odd")
    north.execute(
        "SET DateStyle = 'ISO, DMY'; SET TimeZone = 'Asia/Kolkata'; SET bytea_output = escape"
    )
    expected = [
        *("2030-01-02 03:04:00+00", str(identity), "true", "1.50"),
        *('a, "é"', "2030-01-02", "\\x78", "0.5"),
    ]
    (key,) = keys(finalize(north, prepare(north, Raw(f"[{given}]"), collection="odd")))
    assert key == json.dumps(expected, ensure_ascii=False)
    assert len(rerank(north, [key, given], collection="odd")) == 1
    assert one(north, "SHOW TimeZone") == "Asia/Kolkata"


def test_a_policy_meets_the_callers_settings_not_those_that_print_keys(host, worker, owner, north):
    make_collection(
        owner, "days", "day date PRIMARY KEY, body text", "VALUES ('2030-01-01'), ('2030-01-02')"
    )
    owner.execute(
        """ALTER TABLE days ENABLE ROW LEVEL SECURITY;
        CREATE POLICY local_time ON days USING (current_setting('TimeZone') = 'Asia/Kolkata')"""
    )
    north.execute("SET TimeZone = 'Asia/Kolkata'")
    assert len(rerank(north, ["2030-01-01", "2030-01-02"], collection="days")) == 2


def test_a_branch_returns_the_keys_columns_first(host, worker, admin, north):
    sql = "SELECT tenant, document, chunk, -chunk FROM chunks UNION ALL VALUES ('north', NULL::int, 1, 0)"
    define(admin, collection="chunks", columns=["body"], branches=[branch(sql)])
    answer = retrieve(north, {"q": "five days"})
    assert found(answer) == [AS_STRINGS[1], AS_STRINGS[2], AS_STRINGS[0]]
    assert answer["rows"][0]["contributions"][0]["native_score"] == -2
    with refused("22023", "does not parse"):
        define(admin, collection="chunks", columns=[], branches=[branch("SELECT 1")])


def test_the_python_client_takes_tuples_and_its_own_keys(worker, north):
    def ranked(candidates):
        reached = client.Worker(worker.address)
        return client.rerank(north, reached, "passages", "body", QUERY, candidates).keys

    assert ranked(map(tuple, EVERY_KEY[:3])) == ranked(AS_STRINGS)
    assert ranked([FIVE_DAYS]) == [AS_STRINGS[1]]


def test_fuse_takes_either_form(north):
    fused = call(north, "fuse", rankings={"a": [ASK, FIVE_DAYS], "b": [AS_STRINGS[1]]})
    assert keys(finalize(north, prepare(north, fused, collection="chunks"))) == AS_STRINGS[:2]


def test_a_unique_column_as_the_key(worker, owner, north):
    owner.execute(
        """CREATE TABLE pages (slug text NOT NULL UNIQUE, body text); GRANT SELECT ON pages TO readers;
        INSERT INTO pages VALUES ('hours', 'Open'), ('refunds', 'Refunds take days');
        SELECT pgcontext.create_collection('pages', 'pages', '{slug}');
        SELECT pgcontext.register_semantic_rerank_source('pages', 'body', 'body')"""
    )
    assert order(rerank(north, ["hours", "refunds"], collection="pages")) == ["refunds", "hours"]
    owner.execute(
        "ALTER TABLE pages RENAME slug TO path; SELECT pgcontext.refresh_collection('pages')"
    )
    listed = "SELECT key_column, key_columns FROM pgcontext.collections WHERE collection = %s"
    assert north.execute(listed, ["pages"]).fetchone() == ("path", ["path"])
    assert north.execute(listed, ["chunks"]).fetchone() == (None, ["tenant", "document", "chunk"])
    for change in ("ALTER path DROP NOT NULL", "DROP CONSTRAINT pages_slug_key"):
        with owner.transaction(force_rollback=True), refused("55000", "unique index"):
            owner.execute(f"ALTER TABLE pages {change}")
            rerank(owner, ["hours"], collection="pages")


def test_columns_that_do_not_identify_a_row_are_refused(owner, subtests):
    owner.execute(
        """CREATE TABLE loose (nullable int UNIQUE, plain int NOT NULL, partly int NOT NULL,
            folded text NOT NULL, a int NOT NULL, b int NOT NULL, UNIQUE (a, b));
        CREATE INDEX ON loose (plain); CREATE UNIQUE INDEX ON loose (partly) WHERE partly > 0;
        CREATE UNIQUE INDEX ON loose (lower(folded)); CREATE UNIQUE INDEX ON loose (nullable) INCLUDE (plain)"""
    )
    create = "SELECT pgcontext.create_collection('loose', 'loose', %s)"
    for columns, sqlstate in (
        *((f"{{{name}}}", "22023") for name in ("nullable", "plain", "partly", "folded", "a", "")),
        ("{a, a}", "22023"),
        ("{a, NULL}", "22023"),
        ("{nope}", "42703"),
        ("{a,b,c,d,e,f,g,h,i}", "54000"),
    ):
        with subtests.test(columns), refused(sqlstate):
            owner.execute(create, [columns])
    assert one(owner, create, "{b, a}") == one(owner, create, "{b, a}")


def test_a_reordered_primary_key_is_drift(owner, north):
    owner.execute(
        "ALTER TABLE chunks DROP CONSTRAINT chunks_pkey, ADD PRIMARY KEY (tenant, chunk, document)"
    )
    with refused("55000", "primary key"):
        prepare(north, [ASK], collection="chunks")


def test_a_revoke_of_the_short_form_closes_the_long_one(admin, owner):
    admin.execute(
        "REVOKE EXECUTE ON FUNCTION pgcontext.create_collection(text, regclass) FROM PUBLIC"
    )
    with refused("42501", "create_collection"):
        owner.execute("SELECT pgcontext.create_collection('x', 'docs', '{id}')")


def test_a_path_in_a_json_column(host, worker, owner, north):
    owner.execute("SELECT pgcontext.register_jsonb_path('chunks', 'page', 'details', '{page}')")
    for test, expected in (
        ({"match": 2}, [FIVE_DAYS]),
        ({"range": {"lt": 2}}, [ASK]),
        ({"is_empty": True}, [PARCELS]),
    ):
        only = {"must": [{"key": "page", **test}]}
        assert order(rerank_chunks(north, collection="chunks", filter=only)) == expected
