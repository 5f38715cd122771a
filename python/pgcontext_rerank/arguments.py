"""Validation of a program's arguments, before they reach the database or a worker."""

import json
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import msgspec

from pgcontext_engine.search.request import Request

from .errors import InvalidArgument

FailurePolicy = Literal["require_reranker", "allow_fused_fallback"]


def as_json(value: object, field: str) -> str | None:
    """Serialize to JSON that PostgreSQL will accept, because its parse errors log the content."""
    if value is None:
        return None
    if isinstance(value, msgspec.Raw):
        return bytes(value).decode()
    try:
        text = json.dumps(value, ensure_ascii=False, allow_nan=False, default=_encode_default)
        text.encode()
    except (TypeError, ValueError, RecursionError):
        hint = "It may hold no NaN, no infinity and no lone surrogate."
        raise InvalidArgument(f"{field} cannot be written as JSON", hint) from None
    if "\\u0000" in text.replace("\\\\", ""):
        raise InvalidArgument(f"{field} holds a NUL character")
    return text


def json_round_trip(value: object, field: str) -> Any:
    """Convert a value to JSON and back, so that both backends receive the same thing."""
    return json.loads(as_json(value, field) or "null")


def _encode_default(value: Any) -> object:
    """Convert UUIDs, dates and decimals to strings, and NumPy values to lists or numbers."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return f"\\x{value.hex()}"  # This is bytea's hex format.
    return value.tolist() if hasattr(value, "tolist") else msgspec.to_builtins(value)


def check_options(options: Mapping[str, object], known: Iterable[str]) -> None:
    """Reject unknown options, so that a misspelt `filter` does not silently match every row."""
    if unknown := options.keys() - known:
        raise TypeError(f"unknown option: {min(unknown)}")


def request(name: str, args: object = None, filter: object = None, **options: object) -> Request:
    """Build the engine's request. An option that is None keeps its default."""
    given = {key: json_round_trip(each, key) for key, each in options.items() if each is not None}
    name, args_json = json_round_trip(name, "name"), as_json(args, "args")
    return Request(name, args_json, filter_json=as_json(filter, "filter"), **given)
