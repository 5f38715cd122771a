"""Who may change a collection: whoever owns its table now."""

from __future__ import annotations

from . import db
from .catalog import Collection, Table
from .errors import denied


def table_is_gone(collection: Collection) -> bool:
    table = collection.table
    return table is None or (
        collection.is_pinned and table.oid != int(collection.stored["table_oid"])
    )


def may_manage(collection: Collection) -> bool:
    return _has_role(collection.table.owner) if collection.table else owns_database()


def require_manager(collection: Collection) -> None:
    if not may_manage(collection):
        raise denied(
            f'must be owner of collection "{collection.name}"',
            "It belongs to the owner of its table, or of the database once the table is gone.",
        )


def require_owner(table: Table) -> None:
    if not _has_role(table.owner):
        raise denied(f"must be owner of table {table.sql}", "Run this as the table's owner.")


def _has_role(role: int) -> bool:
    return bool(db.value("SELECT pg_catalog.pg_has_role($1, 'USAGE')", "oid", role))


def owns_database() -> bool:
    return bool(db.value("SELECT pg_catalog.pg_has_role('pg_database_owner', 'USAGE')"))
