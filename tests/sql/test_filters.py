import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from psycopg.types.json import Jsonb

from support.sql import SENTINEL, Raw, call, finalize, keys, make_collection, prepare, refused


def condition(key, **test):
    return {"must": [{"key": key, **test}]}


BAD_FILTERS = [
    ({}, "22023", "filter is empty"),
    ([], "22023", "filter"),
    ({"must": []}, "22023", "filter is empty"),
    ({"should": [], "must": [{"key": "lang", "match": "en"}]}, "22023", "filter.should"),
    ({"must": [{"must_not": []}]}, "22023", "filter.must[0] is empty"),
    ({"must": {"key": "lang"}}, "22023", "filter.must"),
    ({SENTINEL: []}, "22023", "unknown field"),
    (condition(SENTINEL, match="x"), "42703", "filter.must[0].key"),
    (condition("lang"), "22023", "exactly one"),
    (condition("lang", match=None), "22023", "null"),
    (condition("lang", range={"gt": None, "lt": "z"}), "22023", "null"),
    (Raw("null"), "22023", "filter"),
    (condition("raw", match=1), "22023", "cannot compare"),
    (condition("lang", match="en", is_null=True), "22023", "exactly one"),
    (condition("lang", match=["en"]), "22023", "match"),
    (condition("lang", match={"any": []}), "22023", "match.any"),
    (condition("lang", match={"any": [None]}), "22023", "match.any"),
    (condition("lang", match={"value": "a", "any": ["b"]}), "22023", "match"),
    (condition("lang", is_null="yes"), "22023", "is_null"),
    (condition("version", range={}), "22023", "range"),
    (condition("version", range={"gt": SENTINEL}), "22023", "range.gt"),
    (condition("day", match=SENTINEL), "22023", "filter.must[0].match is not a valid date"),
    (Raw('{"must": [{"key": "version", "range": {"gt": 1e400}}]}'), "22023", "range.gt"),
    (condition("lang", match={"any": ["x"] * 1024}), "54000", "tokens"),
    (condition("lang", match="x" * 262144), "54000", "bytes"),
]


def test_bad_filters(owner, north, subtests):
    owner.execute(
        """ALTER TABLE docs ADD day date, ADD raw json;
        SELECT pgcontext.register_filter_column('docs', 'raw', 'raw'),
        pgcontext.register_filter_column('docs', 'day', 'day'),
        pgcontext.register_filter_column('docs', 'version', 'version')"""
    )
    for index, (bad, sqlstate, mentioning) in enumerate(BAD_FILTERS):
        with subtests.test(index=index), refused(sqlstate, mentioning):
            prepare(north, filter=bad)


def test_values_are_compared_by_the_columns_own_type(admin, owner, north):
    admin.execute(
        "CREATE SCHEMA ext; GRANT USAGE ON SCHEMA ext TO PUBLIC; CREATE EXTENSION citext SCHEMA ext"
    )
    admin.execute("CREATE TYPE size AS ENUM ('small', 'large')")
    make_collection(
        owner,
        "typed",
        "id int PRIMARY KEY, body text, mail ext.citext, size size, day date, open boolean, code varchar(2)",
        "VALUES (1, 'x', 'Ab', 'large', '2030-01-02', true, 'en')",
    )
    for key, test, passes in (
        ("mail", {"match": "aB"}, True),
        ("size", {"range": {"gt": "small"}}, True),
        ("day", {"range": {"gte": "Jan 2, 2030", "lt": "2030-01-03"}}, True),
        ("open", {"match": False}, False),
        ("code", {"match": "english"}, False),
        ("code", {"match": "en' OR true --"}, False),
        ("id", {"match": {"except": [2**40]}}, True),
    ):
        call(owner, "register_filter_column", collection="typed", filter_key=key, column_name=key)
        clause = {"must" if passes else "must_not": [{"key": key, **test}]}
        assert keys(finalize(north, prepare(north, [1], collection="typed", filter=clause))) == [
            "1"
        ]


