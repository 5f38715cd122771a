"""Choosing which parts of a text to score, when it is too long for the model.

A short answer drowns in a long window, and counts for most at a window's start. So windows
are short, and start at the sentences where the text is most like the query. The choice
depends on the query and that one text alone.
"""

import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

Tokens = NDArray[np.int64]
Vectors = NDArray[np.float32]
# Where each token starts and ends in its text.
Spans = Sequence[tuple[int, int]]

# In tokens: a page's worth and a sentence's worth, taken in turn.
WIDTHS = (224, 64)
SHORTEST_SENTENCE, LONGEST_SENTENCE = 4, 48
MAX_QUERY_TOKENS = 96
SENTENCE_END = re.compile(r"[.!?؟।]\s+|[。！？\n]")
# Word vectors less alike than this are unrelated.
UNRELATED = 0.3
# At this length, attention costs as much as the rest of the model.
ATTENTION_PARITY = 400


def pair_cost(tokens: float) -> float:
    return tokens * (1 + tokens / ATTENTION_PARITY)


class Windows:
    def __init__(
        self, embed: Callable[[Tokens], Vectors], room: int, max_windows: int, preamble: int = 0
    ) -> None:
        """`room` is how many tokens of query and text fit in one pair. Each query begins with a
        `preamble` of that many, which is an instruction."""
        self._embed = embed
        self._room = room
        self._preamble = preamble
        self._max_windows = max_windows

    def plan(
        self, query: Tokens, text: str, tokens: Tokens, spans: Callable[[], Spans]
    ) -> tuple[int, list[slice]]:
        """How many of the query's tokens to keep, and the text's tokens to pair them with."""
        query_length = min(len(query), max(self._room // 2, self._room - len(tokens)))
        is_blank = query_length <= self._preamble
        if query_length + len(tokens) <= self._room or not self._max_windows or is_blank:
            return query_length, [slice(0, self._room - query_length)]
        query_length = min(query_length, self._preamble + MAX_QUERY_TOKENS)
        fits = self._room - query_length
        if len(tokens) <= fits:
            return self._room - len(tokens), [slice(None)]
        starts = _sentence_starts(text, spans())
        rest = int(starts[starts <= fits][-1])
        if len(tokens) - rest <= min(WIDTHS[0], fits) and self._max_windows > 1:
            # Short windows score higher. A text that just fails to fit must not gain by that.
            return query_length, [slice(0, fits), slice(rest, None)]
        likeness = self._likeness(query[self._preamble : query_length], tokens, starts)
        widths = [min(width, self._room - query_length) for width in WIDTHS]
        rankings = [_best_windows(likeness, starts, width) for width in widths]
        windows = (next(rankings[turn % len(widths)], None) for turn in range(self._max_windows))
        return query_length, [window for window in windows if window]

    def _likeness(self, query: Tokens, tokens: Tokens, starts: Tokens) -> Vectors:
        """For each sentence and each query token: how alike they are, times how rare that is
        in this text. Word vectors also match inflections and near synonyms, in any language."""
        vocabulary, places = np.unique(tokens, return_inverse=True)
        cosines = _unit(self._embed(vocabulary)) @ _unit(self._embed(np.unique(query))).T
        alike = np.clip((cosines - UNRELATED) / (1 - UNRELATED), 0, 1)[places]
        by_sentence: Vectors = np.maximum.reduceat(alike, starts)
        rarity: Vectors = np.log((len(starts) + 2) / (by_sentence.sum(axis=0) + 1))
        return by_sentence * rarity


def _unit(vectors: Vectors) -> Vectors:
    unit: Vectors = vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-9)
    return unit


def _sentence_starts(text: str, spans: Spans) -> Tokens:
    """As token positions. Tiny sentences are joined, and endless ones are split."""
    ends = [end for _, end in spans]
    found = np.searchsorted(ends, [match.end() for match in SENTENCE_END.finditer(text)], "right")
    starts = [0]
    for start in (*found.tolist(), len(spans)):
        while start - starts[-1] > LONGEST_SENTENCE:
            starts.append(starts[-1] + LONGEST_SENTENCE * 2 // 3)
        if starts[-1] + SHORTEST_SENTENCE <= start < len(spans):
            starts.append(start)
    return np.array(starts)


def _best_windows(likeness: Vectors, starts: Tokens, width: int) -> Iterator[slice]:
    """Windows of one width, best first, overlapping by half at most."""
    strongest, total = likeness.copy(), likeness.copy()
    for lag in range(1, min(len(starts), width // SHORTEST_SENTENCE)):
        distance = starts[lag:] - starts[:-lag]
        # A later sentence counts for less, and one that the window cuts short for nothing.
        weight = np.where(distance < width - 12, 1 - distance / width / 2, 0)
        if not weight.any():
            break
        later = likeness[lag:] * weight[:, None]
        strongest[:-lag] = np.maximum(strongest[:-lag], later)
        total[:-lag] += later
    scores = strongest.sum(axis=1) + np.sqrt(total).sum(axis=1) / 2
    while scores.max() >= 0:
        start = int(starts[scores.argmax()])
        yield slice(start, start + width)
        scores[np.abs(starts - start) <= width // 2] = -1
