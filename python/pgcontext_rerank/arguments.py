"""Checking what a program passes, before the database or a worker sees it."""

import json
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import msgspec

from pgcontext_engine.search.pipeline import Request

from .errors import InvalidArgument

FailurePolicy = Literal["require_reranker", "allow_fused_fallback"]


def as_json(value: object, field: str) -> str | None:
    """JSON that PostgreSQL is sure to read. Its own complaint would log the content."""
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
    """A value as it would come back from JSON, which is how the extension gets it."""
    return json.loads(as_json(value, field) or "null")


def _encode_default(value: Any) -> object:
    """UUIDs, dates and decimals become strings, and NumPy's values lists or numbers."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return f"\\x{value.hex()}"  # As bytea reads them.
    return value.tolist() if hasattr(value, "tolist") else msgspec.to_builtins(value)


def check_options(options: Mapping[str, object], known: Iterable[str]) -> None:
    """A misspelt filter must not pass for none."""
    if unknown := options.keys() - known:
        raise TypeError(f"unknown option: {min(unknown)}")


def request(name: str, args: object = None, filter: object = None, **options: object) -> Request:
    """None leaves an option at its default."""
    given = {
        key: json_round_trip(value, key) for key, value in options.items() if value is not None
    }
    return Request(
        json_round_trip(name, "name"),
        as_json(args, "args"),
        filter_json=as_json(filter, "filter"),
        **given,
    )
