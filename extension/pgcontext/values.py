"""Reading JSON, and checking arguments and JSON values."""

from __future__ import annotations

import json

from . import limits
from .errors import invalid, too_large
from .hints import Any, Record, Sequence

INFINITY = float("inf")


class Decimal(float):
    """A JSON number with a fraction. It keeps its digits, which keys and filters need."""

    __slots__ = ("digits",)

    def __init__(self, digits: str) -> None:
        self.digits = digits


loads = json.loads
dumps = json.JSONEncoder(ensure_ascii=False, allow_nan=False, check_circular=False).encode
quote = json.encoder.encode_basestring
_decode = json.JSONDecoder(parse_float=Decimal).decode


def dumps_with(fields: Record, key: str, json_text: str) -> str:
    """An object with one more member, whose value is JSON already."""
    return f'{dumps(fields)[:-1]}, "{key}": {json_text}}}'


def parse(text: str | None, field: str, ceilings: tuple[int, int]) -> Any:
    """A JSON argument, within its ceilings. SQL's NULL and JSON's null are both None."""
    if text is None:
        return None
    max_bytes, max_tokens = ceilings
    if size(text) > max_bytes:
        raise too_large(f"{field} is larger than {max_bytes} bytes", "Send less in one call.")
    try:
        document = _decode(text)
    except (ValueError, RecursionError):
        raise invalid(f"{field} is not valid JSON", "Send one JSON value.") from None
    # Counted in strings too, punctuation gives upper bounds that mostly spare the walk.
    opened = text.count("[") + text.count("{")
    if (
        opened <= limits.JSON_DEPTH
        and 1 + 2 * opened + text.count(",") + text.count(":") <= max_tokens
    ):
        return document
    level, tokens = [document], 0
    for _ in range(limits.JSON_DEPTH + 1):
        containers = [item for item in level if type(item) is dict or type(item) is list]
        tokens += len(level) + len(containers)
        level = []
        for container in containers:
            if type(container) is dict:
                tokens += len(container)
                level.extend(container.values())
            else:
                level.extend(container)
        if tokens > max_tokens:
            raise too_large(f"{field} has more than {max_tokens} tokens", "Send less in one call.")
        if not containers:
            return document
    raise too_large(f"{field} is nested deeper than {limits.JSON_DEPTH} levels", "Flatten it.")


def size(text: str) -> int:
    """Bytes in UTF-8."""
    return len(text) if text.isascii() else len(text.encode())


def record(
    value: object,
    field: str,
    required: Sequence[str] = (),
    optional: Sequence[str] = (),
    *,
    nulls: bool = True,
) -> Record:
    """An object with known fields. Those that are null are left out, or without `nulls` refused."""
    if not isinstance(value, dict):
        problem = "must be a JSON object"
    elif any(key not in required and key not in optional for key in value):
        problem = "has an unknown field"
    elif missing := [key for key in required if value.get(key) is None]:
        problem = f"lacks {missing[0]}"
    elif not nulls and None in value.values():
        problem = "has a field that is null"
    else:
        return {key: item for key, item in value.items() if item is not None}
    raise invalid(f"{field} {problem}", f"Its fields are: {', '.join([*required, *optional])}.")


def array(value: object, field: str, at_most: int | None = None) -> list[Any]:
    if not isinstance(value, list):
        raise invalid(f"{field} must be an array", "Write it in square brackets.")
    if at_most is not None and len(value) > at_most:
        raise too_large(f"{field} has more than {at_most} entries", f"Keep at most {at_most}.")
    return value


def integer(value: object, field: str, low: int = 1, high: int = limits.INT64) -> int:
    if type(value) is Decimal:
        whole, _, fraction = value.digits.partition(".")
        if fraction and not fraction.strip("0") and len(whole) <= 20:
            value = int(whole)
    if type(value) is not int or not low <= value <= high:
        raise invalid(f"{field} must be an integer in range", f"Give one from {low} to {high}.")
    return value


def number(value: object, field: str) -> float:
    """A value that a double can hold."""
    if isinstance(value, (float, int)) and not isinstance(value, bool):
        try:
            double = float(value)
        except OverflowError:
            double = INFINITY
        underflowed = not double and type(value) is Decimal and value.digits.strip("-0.").isdigit()
        if -INFINITY < double < INFINITY and not underflowed:
            return double
    raise invalid(f"{field} must be a finite number", "Give one that fits double precision.")


def boolean(value: object, field: str) -> bool:
    if not isinstance(value, bool):
        raise invalid(f"{field} must be true or false", "Give a boolean.")
    return value


def string(value: object, field: str, max_bytes: int) -> str:
    if not isinstance(value, str):
        raise invalid(f"{field} must be a string", "Give it as text, not as NULL or a number.")
    if size(value) > max_bytes:
        raise too_large(f"{field} is longer than {max_bytes} bytes", "Shorten it.")
    return value


def words(value: object, field: str, max_bytes: int) -> str:
    """A string that is not blank."""
    text = string(value, field, max_bytes)
    if not text.strip():
        raise invalid(f"{field} must not be blank", "Give it some text.")
    return text


def name(value: object, field: str) -> str:
    return words(value, field, limits.NAME_BYTES)


def names(value: object, field: str, at_most: int) -> list[str]:
    found = [name(each, f"each of {field}") for each in array(value, field, at_most)]
    if len(set(found)) < len(found):
        raise invalid(f"{field} repeats a name", "Give each once.")
    return found


def choice(value: object, field: str, choices: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise invalid(f"{field} is not a known value", f"Use one of: {', '.join(choices)}.")
    return value


def scalar_text(value: object, field: str) -> str:
    """A JSON string or number, as the text that PostgreSQL would read it from."""
    if isinstance(value, str):
        return value
    if isinstance(value, bool) or not isinstance(value, (int, float)):
        raise invalid(f"{field} must be a string or a number", "Give a single value.")
    number(value, field)
    return value.digits if isinstance(value, Decimal) else str(value)


def flat(items: list[Any] | None, field: str) -> list[Any]:
    """A SQL array of one dimension. NULL counts as empty."""
    if items and isinstance(items[0], list):
        raise invalid(f"{field} has more than one dimension", "Give a flat array.")
    return items or []


def first_positions(keys: list[Any] | None, field: str) -> dict[str, int]:
    """Each key that is not NULL, in order, with where it first stands, from 1."""
    positions: dict[str, int] = {}
    for position, key in enumerate(flat(keys, field), 1):
        if key is not None:
            positions.setdefault(key, position)
    return positions
