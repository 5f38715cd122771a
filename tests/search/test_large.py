"""Sets that are large enough to be pruned, and the ways in which a search avoids reading every row."""

import math
import random
from collections import Counter

import pytest

from support.indexes import INDEX, TEXT, found_and_reason, prose
from support.puppet import letters
from support.searches import alter, answer, create, found, search
from support.sql import SENTINEL, column, one

pytestmark = pytest.mark.slow

N_ROWS = 30_000
WORDS = [f"w{n}" for n in range(3000)]
QUESTIONS = [
    "w0",
    "w1 w2",
    "w40 w300 w7 w0",
    "w2900 w3 w55 w56",
    "w20 w21 w22 w23 w24 w25",
    "absent w1",
]
TABLE = """
    CREATE TABLE {0} (id int PRIMARY KEY, body text, tenant text NOT NULL DEFAULT 'north');
    GRANT SELECT ON {0} TO readers"""
POLICY = "ALTER TABLE {0} ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON {0} USING (tenant = current_user)"


@pytest.fixture(autouse=True)
def _schemas(may_create_schemas):
    pass


def zipf_texts(seed, count):
    chance, weights = random.Random(seed), [1 / (n + 3) for n in range(len(WORDS))]
    words = iter(chance.choices(WORDS, weights, k=count * 12))
    return [[next(words) for _ in range(chance.randint(3, 12))] for _ in range(count)]


def insert(owner, table, texts, first=1, tenant="north"):
    owner.execute(
        f"INSERT INTO {table} SELECT n + %s, body, %s FROM unnest(%s::text[]) WITH ORDINALITY given (body, n)",
        [first - 1, tenant, list(map(" ".join, texts))],
    )


def bm25(texts, question):
    mean, scores = sum(map(len, texts)) / len(texts), Counter()
    for term in question.split():
        postings = [(key, text) for key, text in enumerate(texts, 1) if term in text]
        idf = math.log((len(texts) + 1) / (len(postings) + 0.5))
        for key, text in postings:
            tf = text.count(term)
            scores[key] += idf * tf * 2.2 / (tf + 1.2 * (0.25 + 0.75 * len(text) / mean))
    return scores


def test_pruning_keeps_the_best_rows_and_shows_no_others(host, owner, north, commands):
    texts, others = zipf_texts(1, N_ROWS), [["w2900", "w55"], ["w40"], ["absent"]] * 1000
    for table in ("alone", "guarded", "shared"):
        owner.execute(TABLE.format(table))
        insert(owner, table, texts)
        if table != "alone":
            insert(owner, table, others, N_ROWS + 1, "south")
        if table == "guarded":
            owner.execute(POLICY.format(table))
        commands.init(table, "--text", "body", *["--tenant-column=tenant"] * (table == "shared"))
        create(owner, search=table, source_table=table, filter_columns=["id"])
        alter(owner, table, tenant_column=False)  # The index's still applies.
    north.execute("SET pgcontext.tenant = 'north'")

    def ask(table, question, **options):
        given = answer(north, question, retriever=table, max_rows=30, **options)
        assert given["complete"]
        return [(int(row["key"]), row["contributions"][0]["native_score"]) for row in given["rows"]]

    every_row, answers = {"must": [{"key": "id", "range": {"gte": 0}}]}, {}
    for question in QUESTIONS:
        rows = answers[question] = ask("alone", question)
        assert rows == ask("guarded", question) == ask("shared", question)
        assert rows == ask("guarded", question, filter=every_row)
        exact = bm25(texts, question)
        assert len(rows) == 30
        assert [score for _, score in rows] == pytest.approx(
            [exact[key] for key, _ in rows], rel=0.08
        )
        assert sum(exact[key] >= exact.most_common(10)[-1][1] - 1e-9 for key, _ in rows[:10]) >= 9
        pages = [
            found(north, question, search="alone", top_n=60, skip=skip) for skip in (0, 60, 120)
        ]
        assert [key for key, _ in rows] == pages[0][:30]
        assert len({key for page in pages for key in page}) == sum(map(len, pages))
    # Some scores are estimates, which shows that the pruned way was taken.
    assert answers["w1 w2"][0][1] != pytest.approx(
        bm25(texts, "w1 w2").most_common(1)[0][1], rel=1e-6
    )

    insert(
        owner, "shared", [["w9"] * 12], 3 * N_ROWS
    )  # It lacks the commoner word, but ranks high.
    for question in ("w0 w9", "absent w0 w9"):
        assert 3 * N_ROWS in found(north, question, search="shared", top_n=100)

    insert(owner, "alone", others, N_ROWS + 1, "south")
    assert found(north, "absent", search="alone")
    owner.execute(POLICY.format("alone"))
    for question in QUESTIONS:
        assert ask("alone", question) == answers[question]


