"""Choosing the passage of a text that answers a question best.

A short answer drowns in a long text, and a model's time grows with what it reads. So a search
scores one passage of each row, and returns it for citing. It is where the question's rarer terms
gather. A text that has none of them gives its start.
"""

import math
import re
from bisect import bisect_right
from collections.abc import Mapping
from itertools import accumulate, dropwhile
from typing import NamedTuple

from .. import markup, values
from ..analysis import words
from ..sources.rows import Passage, Span

# Sizes are in UTF-8 bytes, which follow tokens more closely than characters do across scripts.
PASSAGE_BYTES = 500
#: The reranker also reads this much of the text's start, which says what it is about.
HEAD_BYTES = 110
OPENING_BYTES = HEAD_BYTES + PASSAGE_BYTES
MAX_SENTENCE_BYTES = 320
# Short lines are joined until any three sentences have this length, so a log is as quick as prose.
MIN_CHARS_IN_THREE = 96
MAX_TERMS = 48
# Shorter stems must match whole words.
MIN_PREFIX_CHARS = 4
SENTENCE_END = re.compile(r"[.!?\u061f\u0964]\s+|[\u3002\uff01\uff1f\n](?<!-\n)\s*")
FIRST_CJK = "\u3005"


class TermMatcher(NamedTuple):
    """A term of the question, as it is found in lower-case text without accents."""

    substring: str
    #: A text that has the substring must also match this, which Python and PostgreSQL read alike.
    pattern: str
    idf: float


def rarest_terms(idf: Mapping[str, float], *, keep_case: bool = False) -> list[TermMatcher]:
    """Return the terms to choose passages by, given the idf of each of the question's lexemes."""
    rarest = sorted(idf, key=lambda lexeme: (-idf[lexeme], lexeme))[:MAX_TERMS]
    return [
        TermMatcher(*_matcher(lexeme if keep_case else words.normalize(lexeme)), idf[lexeme])
        for lexeme in rarest
    ]


def choose(
    part: Passage,
    terms: list[TermMatcher],
    *,
    starts_a_sentence: bool,
    max_bytes: int = PASSAGE_BYTES,
    head_bytes: int = HEAD_BYTES,
) -> Passage:
    """Return the best passage of a part of a row's text. Its markup counts for nothing."""
    offset, plain = part.start, markup.strip(part.text, max_gap=max_bytes + head_bytes)
    text = plain.text
    if values.byte_length(text) <= max_bytes + head_bytes and not plain.has_markup:
        return part
    spans = _sentences(text, min(max_bytes, MAX_SENTENCE_BYTES))
    spans = spans[bool(offset and not starts_a_sentence and len(spans) > 1) :]
    spans = list(dropwhile(lambda span: text[slice(*span)].isspace(), spans)) or spans
    sentences = [text[start:end] for start, end in spans]
    byte_offsets = [0, *accumulate(map(values.byte_length, sentences))]
    weights = _term_weights(sentences, terms)

    def end_of(first: int) -> int:
        # A passage at the start of the text includes the head, so it may be that much longer.
        room = max_bytes + (0 if first or offset else head_bytes)
        return bisect_right(byte_offsets, byte_offsets[first] + room) - 1

    def score(first: int) -> float:
        """Count each term in full for its first sentence, and a little more for each other."""
        earliest: dict[int, float] = {}
        total: dict[int, float] = {}
        for index in range(first, end_of(first)):
            decay = 1 - (byte_offsets[index] - byte_offsets[first]) / PASSAGE_BYTES / 4
            for term, weight in weights[index].items():
                earliest.setdefault(term, weight * decay)
                total[term] = total.get(term, 0) + weight * decay
        return sum(earliest.values()) + sum(map(math.sqrt, total.values())) / 2

    first = max((index for index, found in enumerate(weights) if found or not index), key=score)
    last = end_of(first)
    while first and byte_offsets[last] - byte_offsets[first - 1] <= max_bytes:
        first -= 1  # There is room left for what leads up to it.
    chosen = text[spans[first][0] : spans[last - 1][1]]
    start = spans[first][0] + len(chosen) - len(chosen.lstrip())
    end = max(start, spans[first][0] + len(chosen.rstrip()))
    return part.part(Span(offset + plain.original(start), offset + plain.original(end)))


