"""The only way to write the extension's tables, or to read a request.

The caller's side decides what is allowed, as current_user, and leaves one statement
here in Python memory. The SECURITY DEFINER function pgcontext._gate() runs it. SQL
cannot reach this memory, so calling that function directly achieves nothing.
"""

from __future__ import annotations

from . import db
from .errors import denied
from .hints import Record, Sequence

_job: tuple[str, str, tuple[object, ...], list[Record]] | None = None


def run(sql: str, types: str, *arguments: object) -> Sequence[Record]:
    """Run one fixed statement as the extension's owner, with a pinned search_path."""
    global _job
    rows: list[Record] = []
    _job = sql, types, arguments, rows
    try:
        db.query("SELECT pgcontext._gate()")
    finally:
        _job = None
    return rows


def enter() -> None:
    global _job
    job, _job = _job, None
    if job is None:
        raise denied("pgcontext._gate() is internal", "Call the extension's public functions.")
    sql, types, arguments, rows = job
    rows.extend(db.query(sql, types, *arguments))


def lock(kind: str, name: str) -> None:
    """Make set-up calls for one name take turns, until the transaction ends."""
    run("SELECT pg_advisory_xact_lock(hashtextextended($1, 0))", "text", f"pgcontext {kind} {name}")
