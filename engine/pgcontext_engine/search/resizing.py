"""`passage_chars`: widening or narrowing a passage once it has been ranked."""

import re
from collections.abc import Iterable

from ..sources.keys import Key
from ..sources.rows import Passage, Span
from . import passages
from .passages import SENTENCE_END, Term

SPACE = re.compile(r"\s+")
# An end moves inwards by at most so many characters, to where a sentence or else a word ends.
MAX_SHIFT = 120


class Resizing:
    def __init__(self, chars: int, results: Iterable[tuple[Key, Span]]) -> None:
        """`results` are where the passages of all pages lie, so that none grows into another."""
        self._chars = chars
        self._spans: dict[Key, list[Span]] = {}
        for key, span in results:
            self._spans.setdefault(key, []).append(span)

    def context(self, key: Key, span: Span) -> Span:
        """Return the part of the text into which a passage within this span may grow."""
        start, end = max(span.start - self._chars, 0), span.end + self._chars
        for other in self._spans[key]:
            if other.end <= span.start:
                start = max(start, (other.end + span.start) // 2)
            elif other.start >= span.end:
                end = min(end, (span.end + other.start) // 2)
        return Span(start, end)

    def apply(self, passage: Passage, context: Passage, terms: list[Term]) -> Passage:
        spare = self._chars - len(passage.text)
        if spare < 0:
            best = passages.choose(
                passage, terms, starts_a_sentence=True, max_bytes=self._chars, head_bytes=0
            )
            return Passage(best.start, best.text[: self._chars])
        text, first = context.text, passage.start - context.start
        last = first + len(passage.text)
        start = max(first - max(spare // 2, spare - (len(text) - last)), 0)
        end = min(start + self._chars, len(text))
        if context.start + start:
            start = next(iter(_boundaries(text, start, min(start + MAX_SHIFT, first))), start)
        if end < len(text):
            end = next(reversed(_boundaries(text, max(end - MAX_SHIFT, last), end)), end)
        return Passage(context.start + start, text[start:end])


def _boundaries(text: str, start: int, end: int) -> list[int]:
    found = list(SENTENCE_END.finditer(text, start, end)) or SPACE.finditer(text, start, end)
    return [each.end() for each in found]
