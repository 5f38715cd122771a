"""Passages of long rows, of which only a part leaves the database."""

from itertools import pairwise

import pytest

from pgcontext_engine.search import passage_reader, passages
from pgcontext_rerank import Search
from pgcontext_rerank.database.session import ClientSession
from support.retrievers import branch, define
from support.searches import create, make_notes, search
from support.sql import call, register, texts

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("filler", "sentence", "question"),
    [
        ("Nothing of note happens here. ", "Refunds are paid in five days.", "refund"),
        ("ok\n", "Refunds are ok in five days.", "ok refunds"),
        ("Über das Wetter gibt es wenig zu sagen. ", "Das Büro ist in ZÜRICH.", "zurich"),
        ("A part of the party departs. ", "The art is upstairs.", "art"),
        ("今天的天气很好。", "退款将在五天内到账。", "退款"),
        ("Nothing of note happens here. ", "See ΟΔΟΣ 5.", "ΟΔΟΣ"),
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


@pytest.mark.parametrize("is_indexed", [True, False])
def test_only_a_part_of_a_long_row_is_read(owner, north, commands, worker, monkeypatch, is_indexed):
    make_notes(owner, ["Nothing here. " * 6000 + "Refunds soon. " + "Nothing here. " * 50_000] * 10)
    if is_indexed:
        commands.init("notes", "--text", "body")
    step, received = ClientSession.step, []

    def counting(session, *statements):
        received.append(len(repr(answers := step(session, *statements))))
        return answers

    monkeypatch.setattr(ClientSession, "step", counting)
    hits = Search("notes", ["body"], reranker=worker.address).run(north, "refunds")
    assert [hit.truncated for hit in hits] == [not is_indexed] * 10
    assert sum("Refunds soon." in hit.passage for hit in hits) == 10
    assert sum(received) < 250_000  # The rows have 7.8 MB.


@pytest.mark.parametrize("line", ["ok\n", "a. ", "。", "\n", "x"])
def test_short_lines_make_no_more_sentences_than_prose(line):
    spans = passages._sentences(line * 9000, passages.MAX_SENTENCE_BYTES)
    assert len(spans) <= len(line) * 9000 / 32 + 3
    assert all(first[1] == second[0] for first, second in pairwise(spans))


def test_choosing_passages_can_be_cancelled_between_rows(owner, north, monkeypatch):
    make_notes(owner, ["a fox. " * 200, "a fox or an owl. " * 200, "a fox. " * 200, "short fox"])
    checks = []
    monkeypatch.setattr(ClientSession, "check_for_interrupts", lambda _: checks.append(1))
    assert len(Search("notes", ["body"]).run(north, "fox")) == 4
    assert len(checks) == 3  # One for each long row.


def test_any_term_of_a_long_question_finds_the_passage(owner, north):
    rare = " ".join(f"word{n}" for n in range(30))
    make_notes(owner, ["Nothing here. " * 4000 + "Refunds soon.", "refunds", rare])
    create(owner)
    by_key = {row.key: row.passage for row in search(north, f"{rare} refunds")}
    assert by_key["1"].endswith("Refunds soon.")


@pytest.mark.parametrize("count", [200, 4000])
def test_past_the_timeout_a_row_gives_its_opening_and_says_so(owner, north, monkeypatch, count):
    make_notes(owner, ["Nothing here. " * count + "Refunds soon.", "Refunds."])
    owner.execute("ALTER POLICY own_tenant ON notes USING (pg_sleep(0.002) IS NOT NULL)")
    monkeypatch.setattr(passage_reader, "GRACE_SECONDS", -1)
    notes = Search("notes", ["body"])
    for timeout, is_late in ((None, False), (1, True)):
        short, long = notes.run(north, "refunds", timeout_millis=timeout)
        assert (long.passage_start == 0, long.truncated) == (is_late, is_late)
        assert (short.passage, short.truncated) == ("Refunds.", False)


@pytest.mark.parametrize(
    ("encoding", "word"),
    [
        ("SQL_ASCII", "환불 refund"),
        ("EUC_KR", "\uff21\uff22"),
        ("LATIN1", "refundé"),
        ("UTF8", "Москва"),
    ],
)
def test_passages_and_offsets_in_any_encoding_and_the_c_locale(
    cluster, admin, shared_worker, shared_manifest, encoding, word
):
    name = f"passages_in_{encoding.lower()}"
    admin.execute(f"CREATE DATABASE {name} TEMPLATE template0 ENCODING '{encoding}' LOCALE 'C'")
    with cluster.connect(name) as other:
        other.execute("SET client_encoding = 'UTF8'")
        other.execute("CREATE EXTENSION IF NOT EXISTS pgcontext_rerank CASCADE")
        other.execute("CREATE TABLE notes (id int PRIMARY KEY, body text)")
        sentence = f"See {word} here."
        bodies = {"1": sentence, "2": f"No {word[-1]} here. " * 5000 + sentence}
        other.execute("INSERT INTO notes VALUES (1, %s), (2, %s)", list(bodies.values()))
        register(other, shared_worker(shared_manifest).address)
        create(other, reranker="r")
        rows = search(other, word)
        assert len(rows) == 2
        for row in rows:
            assert row.passage.endswith(sentence)
            assert bodies[row.key][row.passage_start :] == row.passage
        fetched = call(other, "fetch_text", retriever="notes", key="1", start=4, max_chars=1)
        assert (fetched["text"], fetched["length"]) == (word[0], len(sentence))


@pytest.mark.parametrize(("word", "question"), [("Gießen", "Giessen"), ("Łódź", "Lodz")])
def test_another_spelling_finds_the_passage(owner, north, word, question):
    make_notes(owner, ["Nothing here. " * 4000 + f"It is in {word}."])
    (row,) = Search("notes", ["body"]).run(north, question)
    assert word in row.passage
