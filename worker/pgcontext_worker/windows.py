"""Choosing which windows of a text to score, when it is too long for the model.

A short answer scores low in a long window, and scores highest at a window's start. So windows
are short, and start at the sentences that are most similar to the query. The choice depends
only on the query and that one text.
"""

import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

Tokens = NDArray[np.int64]
Vectors = NDArray[np.float32]
# These are the character offsets at which each token starts and ends.
Spans = Sequence[tuple[int, int]]

# Windows alternate between about a page and about a sentence, measured in tokens.
WINDOW_WIDTHS = (224, 64)
MIN_SENTENCE_TOKENS, MAX_SENTENCE_TOKENS = 4, 48
MAX_QUERY_TOKENS = 96
SENTENCE_END = re.compile(r"[.!?؟।]\s+|[。！？\n]")
# Tokens whose embeddings have a lower cosine than this count as unrelated.
MIN_COSINE = 0.3
# At this many tokens, attention costs as much as the rest of the model.
ATTENTION_BREAK_EVEN = 400


def pair_cost(tokens: float) -> float:
    return tokens * (1 + tokens / ATTENTION_BREAK_EVEN)


class WindowSelector:
    def __init__(
        self, embed: Callable[[Tokens], Vectors], budget: int, max_windows: int, prefix_len: int = 0
    ) -> None:
        """A pair holds `budget` tokens. A query's first `prefix_len` are the instruction."""
        self._embed = embed
        self._budget = budget
        self._prefix_len = prefix_len
        self._max_windows = max_windows

    def plan(
        self, query: Tokens, text: str, tokens: Tokens, spans: Callable[[], Spans]
    ) -> tuple[int, list[slice]]:
        """Return how many query tokens to keep, and the slices of the text to pair them with."""
        query_len = min(len(query), max(self._budget // 2, self._budget - len(tokens)))
        is_blank = query_len <= self._prefix_len
        if query_len + len(tokens) <= self._budget or not self._max_windows or is_blank:
            return query_len, [slice(0, self._budget - query_len)]
        query_len = min(query_len, self._prefix_len + MAX_QUERY_TOKENS)
        text_budget = self._budget - query_len
        if len(tokens) <= text_budget:
            return self._budget - len(tokens), [slice(None)]
        starts = _sentence_starts(text, spans())
        tail_start = int(starts[starts <= text_budget][-1])
        if len(tokens) - tail_start <= min(WINDOW_WIDTHS[0], text_budget) and self._max_windows > 1:
            # Short windows score higher, which would favour a text that is barely too long.
            return query_len, [slice(0, text_budget), slice(tail_start, None)]
        similarity = self._similarity(query[self._prefix_len : query_len], tokens, starts)
        widths = [min(width, self._budget - query_len) for width in WINDOW_WIDTHS]
        rankings = [_best_windows(similarity, starts, width) for width in widths]
        windows = (next(rankings[n % len(widths)], None) for n in range(self._max_windows))
        return query_len, [window for window in windows if window]

    def _similarity(self, query: Tokens, tokens: Tokens, starts: Tokens) -> Vectors:
        """Return each sentence's similarity to each query token, weighted by the token's IDF.

        Comparing embeddings also matches inflections and near synonyms, in any language.
        """
        vocabulary, inverse = np.unique(tokens, return_inverse=True)
        cosines = _normalize(self._embed(vocabulary)) @ _normalize(self._embed(np.unique(query))).T
        by_token = np.clip((cosines - MIN_COSINE) / (1 - MIN_COSINE), 0, 1)[inverse]
        by_sentence: Vectors = np.maximum.reduceat(by_token, starts)
        idf: Vectors = np.log((len(starts) + 2) / (by_sentence.sum(axis=0) + 1))
        return by_sentence * idf


def _normalize(vectors: Vectors) -> Vectors:
    normalized: Vectors = vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-9)
    return normalized


def _sentence_starts(text: str, spans: Spans) -> Tokens:
    """Return each sentence's first token index, merging short sentences and splitting long ones."""
    ends = [end for _, end in spans]
    breaks = np.searchsorted(ends, [match.end() for match in SENTENCE_END.finditer(text)], "right")
    starts = [0]
    for start in (*breaks.tolist(), len(spans)):
        while start - starts[-1] > MAX_SENTENCE_TOKENS:
            starts.append(starts[-1] + MAX_SENTENCE_TOKENS * 2 // 3)
        if starts[-1] + MIN_SENTENCE_TOKENS <= start < len(spans):
            starts.append(start)
    return np.array(starts)


def _best_windows(similarity: Vectors, starts: Tokens, width: int) -> Iterator[slice]:
    """Yield windows of one width, best first, that overlap by at most half."""
    peak, total = similarity.copy(), similarity.copy()
    for lag in range(1, min(len(starts), width // MIN_SENTENCE_TOKENS)):
        distance = starts[lag:] - starts[:-lag]
        # A later sentence has less weight, and one that the window cuts off has none.
        weight = np.where(distance < width - 12, 1 - distance / width / 2, 0)
        if not weight.any():
            break
        later = similarity[lag:] * weight[:, None]
        peak[:-lag] = np.maximum(peak[:-lag], later)
        total[:-lag] += later
    scores = peak.sum(axis=1) + np.sqrt(total).sum(axis=1) / 2
    while scores.max() >= 0:
        start = int(starts[scores.argmax()])
        yield slice(start, start + width)
        scores[np.abs(starts - start) <= width // 2] = -1