def test_typos_phrases_and_recency_among_many_rows(host, owner, north, commands):
    texts = [[*each, "patient"] if n % 4 else each for n, each in enumerate(zipf_texts(1, N_ROWS))]
    texts += [["passport", "w1"], ["w0", "of", "w1", *["w7"] * 40], ["w0", "w1"] * 5]
    for table in ("alone", "guarded", "shared"):
        owner.execute(f"{TABLE}; ALTER TABLE {{0}} ADD day date".format(table))
        insert(owner, table, texts)
        owner.execute(f"UPDATE {table} SET day = current_date WHERE id = {N_ROWS + 2}")
        if table != "alone":
            insert(
                owner,
                table,
                [["pasport", "patinet", "passenger", "w0 of w1"]] * 9000,
                2 * N_ROWS,
                "south",
            )
        if table == "guarded":
            owner.execute(POLICY.format(table))
        commands.init(table, "--text", "body", *["--tenant-column=tenant"] * (table == "shared"))
        create(owner, search=table, source_table=table)
        alter(owner, table, recency_column="day", tenant_column=False)
    north.execute("SET pgcontext.tenant = 'north'")
    for question, key, corrections in [
        ("pasport w1", N_ROWS + 1, {"pasport": ["passport"]}),
        ("pass", N_ROWS + 1, {"pass": ["passport"]}),
        ("patinet w2900", None, {"patinet": ["patient"]}),
        ("pati", None, {"pati": ["patient"]}),
        ('"w0 of w1"', N_ROWS + 2, {}),
    ]:
        first, *others = (
            answer(north, question, retriever=each) for each in ("alone", "guarded", "shared")
        )
        assert first["corrections"] == corrections and key in (None, int(first["rows"][0]["key"]))
        assert [(each["rows"], each["corrections"]) for each in others] == [
            (first["rows"], corrections)
        ] * 2


@pytest.mark.parametrize("n_hidden", [0, 300, 3000, 30_000])
def test_the_sample_is_the_same_however_many_rows_are_hidden(owner, north, commands, n_hidden):
    owner.execute(f"{TABLE}; {POLICY}".format("notes"))
    insert(owner, "notes", [["a"]] * 2000)
    insert(owner, "notes", [["a"]] * n_hidden, 2001, "south")
    commands.init(*TEXT)
    ranks = dict(
        owner.execute(f"SELECT key0, sample_rank FROM {INDEX}.chunks WHERE key0 <= 2000").fetchall()
    )
    assert set(column(north, f"SELECT key0 FROM {INDEX}.sampled_rows")) == set(
        sorted(ranks, key=ranks.get)[:512]
    )


def test_the_extension_gets_a_parallel_plan_and_logs_no_question(owner, admin, commands):
    owner.execute(f"{TABLE}; {POLICY}".format("notes"))
    insert(owner, "notes", zipf_texts(1, N_ROWS))
    commands.init(*TEXT)
    create(owner)
    if admin.info.server_version >= 160000:  # From then on, it logs parameters by default.
        admin.execute("SET auto_explain.log_parameter_max_length = 0")
    logged = []
    admin.add_notice_handler(lambda notice: logged.append(notice.message_primary))
    admin.execute(
        """LOAD 'auto_explain'; SET auto_explain.log_min_duration = 0; SET auto_explain.log_nested_statements = on;
        SET auto_explain.log_analyze = on; SET client_min_messages = log; SET ROLE north"""
    )
    assert found(admin, f"w7 {SENTINEL}")
    plans = [each for each in logged if "matching_chunks" in each]
    assert "Workers Launched: 2" in plans[0] and SENTINEL not in "".join(plans)
    assert one(admin, "SELECT count(*) FROM pg_prepared_statements WHERE name ~ 'pgcontext'") == 0


