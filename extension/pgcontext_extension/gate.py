"""The only way to write the extension's tables, or to read a request.

The caller's side decides what is allowed, as current_user, and leaves one statement
here in Python memory. The SECURITY DEFINER function pgcontext._gate() runs it. SQL
cannot reach this memory, so calling that function directly achieves nothing.
"""

from collections.abc import Mapping
from typing import Any

from pgcontext_engine.errors import denied
from pgcontext_engine.host import Host
from pgcontext_engine.session import Rows

_pending: tuple[str, str, tuple[object, ...], list[Mapping[str, Any]]] | None = None


def run(host: Host, sql: str, types: str, *arguments: object) -> Rows:
    """Run one fixed statement as the extension's owner, with a pinned search_path."""
    global _pending
    rows: list[Mapping[str, Any]] = []
    _pending = sql, types, arguments, rows
    try:
        host.session.query("SELECT pgcontext._gate()")
    finally:
        _pending = None
    return rows


def enter(host: Host) -> None:
    global _pending
    pending, _pending = _pending, None
    if pending is None:
        raise denied("pgcontext._gate() is internal", "Call the extension's public functions.")
    sql, types, arguments, rows = pending
    rows.extend(host.session.query(sql, types, *arguments))