def choose_several(part: Passage, terms: list[TermMatcher], count: int) -> dict[Span, float]:
    """Return the best passages that do not overlap, each with the share of the terms' idf that it has."""

    def best_of(start: int, end: int) -> list[tuple[float, Span, Span]]:
        passage = choose(part.part(Span(start, end)), terms, starts_a_sentence=start > part.start)
        text = _searchable(passage.text)
        idf = sum(
            each.idf for each in terms if each.substring in text and re.search(each.pattern, text)
        )
        return [(idf, passage.span, Span(start, end))] if idf or not chosen else []

    chosen: dict[Span, float] = {}
    options = best_of(*part.span)
    while options and len(chosen) < count:
        options.remove(best := max(options, key=lambda each: each[0]))
        chosen[best[1]], (_, passage, around) = best[0], best
        options += best_of(around.start, passage.start) + best_of(passage.end, around.end)
    return {span: idf / (max(chosen.values()) or 1) for span, idf in chosen.items()}


def with_head(opening: str, passage: Passage) -> str:
    """Return what the reranker reads: the start of the text, and then the passage."""
    before = markup.strip(opening[: passage.start]).text
    if len(opening) < passage.start:  # The opening may end within a tag, a script or data.
        before = re.sub(r"\S+$", "", before.partition("<")[0][: 2 * HEAD_BYTES])
    head = values.truncate(before, HEAD_BYTES)
    if len(head) < len(before):
        head = head.rpartition(" ")[0] or head
    return markup.unescape(f"{head.rstrip()} {markup.strip(passage.text).text}".lstrip())


def _term_weights(sentences: list[str], terms: list[TermMatcher]) -> list[dict[int, float]]:
    """Return the weight of each term in each sentence. A term that is in many of them weighs less."""
    normalized = list(map(_searchable, sentences))
    weights: list[dict[int, float]] = [{} for _ in sentences]
    for term, (substring, pattern, idf) in enumerate(terms):
        found = [
            n for n, each in enumerate(normalized) if substring in each and re.search(pattern, each)
        ]
        for index in found:
            weights[index][term] = idf * math.log((len(sentences) + 2) / (len(found) + 1))
    return weights


def _matcher(stem: str) -> tuple[str, str]:
    if stem >= FIRST_CJK:
        return stem, ""
    if len(stem) < MIN_PREFIX_CHARS:
        return stem, rf"[^a-z0-9]{re.escape(stem)}(?:e?s|ed|ing)?[^a-z0-9]"
    prefix = stem[:-1] if stem[-1] in "ie" else stem  # The stem of "study" is "studi".
    return prefix, rf"[^a-z0-9]{re.escape(prefix)}"


def _searchable(text: str) -> str:
    """Return a text in which to look for terms, with about the spellings that the analyzer adds."""
    text = markup.unescape(text)
    return words.normalize(
        f" {' '.join(dict.fromkeys([text, words.joined(text), words.CASE_BOUNDARY.sub(' ', text)]))} "
    )


def _sentences(text: str, max_bytes: int) -> list[tuple[int, int]]:
    """Return each sentence's start and end. A long one is split, at a space if it has one."""
    spans: list[tuple[int, int]] = []
    start = 0
    while start < len(text):
        earliest = max(start, spans[-2][0] + MIN_CHARS_IN_THREE) if len(spans) > 1 else start
        match = SENTENCE_END.search(text, earliest)
        end = match.end() if match else len(text)
        while start < end:
            rest = text[start : min(end, start + max_bytes)]
            size = len(fitting := values.truncate(rest, max_bytes))
            if start + size < end:
                size = fitting.rfind(" ", size // 2) + 1 or size
            spans.append((start, start + size))
            start += size
    return spans
