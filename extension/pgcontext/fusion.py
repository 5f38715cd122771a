"""Weighted reciprocal-rank fusion."""

from __future__ import annotations

import math

from . import db, limits, values
from .candidates import Candidate
from .errors import invalid
from .hints import Any

MAX_WEIGHT = 1e6

# A ranking's name, its weight, and its keys, best first, each with its own score or None.
Ranking = tuple[str, float, dict[str, float | None]]


def fuse(rankings: list[Ranking], k: int) -> list[Candidate]:
    contributions: dict[str, list[Any]] = {}
    for profile, weight, keys in rankings:
        for rank, (key, native_score) in enumerate(keys.items(), 1):
            contributions.setdefault(key, []).append(
                {
                    "profile": profile,
                    "rank": rank,
                    "native_score": native_score,
                    "weight": weight,
                    "contribution": weight / (k + rank),
                }
            )
    # Neither the sum nor a tie depends on the order of the rankings, which jsonb loses.
    order = sorted(
        (
            -math.fsum(part["contribution"] for part in parts),
            min(part["rank"] for part in parts),
            len(key),
            key,
        )
        for key, parts in contributions.items()
    )
    candidates = []
    for position, (negated_score, *_, key) in enumerate(order, 1):
        candidate = Candidate(position, key)
        candidate.fused_score, candidate.contributions = -negated_score, contributions[key]
        candidates.append(candidate)
    return candidates


def check_weight(value: object, field: str) -> float:
    weight = values.number(value, field)
    if not 0 <= weight <= MAX_WEIGHT:
        raise invalid(f"{field} is out of range", f"Give a number from 0 to {MAX_WEIGHT:.0f}.")
    return weight


def fuse_json(rankings_json: str | None, weights_json: str | None, k: int | None) -> str:
    db.require_execute("fuse")
    named, weights = (
        _object(values.parse(text, field, limits.LARGE_JSON), field)
        for text, field in ((rankings_json, "rankings"), (weights_json, "weights"))
    )
    values.array(list(named), "rankings", limits.CONTRIBUTIONS)
    if not weights.keys() <= named.keys():
        raise invalid("weights names a ranking that is not in rankings", "Check its spelling.")
    rankings: list[Ranking] = []
    for name, keys in named.items():
        values.name(name, "each name in rankings")
        listed = [] if keys is None else values.array(keys, "each value in rankings")
        texts = (
            values.scalar_text(key, "each key in rankings") for key in listed if key is not None
        )
        rankings.append(
            (
                name,
                check_weight(weights.get(name, 1), "each value in weights"),
                dict.fromkeys(texts),
            )
        )
    return values.dumps(
        [
            {
                "occurrence_id": each.occurrence_id,
                "source_key": each.key,
                "fused_rank": each.fused_rank,
                "fused_score": each.fused_score,
                "contributions": each.contributions,
            }
            for each in fuse(rankings, _check_k(k))
        ]
    )


def fuse_positions(
    first: list[Any] | None,
    second: list[Any] | None,
    first_weight: float | None,
    second_weight: float | None,
    k: int | None,
) -> list[int]:
    """The fused order, as positions in `first` followed by `second`."""
    db.require_execute("fuse_keys")
    rankings: list[Ranking] = [
        (
            name,
            check_weight(weight, f"{name}_weight"),
            dict.fromkeys(values.first_positions(keys, name)),
        )
        for name, weight, keys in (
            ("first", first_weight, first),
            ("second", second_weight, second),
        )
    ]
    positions = values.first_positions([*(first or []), *(second or [])], "keys")
    return [positions[each.key] for each in fuse(rankings, _check_k(k))]


def _object(document: object, field: str) -> dict[str, Any]:
    if not isinstance(document, dict | None):
        raise invalid(f"{field} must be a JSON object", "Give each ranking a name.")
    return document or {}


def _check_k(k: object) -> int:
    return values.integer(k, "k", 0, 1_000_000)
