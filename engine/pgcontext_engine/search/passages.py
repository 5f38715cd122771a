"""Choosing the part of a text that answers a question best.

A short answer drowns in a long text, and a model's time grows with what it reads. So a search
scores one passage of each row, and returns it for citing. The choice rests on where the
question's rarer words gather. A text that has none of them gives its start.
"""

import math
import re
import unicodedata
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping
from itertools import accumulate
from typing import NamedTuple

from .. import values

# Sizes are in UTF-8 bytes, which follow tokens more closely than characters do across scripts.
PASSAGE_BYTES = 500
HEAD_BYTES = 110
LONGEST_SENTENCE = 320
MOST_WORDS = 48
# Shorter stems must be whole words.
SHORTEST_PREFIX = 4
SENTENCE_END = re.compile(r"[.!?\u061f\u0964]\s+|[\u3002\uff01\uff1f\n]\s*")
ACCENTS = re.compile(r"(?<![\u0400-\u04ff])[\u0300-\u036f\u00ad]+")
FIRST_UNSPACED = "\u3005"


class Passage(NamedTuple):
    #: In characters, from 0.
    start: int
    text: str


class Chooser:
    def __init__(self, rarities: Mapping[str, float], check: Callable[[], None]) -> None:
        """`rarities` weigh the question's words, which are stems as PostgreSQL gives them.
        `check` lets a cancellation raise, since a long text takes a while."""
        self._check = check
        self._chosen: dict[str, Passage] = {}
        rarest = sorted(rarities.items(), key=lambda each: (-each[1], each[0]))[:MOST_WORDS]
        self._words = [(*_matcher(stem), rarity) for stem, rarity in rarest]

    def passage(self, text: str) -> Passage:
        if values.byte_length(text) <= HEAD_BYTES + PASSAGE_BYTES:
            return Passage(0, text)
        if text not in self._chosen:
            self._check()
            self._chosen[text] = self._choose(text)
        return self._chosen[text]

    def _choose(self, text: str) -> Passage:
        spans = list(_sentences(text))
        sentences = [text[start:end] for start, end in spans]
        offsets = [0, *accumulate(map(values.byte_length, sentences))]
        hits = self._hits(sentences)

        def end_of(first: int) -> int:
            """A passage from the very start also has the room of a head."""
            room = PASSAGE_BYTES + (0 if first else HEAD_BYTES)
            return bisect_right(offsets, offsets[first] + room) - 1

        def worth(first: int) -> float:
            """Each word counts most for its first sentence, and a little more for each other."""
            strongest: dict[int, float] = {}
            total: dict[int, float] = {}
            for index in range(first, end_of(first)):
                nearness = 1 - (offsets[index] - offsets[first]) / PASSAGE_BYTES / 4
                for word, weight in hits[index].items():
                    strongest.setdefault(word, weight * nearness)
                    total[word] = total.get(word, 0) + weight * nearness
            return sum(strongest.values()) + sum(map(math.sqrt, total.values())) / 2

        first = max((index for index, found in enumerate(hits) if found or not index), key=worth)
        last = end_of(first)
        while first and offsets[last] - offsets[first - 1] <= PASSAGE_BYTES:
            first -= 1  # There is room left for what leads up to it.
        return Passage(spans[first][0], text[spans[first][0] : spans[last - 1][1]].rstrip())

    def excerpt(self, text: str) -> str:
        """What the reranker reads: the passage, after the text's start, which says what it is about."""
        start, passage = self.passage(text)
        head = values.truncate(text[:start], HEAD_BYTES)
        if len(head) < start:
            head = head.rpartition(" ")[0] or head
        return f"{head.rstrip()} {passage}".lstrip()

    def _hits(self, sentences: list[str]) -> list[dict[int, float]]:
        """For each sentence, the weight of each word that it has. One that is in every sentence
        tells them apart less."""
        folded = [_fold(each) for each in sentences]
        hits: list[dict[int, float]] = [{} for _ in sentences]
        for word, (part, pattern, rarity) in enumerate(self._words):
            holders = [n for n, each in enumerate(folded) if part in each and pattern.search(each)]
            for index in holders:
                hits[index][word] = rarity * math.log((len(sentences) + 2) / (len(holders) + 1))
        return hits


def _matcher(stem: str) -> tuple[str, re.Pattern[str]]:
    """What a sentence must contain, and a pattern that says for sure."""
    stem = _fold(stem)
    if stem >= FIRST_UNSPACED:
        return stem, re.compile("")
    if len(stem) < SHORTEST_PREFIX:
        return stem, re.compile(rf"(?<![a-z0-9]){re.escape(stem)}(?:e?s|ed|ing)?(?![a-z0-9])")
    part = stem[:-1] if stem[-1] in "ie" else stem  # The stem of "study" is "studi".
    return part, re.compile(rf"(?<![a-z0-9]){re.escape(part)}")


def _fold(text: str) -> str:
    if not text.isascii():
        text = unicodedata.normalize("NFC", ACCENTS.sub("", unicodedata.normalize("NFKD", text)))
    return text.lower()


def _sentences(text: str) -> Iterator[tuple[int, int]]:
    """Each start and end. An endless sentence is split, at a space if it has one."""
    start = 0
    for end in (*(each.end() for each in SENTENCE_END.finditer(text)), len(text)):
        while start < end:
            rest = text[start : min(end, start + LONGEST_SENTENCE)]
            size = len(fits := values.truncate(rest, LONGEST_SENTENCE))
            if start + size < end:
                size = fits.rfind(" ", size // 2) + 1 or size
            yield start, start + size
            start += size
