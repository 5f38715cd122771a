"""Running one statement on a caller's connection, and leaving its transaction as it was.

Outside a transaction, the statement commits. Inside one it has a savepoint, so that its
failure aborts nothing else. The caller's cursor and row factories are bypassed.
"""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
import psycopg
from psycopg.rows import scalar_row

from .errors import InvalidArgument, translated

Statement = tuple[str, dict[str, Any]]


def as_json(value: object, field: str) -> str | None:
    """JSON that PostgreSQL is sure to read. Its own complaint would log the content."""
    if value is None:
        return None
    try:
        text = json.dumps(value, ensure_ascii=False, allow_nan=False, default=_plain)
        text.encode()
    except (TypeError, ValueError, RecursionError):
        raise InvalidArgument(f"{field} cannot be written as JSON") from None
    if "\\u0000" in text.replace("\\\\", ""):
        raise InvalidArgument(f"{field} holds a NUL character")
    return text


def _plain(value: Any) -> object:
    """UUIDs, dates and decimals become strings, and NumPy's values lists or numbers."""
    return value.tolist() if hasattr(value, "tolist") else msgspec.to_builtins(value)


def check_options(options: Mapping[str, object], known: Iterable[str]) -> None:
    """A misspelt filter must not pass for none."""
    if unknown := options.keys() - known:
        raise TypeError(f"unknown option: {min(unknown)}")


def _check_text(arguments: dict[str, Any]) -> None:
    for name, value in arguments.items():
        if isinstance(value, str):
            as_json(value, name)


def fetch(connection: psycopg.Connection[Any], statement: Statement) -> Any:
    """The first value of the first row, if there is one."""
    _check_text(statement[1])
    with translated(), connection.transaction():
        return psycopg.Cursor(connection, row_factory=scalar_row).execute(*statement).fetchone()


async def fetch_async(connection: psycopg.AsyncConnection[Any], statement: Statement) -> Any:
    _check_text(statement[1])
    with translated():
        async with connection.transaction():
            cursor = psycopg.AsyncCursor(connection, row_factory=scalar_row)
            return await (await cursor.execute(*statement)).fetchone()
