"""Ranking metrics as trec_eval defines them, and a paired bootstrap to compare two runs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

CUTOFF = 10
DIGITS = 3
RESAMPLES = 10_000
# With only five pairs, all agree by chance more than 5% of the time.
MIN_PAIRS = 6
# A smaller change in nDCG@10 is ignored, unless it is statistically significant.
NEGLIGIBLE_GAIN = 0.01

Grades = Mapping[str, float]


def ndcg(keys: Sequence[str], grades: Grades) -> float:
    def dcg(gains: Sequence[float]) -> float:
        return sum(max(gain, 0) / math.log2(rank + 2) for rank, gain in enumerate(gains[:CUTOFF]))

    ideal = dcg(sorted(grades.values(), reverse=True))
    return dcg([grades.get(key, 0) for key in keys]) / ideal if ideal else 0.0


def measure(keys: Sequence[str], grades: Grades) -> dict[str, float]:
    """Return each metric at rank 10. A grade above zero counts as relevant."""
    ranks = [rank for rank, key in enumerate(keys[:CUTOFF], 1) if grades.get(key, 0) > 0]
    relevant = sum(grade > 0 for grade in grades.values())
    return {
        "ndcg": ndcg(keys, grades),
        "mrr": 1 / ranks[0] if ranks else 0.0,
        "recall": len(ranks) / relevant if relevant else 0.0,
        "hit_rate": float(bool(ranks)),
    }


@dataclass(frozen=True)
class PairedComparison:
    """The mean per-query difference, with a 95% interval if there are enough pairs for one."""

    pairs: int
    changed: int
    difference: float | None
    low: float | None
    high: float | None
    verdict: str


def compare(differences: Sequence[float]) -> PairedComparison:
    values, count = np.sort(differences), len(differences)
    if not count:
        return PairedComparison(0, 0, None, None, None, "nothing measured")
    changed, mean = int(np.count_nonzero(values)), float(values.mean())
    generator = np.random.default_rng(0)
    means = [values[generator.integers(count, size=count)].mean() for _ in range(RESAMPLES)]
    # Round first, so that the verdict agrees with the printed interval.
    low, high = (round(float(each), DIGITS) for each in np.percentile(means, [2.5, 97.5]))
    verdict = "better" if low > 0 else "worse" if high < 0 else "no evident difference"
    is_negligible = low <= 0 <= high and abs(mean) < NEGLIGIBLE_GAIN
    if count < MIN_PAIRS or (changed < MIN_PAIRS and not is_negligible):
        return PairedComparison(count, changed, mean, None, None, "too few queries")
    return PairedComparison(count, changed, mean, low, high, verdict)
