"""Hidden rows change nothing: each search is compared with one on a copy of the caller's rows."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.puppet import letters, puppet_at
from support.searches import NOTES, answer, create, search

WORDS = ["fox", "owl", "cab", "baa", "acacia", "返金", "Zürich", "INV-20417", "the"]
FILLER = "Nothing of note happens here. " * 25
phrases = st.lists(st.sampled_from(WORDS), min_size=1, max_size=5).map(" ".join)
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
        "question": phrases,
        "search": st.sampled_from(["keywords", "parsed", "hybrid", "grouped"]),
        "filter": st.sampled_from([None, {"must": [{"key": "topic", "match": "x"}]}]),
        "skip": st.sampled_from([0, 0, 3, 95]),
    }
)
SEARCHES = {
    "keywords": {},
    "parsed": {"language": "simple", "reranker": "r"},
    "hybrid": {"embedder": "e", "reranker": "r"},
    "grouped": {"embedder": "e", "reranker": "r", "group_by": "topic"},
}
STORED = "id, tenant, body, topic, search_vector, search_vector_model"


def seen_by(caller, table, search_name, question, skip, **options):
    """All that a caller can tell from a search, but for times and names."""
    name = f"{table}_{search_name}"
    given = answer(caller, question, retriever=name, **options)
    for part in (given["rerank"], *given["branches"]):
        del part["millis"]
    del given["trace_id"], given["retriever"], given["rerank"]["reranker"]
    return given, search(caller, question, search=name, skip=skip, **options)


@pytest.mark.parametrize("vectors", ["real[]", "pgvector"])
def test_a_search_equals_one_on_the_callers_rows_alone(
    request, vectors, host, worker, shared_folder, owner, admin, north, commands
):
    if vectors == "pgvector":
        request.getfixturevalue("pgvector")
    with puppet_at(shared_folder / "embedder") as embedder:
        admin.execute("SELECT pgcontext.register_embedder('e', %s)", [embedder.address])
        for table in ("notes", "alone"):
            owner.execute(NOTES.replace("notes", table))
            commands.init(table, "--text", "body", "--dimensions", 4)
            for name, options in SEARCHES.items():
                both = {"columns": ["topic"], "filter_columns": ["topic"]}
                create(owner, search=f"{table}_{name}", source_table=table, **both, **options)
        owner.execute("ALTER TABLE alone DISABLE ROW LEVEL SECURITY")
        compared = []

        @settings(max_examples=25)
        @given(st.lists(rows, min_size=4, max_size=12), st.lists(calls, min_size=3, max_size=3))
        def check(table_rows, asked):
            owner.execute("DELETE FROM notes; DELETE FROM alone")
            for number, (tenant, body, topic, state, copies) in enumerate(table_rows):
                vector = letters(body) if state == "embedded" else None
                # Not even a hidden vector of another model may show.
                model = "another" if tenant == "south" else None
                owner.execute(
                    f"""INSERT INTO notes ({STORED})
                    SELECT 20 * n + %s, %s, %s, %s, %s::real[], %s FROM generate_series(1, %s) n""",
                    [number, tenant, body, topic, vector, model, copies],
                )
            owner.execute(
                f"""INSERT INTO alone ({STORED})
                SELECT {STORED} FROM notes WHERE tenant = 'north' ORDER BY id DESC"""
            )
            for each in asked:
                name, options = each["search"], {k: v for k, v in each.items() if k != "search"}
                seen = seen_by(north, "notes", name, **options)
                assert seen == seen_by(north, "alone", name, **options)
                compared.extend(seen[1])

        check()
    assert len(compared) > 50