@pytest.mark.parametrize(
    "unseen_write",
    [
        """ALTER TABLE notes DISABLE TRIGGER USER; INSERT INTO notes VALUES (3, 'owl');
        DELETE FROM notes WHERE id = 2; ALTER TABLE notes ENABLE TRIGGER USER""",
        """CREATE TABLE late (LIKE notes INCLUDING DEFAULTS); INSERT INTO late VALUES (3, 'owl');
        ALTER TABLE notes DETACH PARTITION second; ALTER TABLE notes ATTACH PARTITION late FOR VALUES IN (3)""",
        "TRUNCATE second; CREATE TABLE late PARTITION OF notes FOR VALUES IN (3); INSERT INTO notes VALUES (3, 'owl')",
    ],
)
def test_with_no_policy_a_write_that_escapes_the_triggers_is_noticed(
    owner, north, commands, unseen_write
):
    owner.execute(
        f"""{TABLE.format("notes").replace(");", ") PARTITION BY LIST (id);")};
        CREATE TABLE first PARTITION OF notes FOR VALUES IN (1{", 3" if "DISABLE" in unseen_write else ""});
        CREATE TABLE second PARTITION OF notes FOR VALUES IN (2); INSERT INTO notes VALUES (1, 'fox'), (2, 'owl')"""
    )
    commands.init(*TEXT)
    create(owner)
    for action, sees_all_rows, expected in (
        (lambda: None, True, 2),
        (lambda: owner.execute(unseen_write), False, 3),
        (lambda: commands.init("notes"), True, 3),
    ):
        action()
        assert one(north, f"SELECT sees_all_rows FROM {INDEX}.info") == sees_all_rows
        assert found_and_reason(north, "owl") == ([expected], None)


def test_a_row_that_is_deleted_while_it_is_backfilled_leaves_nothing_to_find(
    owner, connect, north, commands
):
    owner.execute(f"{TABLE}; INSERT INTO notes VALUES (1, 'owl'), (2, 'owl')".format("notes"))
    owner.execute(commands.run("init", *TEXT).encode())
    create(owner)
    with (deleter := connect("owner")).transaction():
        deleter.execute("DELETE FROM notes WHERE id = 2")
        commands.run("embed", "notes")
    assert found_and_reason(north, "owl") == ([1], None)


@pytest.mark.parametrize("limit", ["none", "policy", "tenant"])
def test_the_shortlist_of_vectors_is_exact_and_knows_what_is_missing(
    host, owner, north, commands, embedder, limit
):
    chance = random.Random(2)
    texts = [
        ["a" * chance.randint(1, 40), "b" * chance.randint(1, 40), "c" * chance.randint(1, 40)]
        for _ in range(300)
    ]
    owner.execute(
        TABLE.format("notes") + (f"; {POLICY.format('notes')}" if limit == "policy" else "")
    )
    insert(owner, "notes", texts)
    if limit != "none":
        insert(owner, "notes", [["abbccc"]] * 150, 1001, "south")
    commands.init(*TEXT, *["--tenant-column=tenant"] * (limit == "tenant"))
    create(owner, embedder="e")
    commands.run("embed", "notes")
    assert "letters@7" in one(north, f"SELECT horizons FROM {INDEX}.info")
    if limit == "tenant":
        north.execute("SET pgcontext.tenant = 'north'")

    def cosine(text):
        mine, wanted = letters(text), letters("abbccc")
        return (
            sum(map(math.prod, zip(mine, wanted, strict=True)))
            / math.hypot(*mine)
            / math.hypot(*wanted)
        )

    best = sorted((cosine(" ".join(each)) for each in texts), reverse=True)[:100]
    given = answer(north, "abbccc", max_rows=100)
    assert given["complete"]
    assert [row["contributions"][0]["native_score"] for row in given["rows"]] == pytest.approx(
        best, abs=2e-3
    )
    for key, tenant, reason in (
        (2001, "south", "not_embedded" if limit == "none" else None),
        (2002, "north", "not_embedded"),
    ):
        insert(owner, "notes", [["far"]], key, tenant)
        assert found_and_reason(north, "abbccc")[1] == reason
    commands.run("embed", "notes")
    assert found_and_reason(north, "abbccc")[1] is None


