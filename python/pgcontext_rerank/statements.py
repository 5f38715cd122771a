"""Running one statement on a caller's connection, and leaving its transaction as it was.

Outside a transaction, the statement commits. Inside one it has a savepoint, so that its
failure aborts nothing else. The caller's cursor and row factories are bypassed.
"""

import asyncio
import json
import threading
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from typing import Any
from weakref import WeakKeyDictionary

import msgspec
import psycopg
from psycopg.pq import TransactionStatus
from psycopg.rows import scalar_row

from .errors import InvalidArgument, translated

Statement = tuple[str, dict[str, Any]]
AnyConnection = psycopg.Connection[Any] | psycopg.AsyncConnection[Any]

# Calls may share a connection, but their transaction blocks must not overlap.
_turns: WeakKeyDictionary[AnyConnection, Any] = WeakKeyDictionary()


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


def _check_text(connection: AnyConnection, arguments: dict[str, Any]) -> None:
    """psycopg's own complaint would hold the text."""
    for name, value in arguments.items():
        if isinstance(value, str):
            try:
                value.encode(connection.info.encoding.replace("ascii", "utf-8"))
            except UnicodeError:
                raise InvalidArgument(
                    f"{name} cannot be written in the connection's encoding"
                ) from None
            if "\0" in value:
                raise InvalidArgument(f"{name} holds a NUL character")


def _needs_no_block(connection: AnyConnection) -> bool:
    return connection.autocommit and connection.info.transaction_status == TransactionStatus.IDLE


def _as_text(value: Any) -> Any:
    """With the client encoding SQL_ASCII, psycopg leaves text as bytes."""
    return value.decode() if isinstance(value, bytes) else value


def fetch(connection: psycopg.Connection[Any], statement: Statement) -> Any:
    """The first value of the first row, if there is one."""
    _check_text(connection, statement[1])
    with (
        translated(),
        _turns.setdefault(connection, threading.Lock()),
        nullcontext() if _needs_no_block(connection) else connection.transaction(),
    ):
        return _as_text(
            psycopg.Cursor(connection, row_factory=scalar_row).execute(*statement).fetchone()
        )


async def fetch_async(connection: psycopg.AsyncConnection[Any], statement: Statement) -> Any:
    _check_text(connection, statement[1])
    with translated():
        async with (
            _turns.setdefault(connection, asyncio.Lock()),
            nullcontext() if _needs_no_block(connection) else connection.transaction(),
        ):
            cursor = psycopg.AsyncCursor(connection, row_factory=scalar_row)
            return _as_text(await (await cursor.execute(*statement)).fetchone())


def role_name(name: object) -> str:
    """A name that SET ROLE takes as it is. It reads "none" as the login role, and cuts a long one."""
    if not isinstance(name, str) or name in ("", "none") or len(name.encode()) > 63:
        raise ValueError("it names no role")
    return name
