"""Choosing which parts of a text to score, when it is too long for the model.

A short answer drowns in a long window, so windows are short, and placed where the text
is most like the query. The choice depends on the query and that one text alone.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Tokens = NDArray[np.int64]
Vectors = NDArray[np.float32]

# In tokens: a page's worth and a sentence's worth, taken in turn.
WIDTHS = (224, 64)
STEP = 8
MAX_QUERY_TOKENS = 96
# All windows together may cost this much of one full-length pair.
COST_BUDGET = 1.25
# At this length, attention costs as much as the rest of the model.
ATTENTION_PARITY = 400


def pair_cost(tokens: float) -> float:
    return tokens * (1 + tokens / ATTENTION_PARITY)


class Windows:
    def __init__(self, embed: Callable[[Tokens], Vectors], room: int, max_windows: int) -> None:
        """`room` is how many tokens of query and text fit in one pair."""
        self._embed = embed
        self._room = room
        self._max_windows = max_windows

    def plan(self, query: Tokens, text: Tokens) -> tuple[int, list[slice]]:
        """How many of the query's tokens to keep, and the parts of the text to pair them with."""
        query_length = min(len(query), max(self._room // 2, self._room - len(text)))
        if query_length + len(text) <= self._room or not self._max_windows or not query_length:
            return query_length, [slice(0, self._room - query_length)]
        query_length = min(query_length, MAX_QUERY_TOKENS)
        likeness = self._likeness(query[:query_length], text)
        widths = [min(width, self._room - query_length) for width in WIDTHS]
        rankings = [iter(_best_places(likeness, max(1, width // STEP))) for width in widths]
        budget = COST_BUDGET * pair_cost(self._room)
        chosen: list[slice] = []
        for turn in range(self._max_windows):
            width = widths[turn % len(widths)]
            place = next(rankings[turn % len(widths)], None)
            cost = pair_cost(query_length + width)
            if place is not None and (cost <= budget or not chosen):
                budget -= cost
                chosen.append(slice(place * STEP, place * STEP + width))
        return query_length, chosen

    def _likeness(self, query: Tokens, text: Tokens) -> Vectors:
        """For each step of the text and each query token: how alike they are, times how much
        that tells. Word vectors also match inflections and near synonyms, in any language."""
        vocabulary, places = np.unique(text, return_inverse=True)
        cosines = _unit(self._embed(vocabulary)) @ _unit(self._embed(np.unique(query))).T
        alike = np.clip((cosines - 0.3) / 0.7, 0, 1)[places]
        by_step: Vectors = np.maximum.reduceat(alike, np.arange(0, len(text), STEP))
        rarity: Vectors = np.log((len(by_step) + 2) / (by_step.sum(axis=0) + 1))
        return by_step * rarity


def _unit(vectors: Vectors) -> Vectors:
    unit: Vectors = vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-9)
    return unit


def _best_places(likeness: Vectors, steps: int, count: int = 16) -> list[int]:
    """Where windows of so many steps should start, best first, overlapping by half at most."""
    steps = min(steps, len(likeness))
    views = np.lib.stride_tricks.sliding_window_view(likeness, steps, axis=0)
    # Each query token counts once. A mention near the middle has its context around it.
    centred = np.sin(np.linspace(0.3, np.pi - 0.3, steps, dtype=np.float32))
    scores = views.max(axis=2).sum(axis=1) + 0.5 * np.sqrt(views @ centred).sum(axis=1)
    places: list[int] = []
    while len(places) < count and scores.max() >= 0:
        best = int(scores.argmax())
        places.append(best)
        scores[max(0, best - steps // 2) : best + steps // 2 + 1] = -1
    return places
