"""Fusing several rankings into one, by their ranks or by their scores."""

import math
from collections.abc import Callable, Sequence
from itertools import chain, islice, repeat
from typing import NamedTuple

from .. import limits, values
from ..errors import invalid
from ..ranking.candidates import Candidate, Contribution
from ..sources.keys import Key


class Ranking(NamedTuple):
    name: str
    weight: float
    #: Best first, each with the ranking's own score if it has one.
    keys: dict[Key, float | None]
    #: The score of every row that it does not list, where that is known.
    floor: float | None = None
    #: How many of its keys get a share, if not all. The others follow in order, with none.
    scored: int | None = None


def fuse(rankings: Sequence[Ranking], k: int) -> list[Candidate]:
    """By reciprocal rank."""

    def shares(ranking: Ranking) -> list[float]:
        return [ranking.weight / (k + rank) for rank in range(1, len(ranking.keys) + 1)]

    return _sum(rankings, shares)


def fuse_scores(rankings: Sequence[Ranking]) -> list[Candidate]:
    """By the weighted mean of each ranking's own scores, scaled from 0 for its worst to 1."""
    total = sum(each.weight for each in rankings if each.keys) or 1
    return _sum(
        rankings, lambda ranking: [ranking.weight * each / total for each in _scaled(ranking)]
    )


def _scaled(ranking: Ranking) -> list[float]:
    scores = [each for each in ranking.keys.values() if each is not None]
    if len(scores) < len(ranking.keys) or scores != sorted(scores, reverse=True):
        # A SQL branch may give no scores, or distances. Its order still counts.
        scores = list(range(len(ranking.keys), 0, -1))
    if not scores:
        return []
    worst = scores[-1] if ranking.floor is None else ranking.floor
    span = scores[0] - worst
    return [(each - worst) / span if 0 < span < math.inf else 1 for each in scores]


def _sum(rankings: Sequence[Ranking], shares: Callable[[Ranking], list[float]]) -> list[Candidate]:
    contributions: dict[Key, list[Contribution]] = {}
    for ranking in rankings:
        head = ranking._replace(keys=dict(islice(ranking.keys.items(), ranking.scored)))
        ranked = zip(ranking.keys.items(), chain(shares(head), repeat(0.0)), strict=False)
        for rank, ((key, native_score), share) in enumerate(ranked, 1):
            part = Contribution(ranking.name, rank, native_score, ranking.weight, share)
            contributions.setdefault(key, []).append(part)
    # Neither the sum nor a tie depends on the order of the rankings, which jsonb loses.
    order = sorted(
        (
            -math.fsum(part.contribution for part in parts),
            min(part.rank for part in parts),
            [(len(text), text) for text in key],
            key,
        )
        for key, parts in contributions.items()
    )
    return [
        Candidate(position, key, position, position, -negated_score, contributions[key], {})
        for position, (negated_score, _, _, key) in enumerate(order, 1)
    ]


def check_weight(value: object, field: str) -> float:
    weight = values.number(value, field)
    if not 0 <= weight <= limits.WEIGHT:
        raise invalid(f"{field} is out of range", f"Give a number from 0 to {limits.WEIGHT}.")
    return weight
