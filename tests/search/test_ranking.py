"""What a search does with the rows that it found: passages, the blend, groups and pages."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pgcontext_engine.search import passages
from pgcontext_engine.sources.rows import Passage
from pgcontext_rerank import Search
from support.puppet import failure
from support.retrievers import define
from support.searches import answer, create, found, make_notes, outcome, search
from support.sql import SENTINEL, call, refused, register, respond, texts

FILLER = "Über das Wetter gibt es heute wenig zu sagen. " * 60
ANSWER = "Refunds reach your card within five days."


def scoring(chances):
    """A puppet's reply, with a score for each text."""
    return lambda envelope: respond(
        envelope, {each["occurrence_id"]: chances[each["text"]] for each in envelope["candidates"]}
    )


def test_the_passage_is_where_the_answer_is(host, owner, north, puppet):
    make_notes(owner, [f"{FILLER}{ANSWER} {FILLER}"])
    owner.execute("UPDATE notes SET title = 'Customer handbook'")
    create(owner, text_columns=["title", "body"], reranker="r")
    (row,) = search(north, "when do refunds reach me?")
    whole = f"Customer handbook\n{FILLER}{ANSWER} {FILLER}"
    assert ANSWER in row.passage and len(row.passage) < 600
    assert whole[row.passage_start :].startswith(row.passage)
    (scored,) = texts(puppet.envelopes[0])
    assert scored.startswith("Customer handbook") and scored.endswith(row.passage)
    more = call(north, "fetch_text", retriever="notes", key=row.key, start=row.passage_start)
    assert (more["text"], more["next_start"]) == (whole[row.passage_start :], None)


@given(
    st.lists(
        st.sampled_from(["fox. ", "owl ", "返金。", "é", "\n", " " * 99, "x" * 400, "🙂" * 90])
    ),
    st.sets(st.sampled_from(["fox", "owl", "返金", "e", "("])),
)
def test_a_passage_is_a_short_part_of_its_text(parts, words):
    text = "".join(parts)
    start, passage = passages.choose(
        Passage(0, text), passages.rarest_terms(dict.fromkeys(words, 1.0)), starts_a_sentence=True
    )
    assert text[start:].startswith(passage) and len(passage.encode()) <= 610
    if words == {"fox"} and text.startswith("fox. "):
        assert "fox" in passage


def test_fetch_text_reads_in_parts_as_the_caller(host, owner, north, connect):
    make_notes(owner, ["añb🙂c"])
    create(owner)
    asked = {"retriever": "notes", "key": "1", "max_chars": 2}
    parts = [call(north, "fetch_text", **asked, start=start) for start in (0, 2, 4, 9)]
    assert [(each["text"], each["next_start"], each["length"]) for each in parts] == [
        ("añ", 2, 5),
        ("b🙂", 4, 5),
        ("c", None, 5),
        ("", None, 5),
    ]
    with refused("42501") as hidden:
        call(connect("south"), "fetch_text", **asked)
    with refused("42501") as missing:
        call(north, "fetch_text", **asked | {"key": "2"})
    assert hidden.value.diag.message_primary == missing.value.diag.message_primary
    for wrong in ({"key": SENTINEL}, {"start": -1}, {"max_chars": 0}):
        with refused("22023"):
            call(north, "fetch_text", **asked | wrong)


def test_the_rerankers_logit_is_blended_with_the_first_stage(host, owner, north, puppet):
    chances = {"fox fox fox": 0.5, "fox owl": 0.52, "fox owl elk yak": 0.99}
    make_notes(owner, chances)
    create(owner)
    fused = {row.passage: row.score for row in search(north, "fox")}
    create(owner, reranker="r")
    puppet.reply = scoring(chances)
    rows = search(north, "fox")
    assert {row.passage: row.score for row in rows} == pytest.approx(
        {text: math.log(p / (1 - p)) + 3 * fused[text] for text, p in chances.items()}
    )
    assert ([row.key for row in rows], outcome(rows)) == (["3", "1", "2"], ("reranked", None))
    create(owner, reranker="r", min_score=0.51)
    assert found(north, "fox") == [3, 2]


def test_a_providers_scores_count_alike_on_any_scale(host, owner, admin, north, puppet):
    bodies = ["fox fox fox", "fox owl", "fox owl elk yak"]
    make_notes(owner, bodies)
    puppet.model["external"] = True
    register(admin, puppet.address, allowed_roles=["north"])
    with refused("42501"):
        create(owner, reranker="r")
    create(owner, reranker="r", allow_external=True)
    puppet.reply = scoring(dict(zip(bodies, (0.50, 0.51, 0.52), strict=True)))
    assert found(north, "fox") == [3, 2, 1]