def test_one_long_row_does_not_fill_the_shortlist(owner, north, commands, embedder):
    owner.execute(TABLE.format("notes"))
    paragraphs = (f"{'abc ' * 150}{n}.\n\n" for n in range(2600))
    insert(owner, "notes", [list(paragraphs), [prose(3)]])
    commands.init(*TEXT)
    create(owner, embedder="e")
    commands.run("embed", "notes")
    assert [row.key for row in search(north, "cba" * 20)] == ["1", "2"]


@pytest.fixture
def embedded(owner, commands, embedder):
    owner.execute(f"{TABLE}; INSERT INTO notes VALUES (1, 'fox')".format("notes"))
    commands.init(*TEXT)
    create(owner, embedder="e")
    commands.run("embed", "notes")


def test_the_callers_own_write_is_known_to_lack_its_vector(embedded, owner, admin):
    with admin.transaction(), owner.transaction():
        admin.execute("SELECT pg_current_xact_id()")
        owner.execute("INSERT INTO notes VALUES (2, 'abc')")
        assert found_and_reason(owner, "cba")[1] == "not_embedded"


def test_a_vector_that_outlived_its_chunk_hides_no_row(embedded, owner, north, commands):
    owner.execute("INSERT INTO notes VALUES (2, 'aabbccc')")
    commands.run("embed", "notes")
    owner.execute(
        f"INSERT INTO {INDEX}.vectors VALUES (2, 0, 'letters@7', ARRAY[2, 2, 2, 1]::real[])"
    )
    assert found_and_reason(north, "cbacba") == ([2, 1], None)


def test_without_the_trigger_for_truncate_every_row_is_looked_up(embedded, owner, north, commands):
    owner.execute("DROP TRIGGER _pgcontext_truncate ON notes")
    commands.run("embed", "notes")
    owner.execute("TRUNCATE notes")
    assert found_and_reason(north, "fox") == ([], None)


def test_an_old_snapshot_finds_the_rows_of_a_new_partition(owner, north, commands):
    owner.execute(
        """CREATE TABLE notes (id int PRIMARY KEY, body text) PARTITION BY LIST (id); GRANT SELECT ON notes TO north;
        CREATE TABLE late (LIKE notes); INSERT INTO late VALUES (3, 'fox')"""
    )
    commands.init(*TEXT)
    create(owner)
    north.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    owner.execute("ALTER TABLE notes ATTACH PARTITION late FOR VALUES IN (3)")
    assert found(north, "fox") == [3]


def test_dates_in_keys_and_filters_do_not_depend_on_their_style(
    owner, admin, north, database, commands, embedder
):
    owner.execute(
        """CREATE TABLE notes (id int, at timestamptz, body text, PRIMARY KEY (id, at));
        GRANT SELECT ON notes TO readers; INSERT INTO notes VALUES (1, '2020-01-02', 'fox')"""
    )
    for setting in ("DateStyle = 'SQL, DMY'", "TimeZone = 'Asia/Kolkata'"):
        admin.execute(f"ALTER DATABASE {database} SET {setting}")
    assert "Indexed 1 rows" in commands.init(*TEXT)
    create(owner, embedder="e", filter_columns=["at"])
    assert "Embedded 1 chunks" in commands.run("embed", "notes")
    north.execute("SET DateStyle = 'SQL, DMY'; SET TimeZone = 'Asia/Jakarta'")
    given = answer(
        north, "fox", filter={"must": [{"key": "at", "range": {"gte": "2020-01-01T00:00:00Z"}}]}
    )
    assert (len(given["rows"]), given["complete"]) == (1, True)


def test_a_pruned_search_says_that_a_row_is_too_long(owner, north, commands):
    owner.execute(TABLE.format("notes"))
    insert(owner, "notes", zipf_texts(1, N_ROWS))
    owner.execute("INSERT INTO notes VALUES (0, repeat('Far too long. ', 360000))")
    commands.init(*TEXT)
    create(owner)
    assert found_and_reason(north, "w2900")[1] == "text_too_long"
