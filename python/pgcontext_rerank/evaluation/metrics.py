"""Ranking measures as trec_eval defines them, and the paired comparison of two runs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

CUTOFF = 10
DIGITS = 3
RESAMPLES = 10_000
# Five changes all agree by chance more than one time in twenty.
FEWEST_PAIRS = 6
# A change in nDCG@10 that is not worth having, unless it is evident.
NEGLIGIBLE = 0.01

Grades = Mapping[str, float]


def ndcg(keys: Sequence[str], grades: Grades) -> float:
    def gain(values: Sequence[float]) -> float:
        return sum(
            max(value, 0) / math.log2(rank + 2) for rank, value in enumerate(values[:CUTOFF])
        )

    ideal = gain(sorted(grades.values(), reverse=True))
    return gain([grades.get(key, 0) for key in keys]) / ideal if ideal else 0.0


def measure(keys: Sequence[str], grades: Grades) -> dict[str, float]:
    """Each over the first ten keys. A grade above zero is relevant."""
    ranks = [rank for rank, key in enumerate(keys[:CUTOFF], 1) if grades.get(key, 0) > 0]
    relevant = sum(grade > 0 for grade in grades.values())
    return {
        "ndcg": ndcg(keys, grades),
        "mrr": 1 / ranks[0] if ranks else 0.0,
        "recall": len(ranks) / relevant if relevant else 0.0,
        "hit_rate": float(bool(ranks)),
    }


@dataclass(frozen=True)
class Comparison:
    """The mean of per-query differences. It has a 95% interval only if that can be trusted."""

    pairs: int
    changed: int
    difference: float | None
    low: float | None
    high: float | None
    verdict: str


def compare(differences: Sequence[float]) -> Comparison:
    values, count = np.sort(differences), len(differences)
    if not count:
        return Comparison(0, 0, None, None, None, "nothing measured")
    changed, mean = int(np.count_nonzero(values)), float(values.mean())
    generator = np.random.default_rng(0)
    means = [values[generator.integers(count, size=count)].mean() for _ in range(RESAMPLES)]
    # The verdict goes by the figures as they are shown.
    low, high = (round(float(each), DIGITS) for each in np.percentile(means, [2.5, 97.5]))
    verdict = "better" if low > 0 else "worse" if high < 0 else "no evident difference"
    is_slight = low <= 0 <= high and abs(mean) < NEGLIGIBLE
    if count < FEWEST_PAIRS or (changed < FEWEST_PAIRS and not is_slight):
        return Comparison(count, changed, mean, None, None, "too few queries")
    return Comparison(count, changed, mean, low, high, verdict)
