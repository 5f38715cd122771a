"""Fusing several rankings into one, by their ranks or by their scores."""

import math
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from .. import limits, values
from ..errors import invalid
from ..ranking.candidates import Candidate, Contribution
from ..sources import keys
from ..sources.keys import Key

#: How each number was first written, by its place within a key.
Spellings = dict[tuple[int, int | Decimal], int | Decimal]


class Ranking(NamedTuple):
    name: str
    weight: float
    #: Best first, each with the ranking's own score if it has one.
    keys: dict[Key, float | None]
    #: The score of every row that it does not list, where that is known.
    floor: float | None = None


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
        ranked = zip(ranking.keys.items(), shares(ranking), strict=True)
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


def fuse_json(rankings_json: str | None, weights_json: str | None, k: object) -> list[Candidate]:
    named, weights = _object(rankings_json, "rankings"), _object(weights_json, "weights")
    values.array(list(named), "rankings", limits.CONTRIBUTIONS)
    if not weights.keys() <= named.keys():
        raise invalid("weights names a ranking that is not in rankings", "Check its spelling.")
    spellings: Spellings = {}
    rankings = []
    for name, listed in named.items():
        given = [] if listed is None else values.array(listed, "each value in rankings")
        rankings.append(
            Ranking(
                values.name(name, "each name in rankings"),
                check_weight(weights.get(name, 1), "each value in weights"),
                dict.fromkeys(_key(each, spellings) for each in given if each is not None),
            )
        )
    return fuse(rankings, _check_k(k))


def fuse_positions(
    first: list[Any] | None,
    second: list[Any] | None,
    first_weight: object,
    second_weight: object,
    k: object,
) -> list[int]:
    """The fused order, as positions in `first` followed by `second`."""
    rankings = [
        Ranking(
            name,
            check_weight(weight, f"{name}_weight"),
            {(text,): None for text in values.first_positions(texts, name)},
        )
        for name, weight, texts in (
            ("first", first_weight, first),
            ("second", second_weight, second),
        )
    ]
    positions = values.first_positions([*(first or []), *(second or [])], "keys")
    return [positions[each.key[0]] for each in fuse(rankings, _check_k(k))]


def _key(value: object, spellings: Spellings) -> Key:
    """As one string, since no table says how wide it is. Equal numbers get one spelling."""

    def respell(place: int, part: object) -> object:
        if isinstance(part, (int, Decimal)) and not isinstance(part, bool):
            return spellings.setdefault((place, part), part)
        return part

    field = "each key in rankings"
    if isinstance(value, list) and 1 < len(value) <= limits.KEY_COLUMNS:
        parts = [respell(*each) for each in enumerate(value)]
        return (keys.as_string(keys.from_json(parts, len(parts), field)),)
    return keys.from_json(respell(0, value), 1, field)


def _object(text: str | None, field: str) -> dict[str, Any]:
    document = values.parse(text, field, limits.LARGE_JSON)
    if not isinstance(document, dict | None):
        raise invalid(f"{field} must be a JSON object", "Give each ranking a name.")
    return document or {}


def _check_k(k: object) -> int:
    return values.integer(k, "k", 0, limits.FUSION_K)