MISSING = object()
NUMBERS = [None, 1, 2, 3]
WORDS = [None, "", "a", "b"]
LISTS = [None, [], ["a"], ["a", "b"], [None]]
DOCUMENTS = [MISSING, None, 1, 2.5, "a", "1", True, [], [1, "a"], {"x": 1}]
ROWS = [
    {
        "number": NUMBERS[n % 4],
        "word": WORDS[n // 4 % 4],
        "list": LISTS[n % 5],
        "path": DOCUMENTS[n // 2 % 10],
    }
    for n in range(20)
]


def conditions(key, values):
    bounds = values.filter(lambda value: not isinstance(value, bool))
    some = st.lists(values, min_size=1, max_size=3)
    tests = {
        "match": st.one_of(
            values,
            *(
                st.fixed_dictionaries({form: of})
                for form, of in (("value", values), ("any", some), ("except", some))
            ),
        ),
        "range": st.dictionaries(
            st.sampled_from(["gt", "gte", "lt", "lte"]), bounds, min_size=1, max_size=2
        ),
        "is_null": st.booleans(),
        "is_empty": st.booleans(),
    }
    return st.one_of(
        st.fixed_dictionaries({"key": st.just(key), name: test}) for name, test in tests.items()
    )


def clauses(members):
    names = st.sampled_from(["must", "should", "must_not"])
    return st.dictionaries(names, st.lists(members, min_size=1, max_size=2), min_size=1, max_size=2)


FILTERS = clauses(
    st.recursive(
        conditions("number", st.sampled_from([0, 1, 2, 2.5, 3]))
        | conditions("word", st.sampled_from(["", "a", "b"]))
        | conditions("list", st.sampled_from(["a", "b"]))
        | conditions("path", st.sampled_from([1, 2.5, "a", "1", True])),
        clauses,
        max_leaves=4,
    )
)


def kind(value):
    return float if type(value) is int else type(value)


def passes(element, test):
    if "range" in test:
        compare = {
            "gt": lambda a, b: a > b,
            "gte": lambda a, b: a >= b,
            "lt": lambda a, b: a < b,
            "lte": lambda a, b: a <= b,
        }
        return all(
            kind(element) is kind(limit) and compare[bound](element, limit)
            for bound, limit in test["range"].items()
        )
    ((form, wanted),) = (
        test["match"] if isinstance(test["match"], dict) else {"value": test["match"]}
    ).items()
    listed = any(
        kind(element) is kind(each) and element == each
        for each in ([wanted] if form == "value" else wanted)
    )
    return listed != (form == "except")


def evaluate(node, row):
    """What the manual says that a filter means."""
    if "key" not in node:
        return (
            all(evaluate(each, row) for each in node.get("must", []))
            and not any(evaluate(each, row) for each in node.get("must_not", []))
            and ("should" not in node or any(evaluate(each, row) for each in node["should"]))
        )
    value = None if row[node["key"]] is MISSING else row[node["key"]]
    if "is_null" in node:
        return (value is None) == node["is_null"]
    if "is_empty" in node:
        return (value is None or value == []) == node["is_empty"]
    return any(
        passes(each, node)
        for each in (value if isinstance(value, list) else [value])
        if each is not None
    )


@pytest.fixture
def grid(owner):
    make_collection(
        owner,
        "grid",
        "id int PRIMARY KEY, body text, number int, word text, list text[], doc jsonb",
    )
    for key in ("number", "word", "list"):
        call(owner, "register_filter_column", collection="grid", filter_key=key, column_name=key)
    call(
        owner,
        "register_jsonb_path",
        collection="grid",
        filter_key="path",
        column_name="doc",
        jsonb_path=["p"],
    )
    for key, row in enumerate(ROWS, 1):
        document = Jsonb({} if row["path"] is MISSING else {"p": row["path"]})
        owner.execute(
            "INSERT INTO grid VALUES (%s, '', %s, %s, %s, %s)",
            [key, row["number"], row["word"], row["list"], document],
        )


@settings(max_examples=300)
@given(node=FILTERS)
def test_compiled_filter_agrees_with_a_plain_evaluator(grid, north, node):
    # Prepare refuses a row that the filter excludes, so both calls succeed only if it is exact.
    for wanted, clause in ((True, "must"), (False, "must_not")):
        expected = [key for key, row in enumerate(ROWS, 1) if evaluate(node, row) == wanted]
        envelope = prepare(north, expected, collection="grid", filter={clause: [node]})
        assert len(envelope["candidates"] if envelope else []) == len(expected)


@pytest.mark.parametrize(
    ("kind", "stored", "test", "later"),
    [
        (
            "timestamptz",
            "'2030-01-02 03:00+00'",
            {"match": "2030-01-02 03:00"},
            "TimeZone = 'Asia/Tokyo'",
        ),
        (
            "timestamptz[]",
            "'{2030-01-02 03:00+00}'",
            {"range": {"gte": "2030-01-02", "lt": "2030-01-02 04:00"}},
            "TimeZone = -9",
        ),
        ("date", "'2030-01-02'", {"match": "01/02/2030"}, "DateStyle = 'ISO, DMY'"),
        ("interval", "'-1 day +2 hours'", {"match": "-1 2:00:00"}, "IntervalStyle = sql_standard"),
        (
            "timestamptz",
            "now()",
            {"range": {"gt": "now"}},
            "TimeZone = 'UTC'",
        ),
    ],
)
def test_a_filter_means_one_thing_for_a_requests_whole_life(
    owner, north, kind, stored, test, later
):
    make_collection(owner, "events", f"id int PRIMARY KEY, body text, at {kind}")
    call(owner, "register_filter_column", collection="events", filter_key="at", column_name="at")
    north.execute("SET TimeZone = 'UTC'")
    with north.transaction():
        owner.execute(f"INSERT INTO events VALUES (1, 'x', {stored})")
        envelope = prepare(north, [1], collection="events", filter=condition("at", **test))
    north.execute(f"SET {later}")
    assert keys(finalize(north, envelope)) == ["1"]
    with refused("42501"):  # The same words now mean something else.
        prepare(north, [1], collection="events", filter=condition("at", **test))