def test_pages_follow_each_other_past_the_rerankers_depth(host, owner, north, puppet):
    make_notes(owner, ["fox " + " ".join(f"w{n}" for n in range(size)) for size in range(45)])
    create(owner, reranker="r")
    pages = [row for skip in range(0, 50, 10) for row in search(north, "fox", skip=skip)]
    assert pages == search(north, "fox", top_n=50)
    assert [row.rank for row in pages] == list(range(1, 46))
    assert sorted(int(row.key) for row in pages) == list(range(1, 46))
    assert [row.score for row in pages] == sorted((row.score for row in pages), reverse=True)
    with refused("54000"):
        search(north, "fox", skip=995)


def test_group_by_fills_the_page_with_documents(host, owner, north, puppet):
    make_notes(owner, ["fox fox"] * 400 + ["fox and other words"] * 12)
    owner.execute("UPDATE notes SET topic = CASE WHEN id <= 400 THEN 'long' ELSE id::text END")
    create(owner, columns=["topic"], group_by="topic", reranker="r")
    puppet.reply = scoring({"fox fox": 0.9, "fox and other words": 0.5})
    topics = [row.columns["topic"] for row in search(north, "fox")]
    assert len(set(topics)) == 10 and topics[0] == "long"
    owner.execute("UPDATE notes SET topic = NULL")
    assert len(search(north, "fox")) == 10


def test_a_reranker_that_is_down_degrades_the_search_visibly(host, owner, north, puppet):
    make_notes(owner, ["fox owl", "fox"])
    create(owner, reranker="r")
    puppet.reply = failure("timeout")
    rows = search(north, "fox")
    assert ([row.key for row in rows], outcome(rows)) == (
        ["2", "1"],
        ("degraded_reranker", "timeout"),
    )
    with refused("55000"):
        search(north, "fox", failure_policy="require_reranker")
    create(owner, reranker="r", failure_policy="require_reranker")
    with refused("55000"):
        search(north, "fox")


@pytest.mark.parametrize("change", ["tenant = 'south'", "body = 'fox, edited'"])
def test_a_row_that_changes_while_it_is_scored_is_left_out(host, owner, north, puppet, change):
    make_notes(owner, ["fox", "fox owl"])
    create(owner, reranker="r")
    puppet.meanwhile(lambda: owner.execute(f"UPDATE notes SET {change} WHERE id = 1"))
    rows = search(north, "fox")
    assert ([row.passage for row in rows], outcome(rows)) == (
        ["fox owl"],
        ("partial_reranked", "rows_changed"),
    )


def test_search_and_retrieve_agree(host, owner, north, puppet):
    make_notes(owner, ["fox", "fox owl", "elk"])
    create(owner, columns=["id"], reranker="r")
    fields = ("rank", "key", "score", "passage", "passage_start", "columns")
    assert [tuple(row[: len(fields)]) for row in search(north, "fox")] == [
        tuple(row[field] for field in fields) for row in answer(north, "fox")["rows"]
    ]


def test_search_runs_a_retriever_with_sql_branches(host, admin, north, puppet):
    define(admin)
    rows = search(north, "refunds", search="help")
    assert {row.passage for row in rows} == {"Refunds take five days", "Gift cards have no refunds"}


def test_an_empty_answer_that_may_be_incomplete_warns(owner, north):
    make_notes(owner, ["The Who"])
    create(owner)
    warnings = []
    north.add_notice_handler(lambda notice: warnings.append(notice.message_primary))
    assert (search(north, "zebra"), warnings) == ([], [])
    assert search(north, "The Who") == [] and "no_searchable_word" in warnings[0]


def test_with_real_models(host, serve, minilm, mini, owner, admin, north, commands):
    make_notes(
        owner,
        [
            "Save money on long orders: get free shipping.",
            "Refunds are paid within five working days.",
            "The Who play here tonight.",
            "Ask IT for a new laptop.",
        ],
    )
    address = serve(minilm, "--manifest", mini).address
    register(admin, address)
    call(admin, "register_embedder", embedder="e", address=address)
    commands.init("notes", "--text", "body", "--dimensions", 384)
    create(owner, embedder="e", reranker="r")
    commands.run("embed", "notes")
    firsts = [found(north, each)[0] for each in ("when am I reimbursed?", "The Who", "IT")]
    assert firsts == [2, 3, 4]


@pytest.mark.parametrize(
    ("kind", "same"),
    [("numeric", ("1.0", "1.00")), ("citext", ("A", "a")), ("char(3)", ("a", "a "))],
)
def test_groups_go_by_the_columns_own_equality(host, admin, owner, north, kind, same):
    admin.execute("CREATE EXTENSION citext")
    make_notes(owner, ["fox", "fox"])
    owner.execute("UPDATE notes SET topic = (%s::text[])[id]", [list(same)])
    owner.execute(f"ALTER TABLE notes ALTER topic TYPE {kind} USING topic::{kind}")
    create(owner, group_by="topic")
    assert found(north, "fox") == [1]


