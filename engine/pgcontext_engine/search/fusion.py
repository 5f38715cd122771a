"""Weighted reciprocal-rank fusion."""

import math
from collections.abc import Sequence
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


def fuse(rankings: Sequence[Ranking], k: int) -> list[Candidate]:
    contributions: dict[Key, list[Contribution]] = {}
    for name, weight, ranked in rankings:
        for rank, (key, native_score) in enumerate(ranked.items(), 1):
            share = Contribution(name, rank, native_score, weight, weight / (k + rank))
            contributions.setdefault(key, []).append(share)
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
