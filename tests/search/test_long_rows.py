"""Passages of long rows, of which only a part leaves the database."""

from itertools import pairwise

import pytest

from pgcontext_engine.search import passages
from pgcontext_rerank import Search
from pgcontext_rerank.database.session import ClientSession
from support.retrievers import branch, define
from support.searches import create, make_notes, search
from support.sql import call, texts


@pytest.mark.parametrize(
    ("filler", "sentence", "question"),
    [
        ("Nothing of note happens here. ", "Refunds are paid in five days.", "refund"),
        ("ok\n", "Refunds are ok in five days.", "ok refunds"),
        ("Über das Wetter gibt es wenig zu sagen. ", "Das Büro ist in ZÜRICH.", "zurich"),
        ("A part of the party departs. ", "The art is upstairs.", "art"),
        ("今天的天气很好。", "退款将在五天内到账。", "退款"),
        ("🙂é", " It costs 20417 (net). ", "20417 (net)"),
    ],
)
@pytest.mark.parametrize("share", [0, 0.5, 1])
def test_the_passage_of_a_long_row_is_where_the_answer_is(
    host, owner, north, puppet, filler, sentence, question, share
):
    count = 36_000 // len(filler)
    body = filler * int(count * share) + f"{sentence} " + filler * int(count * (1 - share))
    make_notes(owner, [body])
    owner.execute("UPDATE notes SET title = 'Handbook'")
    create(owner, text_columns=["title", "body"], reranker="r")
    (row,) = search(north, question)
    assert sentence.strip() in row.passage and len(row.passage.encode()) <= 610
    assert f"Handbook\n{body}"[row.passage_start :].startswith(row.passage)
    (scored,) = texts(puppet.envelopes[0])
    assert scored.startswith("Handbook") and scored.endswith(row.passage)


def test_a_sql_branchs_rows_get_passages_within_max_text_chars(host, admin, owner, north):
    owner.execute(
        "UPDATE docs SET body = repeat('Nothing here. ', 4000) || 'Refunds soon.' WHERE id = 1"
    )
    define(admin, rerank=None, branches=[branch("SELECT id FROM docs WHERE id < 3 ORDER BY id")])
    long, short = search(north, "refunds", search="help")
    assert long.passage.endswith("Refunds soon.") and short.passage == "Refunds take five days"
    source = {"collection": "docs", "source_name": "body", "text_column": "body"}
    call(owner, "register_semantic_rerank_source", **source, max_text_chars=40_000)
    assert search(north, "refunds", search="help")[0].passage_start == 0


def test_only_a_part_of_a_long_row_is_read(owner, north, commands, puppet, monkeypatch):
    make_notes(owner, ["Nothing here. " * 6000 + "Refunds soon. " + "Nothing here. " * 50_000] * 10)
    commands.init("notes", "--text", "body")
    step, received = ClientSession.step, []

    def counting(session, *statements):
        received.append(len(repr(answers := step(session, *statements))))
        return answers

    monkeypatch.setattr(ClientSession, "step", counting)
    hits = Search("notes", ["body"], reranker=puppet.address).run(north, "refunds")
    assert ["Refunds soon." in hit.passage and hit.truncated for hit in hits] == [True] * 10
    assert sum(received) < 250_000  # The rows have 7.8 MB.


@pytest.mark.parametrize("line", ["ok\n", "a. ", "。", "\n", "x"])
def test_short_lines_make_no_more_sentences_than_prose(line):
    spans = passages._sentences(line * 9000)
    assert len(spans) <= len(line) * 9000 / 32 + 3
    assert all(first[1] == second[0] for first, second in pairwise(spans))


def test_choosing_passages_can_be_cancelled_between_rows(owner, north, monkeypatch):
    make_notes(owner, ["a fox. " * 200, "a fox or an owl. " * 200, "a fox. " * 200, "short fox"])
    checks = []
    monkeypatch.setattr(ClientSession, "check_for_interrupts", lambda _: checks.append(1))
    assert len(Search("notes", ["body"]).run(north, "fox")) == 4
    assert len(checks) == 3  # One for each long row.
