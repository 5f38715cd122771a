"""The SQL functions that fuse a caller's own rankings."""

from decimal import Decimal
from typing import Any

from pgcontext_engine import limits, values
from pgcontext_engine.errors import invalid
from pgcontext_engine.host import Host
from pgcontext_engine.search import fusion
from pgcontext_engine.search.fusion import Ranking
from pgcontext_engine.sources import keys
from pgcontext_engine.sources.keys import Key

from . import roles

#: The first form in which each number was written, by its index within the key.
NumberForms = dict[tuple[int, int | Decimal], int | Decimal]


def fuse(host: Host, rankings_json: str | None, weights_json: str | None, k: object) -> str:
    roles.require_execute(host, "fuse")
    named, weights = _object(rankings_json, "rankings"), _object(weights_json, "weights")
    values.array(list(named), "rankings", limits.CONTRIBUTIONS)
    if not weights.keys() <= named.keys():
        raise invalid("weights names a ranking that is not in rankings", "Check its spelling.")
    forms: NumberForms = {}
    rankings = []
    for name, listed in named.items():
        given = [] if listed is None else values.array(listed, "each value in rankings")
        values.name(name, "each name in rankings")
        weight = values.weight(weights.get(name, 1), "each value in weights")
        ranked = dict.fromkeys(_key(each, forms) for each in given if each is not None)
        rankings.append(Ranking(name, weight, ranked))
    return values.dumps(
        [
            {
                "occurrence_id": each.occurrence_id,
                "source_key": each.key[0],
                "fused_rank": each.fused_rank,
                "fused_score": each.fused_score,
                "contributions": [part._asdict() for part in each.contributions],
            }
            for each in fusion.by_rank(rankings, _check_k(k))
        ]
    )


def fuse_keys(host: Host, *arguments: Any) -> list[int]:
    """Return the fused order, as positions in the first list followed by the second."""
    roles.require_execute(host, "fuse_keys")
    first, second, first_weight, second_weight, k = arguments
    rankings = []
    for name, weight, texts in (("first", first_weight, first), ("second", second_weight, second)):
        weight = values.weight(weight, f"{name}_weight")
        ranked: list[Key] = [(text,) for text in values.first_positions(texts, name)]
        rankings.append(Ranking(name, weight, dict.fromkeys(ranked)))
    positions = values.first_positions([*(first or []), *(second or [])], "keys")
    return [positions[each.key[0]] for each in fusion.by_rank(rankings, _check_k(k))]


def _key(value: object, forms: NumberForms) -> Key:
    """Parse a key as one string, since there is no table to give its width. Equal numbers match."""

    def normalize(index: int, part: object) -> object:
        if isinstance(part, (int, Decimal)) and not isinstance(part, bool):
            return forms.setdefault((index, part), part)
        return part

    field = "each key in rankings"
    if isinstance(value, list) and 1 < len(value) <= limits.KEY_COLUMNS:
        parts = [normalize(*each) for each in enumerate(value)]
        return (keys.as_string(keys.from_json(parts, len(parts), field)),)
    return keys.from_json(normalize(0, value), 1, field)


def _object(text: str | None, field: str) -> dict[str, Any]:
    document = values.parse(text, field, limits.LARGE_JSON)
    if not isinstance(document, dict | None):
        raise invalid(f"{field} must be a JSON object", "Give each ranking a name.")
    return document or {}


def _check_k(k: object) -> int:
    return values.integer(k, "k", 0, limits.MAX_FUSION_K)
