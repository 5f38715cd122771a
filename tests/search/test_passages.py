"""Passages from an index's chunks: several of one row, of a chosen length, and through a view."""

from itertools import combinations

import pytest

from pgcontext_rerank import Search
from support.indexes import TEXT, found_and_reason, prose
from support.puppet import failure
from support.searches import create, make_notes, outcome, search
from support.sql import call, refused, register

FACTS = [f"Refunds of kind {n} take days." for n in range(6)]
BODY = " ".join(f"{prose(40, 40 * n)} {fact}" for n, fact in enumerate(FACTS))


@pytest.fixture
def alter(owner, client_host):
    def change(**settings):
        call(owner, "alter_search", search="notes", settings=settings)
        if client_host:
            client_host.searches["notes"] |= settings

    return change


@pytest.fixture(params=["indexed", "parsed"])
def long_rows(request, owner, commands, worker):
    make_notes(owner, [BODY, "Refunds.", f"{prose(50)} Refunds take long."])
    if request.param == "indexed":
        commands.init(*TEXT)
    create(owner, reranker="r")


def assert_apart(rows, texts):
    for row in rows:
        assert texts[row.key][row.passage_start :].startswith(row.passage)
    for one, other in combinations(sorted(rows, key=lambda row: row.passage_start), 2):
        assert one.key != other.key or one.passage_start + len(one.passage) <= other.passage_start


@pytest.mark.parametrize("reranker", ["r", None])
@pytest.mark.parametrize(
    "chars", [1500, *(pytest.param(each, marks=pytest.mark.slow) for each in (None, 120, 4000))]
)
def test_several_passages_of_a_row_never_overlap(
    host, long_rows, owner, north, alter, reranker, chars
):
    texts = dict(owner.execute("SELECT id::text, body FROM notes").fetchall())
    alter(reranker=reranker)
    assert sorted(row.key for row in search(north, "refunds take days")) == ["1", "2", "3"]
    alter(passages_per_row=10)
    ranking = [(row.key, row.score) for row in search(north, "refunds take days", top_n=30)]
    alter(passage_chars=chars)
    rows = search(north, "refunds take days", top_n=30)
    assert [(row.key, row.score) for row in rows] == ranking
    assert all(any(fact in row.passage for row in rows) for fact in FACTS)
    assert_apart(rows, texts)
    assert max(len(row.passage) for row in rows) <= (chars or 610)
    pages = [
        row
        for skip in range(0, 30, 2)
        for row in search(north, "refunds take days", top_n=2, skip=skip)
    ]
    assert pages == rows
    alter(passages_per_row=2)
    assert [row.key for row in search(north, "refunds take days")].count("1") == 2


@pytest.mark.parametrize(
    "fact", [3, *(pytest.param(each, marks=pytest.mark.slow) for each in (0, 5))]
)
def test_a_longer_passage_is_widened_around_the_match(host, long_rows, north, alter, fact):
    (plain,) = search(north, f"kind {fact} refunds days", top_n=1)
    alter(passage_chars=3000)
    (wide,) = search(north, f"kind {fact} refunds days", top_n=1)
    assert plain.passage in wide.passage and 2700 < len(wide.passage) <= 3000
    assert wide.passage.startswith(("Sentence", "Refunds")) and wide.passage.rstrip().endswith(".")


def test_with_group_by_only_a_groups_best_row_has_passages(host, long_rows, owner, north, alter):
    owner.execute("UPDATE notes SET topic = 'x'")
    alter(passages_per_row=3, group_by="topic")
    assert [row.key for row in search(north, "refunds of kind take days")] == ["1"] * 3


def test_a_reranker_that_fails_leaves_the_first_stages_passages(
    host, owner, north, commands, puppet, alter
):
    make_notes(owner, [BODY])
    commands.init(*TEXT)
    create(owner)
    alter(passages_per_row=10)
    fused = [row.passage for row in search(north, "refunds")]
    alter(reranker="r")
    puppet.reply = failure("unavailable")
    rows = search(north, "refunds")
    assert ([row.passage for row in rows], outcome(rows)[0]) == (fused, "degraded_reranker")


@pytest.mark.slow
@pytest.mark.parametrize("at", range(100, 118, 3))
def test_an_answer_deep_in_a_row_is_found_by_a_paraphrase(
    owner, north, commands, shared_worker, minilm, mini, admin, at
):
    fact = "Customers get their money back within five working days."
    others = [
        f"The {topic} is described in part {n}."
        for n in range(5)
        for topic in ("kitchen", "garden", "car park", "roof")
    ]
    make_notes(owner, [*others, f"{prose(at)} {fact} {prose(100, at)}"])
    address = shared_worker(minilm, mini).address
    register(admin, address)
    call(admin, "register_embedder", embedder="e", address=address)
    commands.init(*TEXT)
    create(owner, embedder="e", reranker="r")
    commands.run("embed", "notes")
    best = search(north, "how soon am I reimbursed?")[0]
    assert best.key == "21" and fact in best.passage