@pytest.mark.parametrize("function", ["search", "rerank"])
def test_degraded_calls_leave_one_line_in_the_servers_log(
    owner, north, puppet, server_log, function
):
    make_notes(owner, ["fox"])
    create(owner, reranker="r")
    sql = f"SELECT * FROM pgcontext.search('notes', 'fox {SENTINEL}')"
    if function == "rerank":
        sql = f"""SELECT * FROM pgcontext.rerank(
            'notes', 'text', '{SENTINEL}', ARRAY[1], 'r', failure_policy => 'allow_fused_fallback')"""
    north.execute(sql)
    puppet.reply = failure("timeout")
    for _ in range(20):
        north.execute(sql)
    (line,) = (each for each in server_log().splitlines() if "WARNING" in each)
    assert "timeout" in line and f"trace_id {puppet.envelopes[1]['request_id']:032x}" in line
    assert SENTINEL not in server_log()


def test_deep_pages_agree_and_a_deep_rerank_is_whole(owner, north, puppet):
    make_notes(owner, ["fox " * (n % 7 + 1) + f"w{n} " * (n % 2) for n in range(400)])
    owner.execute("ALTER TABLE notes ADD v real[]; UPDATE notes SET v = ARRAY[1, id % 89]")
    create(owner, vector_column="v")
    pages = [search(north, "fox", top_n=80, skip=n, vector=[1, 0]) for n in range(0, 400, 80)]
    assert sorted(int(row.key) for page in pages for row in page) == list(range(1, 401))
    create(owner, reranker="r", rerank_depth=300)
    assert answer(north, "fox")["rerank"]["candidates"] == 300


def test_the_next_page_is_never_one_that_is_refused(owner, north):
    make_notes(owner, ["fox"] * 1100)
    create(owner)
    pages = [Search.registered("notes").run(north, "fox", top_n=30, skip=n) for n in (930, 960)]
    assert [each.next_skip for each in pages] == [960, None]


@pytest.mark.parametrize("others", [0, 30])
@pytest.mark.parametrize("place", [2, 4, 19])
def test_a_group_gives_the_row_that_is_best_without_groups(
    host, owner, north, puppet, place, others
):
    bodies = ["fox" + " owl" * n for n in range(40 + others)]
    make_notes(owner, bodies)
    owner.execute("UPDATE notes SET topic = CASE WHEN id <= 40 THEN 'long' ELSE id::text END")
    puppet.reply = scoring(dict.fromkeys(bodies, 0.1) | {bodies[place]: 0.99})
    create(owner, reranker="r")
    alone = search(north, "fox")[0]
    create(owner, reranker="r", group_by="topic")
    grouped = search(north, "fox")
    assert (grouped[0], alone.key, len(grouped)) == (alone, str(place + 1), 10 if others else 1)


def test_further_groups_are_reranked_only_as_far_as_the_model_allows(host, owner, north, puppet):
    make_notes(owner, ["fox fox"] * 30 + ["fox and other words"] * 12)
    owner.execute("UPDATE notes SET topic = CASE WHEN id <= 30 THEN 'long' ELSE id::text END")
    create(owner, group_by="topic", reranker="r")
    for allowed, scored in ((512, 29), (22, 22), (20, 20)):
        puppet.model["max_candidates"] = allowed
        given = answer(north, "fox")
        assert (given["rerank"]["candidates"], len(given["rows"]), given["complete"]) == (
            scored,
            10,
            True,
        )


@pytest.mark.parametrize("allowed", [20, 512])
def test_min_score_leaves_as_many_groups_as_the_reranker_reads(host, owner, north, puppet, allowed):
    make_notes(owner, ["fox fox"] * 30 + ["fox and other words"] * 30)
    owner.execute("UPDATE notes SET topic = CASE WHEN id <= 30 THEN 'long' ELSE id::text END")
    puppet.model["max_candidates"] = allowed
    create(owner, group_by="topic", reranker="r", min_score=0)
    assert len(found(north, "fox", top_n=50)) == 20


def test_one_large_group_does_not_keep_the_others_from_being_fused(owner, north):
    make_notes(owner, ["fox fox fox"] * 120 + ["fox fox owl", "owl", "fox fox owl cat"])
    owner.execute(
        """ALTER TABLE notes ADD v real[];
        UPDATE notes SET topic = greatest(id, 120), v = CASE id
            WHEN 121 THEN '{-1, 0}' WHEN 122 THEN '{1, 0.2}' WHEN 123 THEN '{1, 0.21}'
            ELSE ARRAY[1, id / 10000.0] END"""
    )
    create(owner, vector_column="v", group_by="topic")
    assert found(north, "fox", vector=[1.0, 0.0])[:2] == [1, 123]  # Both branches rate it well.
