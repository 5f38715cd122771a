"""Hidden rows and other tenants' change nothing: each search is compared with one on a copy of the caller's rows."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.puppet import letters, puppet_at
from support.searches import NOTES, alter, answer, create, search
from tools import releases

WORDS = ["fox", "owl", "cab", "baa", "acacia", "返金", "Zürich", "INV-20417", "the"]
FILLER = "Nothing of note happens here. " * 25
phrases = st.lists(st.sampled_from(WORDS), min_size=1, max_size=5).map(" ".join)
# Each of these is the start of a word above, or is one edit from one. Some lead to words that only south has.
TYPOS = ["aca", "fxo", "zurihc", "INV-204", "acaia", "secre", "secrte", "foxy"]
questions = (
    phrases
    | phrases.map('"{}"'.format)
    | st.lists(st.sampled_from(WORDS + TYPOS * 2), min_size=1, max_size=3).map(" ".join)
)
bodies = st.lists(phrases | st.just(FILLER), max_size=4).map(". ".join)
# Copies push a tenant past the depth of a branch, and make ties.
rows = st.tuples(
    st.sampled_from(["north", "south"]),
    bodies,
    st.sampled_from(["x", "y", None]),
    st.sampled_from(["embedded"] * 6 + ["waiting"]),
    st.sampled_from([1, 1, 1, 2, 120]),
)
calls = st.fixed_dictionaries(
    {
        "question": questions,
        "search": st.sampled_from(["keywords", "parsed", "hybrid", "grouped", "passages"]),
        "filter": st.sampled_from([None, {"must": [{"key": "topic", "match": "x"}]}]),
        "skip": st.sampled_from([0, 0, 3, 95]),
    }
)
SEARCHES = {
    "keywords": {},
    "parsed": {"language": "simple", "reranker": "r"},
    "hybrid": {"embedder": "e", "reranker": "r"},
    "grouped": {"embedder": "e", "reranker": "r", "group_by": "topic"},
    "passages": {"embedder": "e", "reranker": "r"},
}
MORE_COLUMNS = "ALTER TABLE notes ADD own real[], ADD day date GENERATED ALWAYS AS (date '2020-01-01' + id) STORED"
COLUMNS = "id, tenant, body, topic"
STORAGES = [
    "index",
    "index in pgvector",
    pytest.param("index with tenants", marks=pytest.mark.slow),
    pytest.param("index with tenants in pgvector", marks=pytest.mark.slow),
    pytest.param("index and a tenant setting", marks=pytest.mark.slow),
    pytest.param("unfilled index", marks=pytest.mark.slow),
    pytest.param("own column", marks=pytest.mark.slow),
    pytest.param("0.2.0", marks=pytest.mark.slow),
]


def seen_by(caller, table, search_name, question, skip, **options):
    """All that a caller can tell from a search, but for times and names."""
    name = f"{table}_{search_name}"
    given = answer(caller, question, retriever=name, **options)
    for part in (given["rerank"], *given["branches"]):
        del part["millis"]
    del given["trace_id"], given["retriever"], given["revision"], given["rerank"]["reranker"]
    return given, search(caller, question, search=name, skip=skip, **options)


@pytest.mark.parametrize("storage", STORAGES)
def test_a_search_equals_one_on_the_callers_rows_alone(
    request, storage, host, worker, shared_folder, owner, admin, north, commands
):
    if "pgvector" in storage:
        request.getfixturevalue("pgvector")
    vectors = {"own column": "own", "0.2.0": "search_vector"}.get(storage)
    with puppet_at(shared_folder / "embedder") as embedder:
        admin.execute("SELECT pgcontext.register_embedder('e', %s)", [embedder.address])
        for table in ("notes", "alone"):
            owner.execute(f"{NOTES}; {MORE_COLUMNS}".replace("notes", table))
            init = "init", table, "--text", "body", "--dimensions", 4, "--apply"
            if "tenant" in storage:
                owner.execute(
                    f"DROP POLICY own_tenant ON {table}; ALTER TABLE {table} DISABLE ROW LEVEL SECURITY"
                )
            if "with tenants" in storage and table == "notes":
                init += ("--tenant-column=tenant",)
            if storage == "0.2.0":
                releases.run_command(request.getfixturevalue("release_0_2"), commands.dsn(), *init)
            elif not vectors:
                commands.run(*init)
            for name, options in SEARCHES.items():
                both = {"columns": ["topic"], "filter_columns": ["topic"]}
                both |= (
                    {"vector_column": "own"} if vectors == "own" and "embedder" in options else {}
                )
                create(owner, search=f"{table}_{name}", source_table=table, **both, **options)
                more = {"passages_per_row": 3, "passage_chars": 700} if name == "passages" else {}
                more |= {"recency_column": "day"} if name == "grouped" else {}
                is_named = "tenant setting" in storage and table == "notes"
                alter(owner, f"{table}_{name}", **more, tenant_column=is_named and "tenant")
        north.execute("SET pgcontext.tenant = 'north'")
        owner.execute("ALTER TABLE alone DISABLE ROW LEVEL SECURITY")
        compared, corrections = [], {}

        def fill(table, table_rows):
            owner.execute(f"DELETE FROM {table}")
            for state in ("embedded", "waiting"):
                for number, (tenant, body, topic, row_state, copies) in table_rows:
                    if row_state == state:
                        owner.execute(
                            f"""INSERT INTO {table} ({COLUMNS}, {vectors or "own"})
                            SELECT 20 * n + %s, %s, %s, %s, %s::real[] FROM generate_series(1, %s) n""",
                            [
                                number,
                                tenant,
                                body + " secret foxy acaba" * (tenant == "south"),
                                topic,
                                letters(body) if state == "embedded" else None,
                                copies,
                            ],
                        )
                if state == "embedded" and not vectors:
                    commands.run("embed", f"{table}_hybrid")
            if storage == "unfilled index":
                owner.execute(f"DELETE FROM pgcontext_{table}_chunks WHERE mod(key0, 2) = 0")
            if storage == "0.2.0":  # Not even a hidden vector of another model may show.
                owner.execute(
                    f"UPDATE {table} SET search_vector_model = 'another' WHERE tenant = 'south'"
                )

        @settings(max_examples=10)
        @given(st.lists(rows, min_size=4, max_size=12), st.lists(calls, min_size=3, max_size=3))
        def check(table_rows, asked):
            numbered = list(enumerate(table_rows))
            fill("notes", numbered)
            fill("alone", [each for each in reversed(numbered) if each[1][0] == "north"])
            for each in asked:
                name, options = each["search"], {k: v for k, v in each.items() if k != "search"}
                seen = seen_by(north, "notes", name, **options)
                assert seen == seen_by(north, "alone", name, **options)
                compared.extend(seen[1])
                corrections.update(seen[0]["corrections"])

        check()
    assert len(compared) > 10 and corrections