def test_a_view_uses_the_index_of_the_table_beneath(host, owner, north, commands, embedder, alter):
    make_notes(owner, [BODY, "aaaa", "bbbb"])
    commands.init(*TEXT)
    owner.execute(
        """CREATE VIEW shown WITH (security_invoker) AS
        SELECT id, page, body FROM notes, generate_series(1, 2) page WHERE id < 3; GRANT SELECT ON shown TO north"""
    )
    create(owner, source_table="shown", key_columns=["id", "page"])
    with refused("42703", "no index") as caught:
        alter(embedder="e")
    assert "index_table" in caught.value.diag.message_hint
    with refused("22023", "beneath"):
        alter(index_table="docs")
    alter(index_table="notes", embedder="e")
    commands.run("embed", "notes")
    assert "bbbb" not in embedder.embedded
    rows = search(north, "a")
    assert ([row.key for row in rows[:2]], outcome(rows)) == (
        ['["2", "1"]', '["2", "2"]'],
        ("fused", None),
    )
    assert FACTS[4] in search(north, "kind 4 refunds")[0].passage


def test_a_view_that_shows_another_text_gets_none_of_the_indexs(
    host, owner, north, connect, commands, alter
):
    make_notes(owner, [f"{prose(60)} five secret days", "secret"])
    commands.init(*TEXT)
    owner.execute(
        """DROP POLICY own_tenant ON notes; ALTER TABLE notes DISABLE ROW LEVEL SECURITY;
        CREATE VIEW masked AS SELECT id, replace(body, 'secret', 'hidden') AS body FROM notes;
        CREATE VIEW keyless AS SELECT id AS k, body FROM notes; GRANT SELECT ON masked TO north, stranger"""
    )
    create(owner, source_table="masked", key_columns=["id"])
    alter(index_table="notes")
    for caller in (north, connect("stranger")):  # The second may not read the table, or its index.
        assert [found_and_reason(caller, each) for each in ("secret", "hidden")] == [
            ([], None),
            ([2, 1], None),
        ]
    with refused("42703", '"id"'):
        alter(source_table="keyless", key_columns=["k"])


def test_a_search_takes_a_filter_of_ten_thousand_values(host, owner, north, commands):
    make_notes(owner, ["fox", "fox"])
    owner.execute("ALTER TABLE notes ADD document uuid DEFAULT gen_random_uuid()")
    commands.init(*TEXT)
    create(owner, filter_columns=["id", "document"])
    ((shared,),) = owner.execute("SELECT document::text FROM notes WHERE id = 2")
    for key, values in (
        ("id", [*range(2, 10_002)]),
        ("document", [f"{n:08}{shared[8:]}" for n in range(9999)] + [shared]),
    ):
        assert found_and_reason(
            north, "fox", filter={"must": [{"key": key, "match": {"any": values}}]}
        ) == ([2], None)
    with refused("54000", "conditions"):
        search(north, "fox", filter={"should": [{"key": "id", "match": n} for n in range(2000)]})


def test_settings_in_python(owner, north, commands):
    make_notes(owner, [BODY])
    commands.init(*TEXT)
    hits = Search("notes", ["body"], passages_per_row=3, passage_chars=100).run(north, "refunds")
    assert [(hit.key, "Refunds of kind" in hit.passage) for hit in hits] == [("1", True)] * 3


def test_a_chunk_that_is_scored_out_of_turn_is_returned_once(owner, north, commands, worker):
    make_notes(owner, [f"{prose(12)} A zebra.\n\n# Next\n{prose(11, 20)} A zebra."])
    commands.init(*TEXT)
    settings = {"reranker": worker.address, "rerank_depth": 1, "passages_per_row": 9}
    starts = [
        hit.passage_start for hit in Search("notes", ["body"], **settings).run(north, "zebra")
    ]
    assert len(starts) == len(set(starts)) >= 2


LINK = '<a class="external link" href="https://example.com/pages/other.html">link</a> '


@pytest.mark.parametrize("chars", [100, 300, 2000])
@pytest.mark.parametrize(
    "body",
    [
        f"<p>See {LINK * 9} for the zebra rule.</p>{'<p>More of it.</p>' * 300}",
        "Это предложение ни о чём. " * 99 + "Вот zebra. " + "Это предложение ни о чём. " * 99,
        f"{prose(60)} A zebra: ![](data:image/png;base64,{'Ab1' * 3000})",
    ],
    ids=["tags", "cyrillic", "data"],
)
def test_a_resized_passage_keeps_its_match_and_takes_in_no_data(
    owner, north, commands, body, chars
):
    make_notes(owner, [body])
    commands.init(*TEXT)
    (hit,) = Search("notes", ["body"], passage_chars=chars).run(north, "zebra")
    assert "zebra" in hit.passage and "Ab1" not in hit.passage and len(hit.passage) <= chars
    assert len(hit.passage) > chars / 2 or "<p>" in body
