"""A collection's registrations beside its table as it is now, and the drift between them."""

from __future__ import annotations

import plpy

from . import datatypes, db, values
from .errors import bad_column, not_found
from .hints import Record

VARCHAR = "character varying"
STAMP = "SELECT stamp FROM pgcontext._stamps WHERE name OPERATOR(pg_catalog.=) "
MAX_KNOWN = 256
PINNED_FIELDS = ("attnum", "type", "type_oid", "typmod", "collation")


_known: dict[str, tuple[plpy.Plan, str, Collection]] = {}


class Table:
    def __init__(self, described: Record) -> None:
        self.oid = int(described["oid"])
        self.schema: str = described["schema"]
        self.name: str = described["name"]
        self.is_durable_table: bool = described["is_durable_table"]
        self.owner = int(described["owner"])
        self.columns: dict[str, Record] = described["columns"] or {}
        key_attnums = described["key"] or []
        keys = [name for name, column in self.columns.items() if [column["attnum"]] == key_attnums]
        self.key = keys[0] if keys else None

    @property
    def sql(self) -> str:
        return db.identifier(self.schema, self.name)

    def column(self, name: str) -> Record:
        if name not in self.columns:
            raise bad_column(
                f'table {self.sql} has no column "{name}"',
                "Give the name as it is stored: mind its case, and add no quotes.",
            )
        return self.columns[name]

    def type_of(self, name: str) -> datatypes.DataType:
        return datatypes.lookup(int(self.column(name)["type_oid"]))

    def pin(self, name: str) -> Record:
        """What a registration remembers of a column."""
        column = self.column(name)
        return {field: column[field] for field in PINNED_FIELDS}


class Collection:
    def __init__(self, state: Record) -> None:
        self.stored: Record = state["collection"]
        self.name: str = self.stored["name"]
        # OIDs and attnums mean nothing in a database restored from a dump.
        self.is_pinned: bool = state["is_pinned"]
        self.table = Table(state["table"]) if state["table"] else None
        self.oid_by_name = int(state["oid_by_name"] or 0)
        self.sources: dict[str, Record] = state["sources"] or {}
        self.filters: dict[str, Record] = state["filters"] or {}

    def source(self, name: str) -> Record:
        if name not in self.sources:
            raise not_found(
                f'collection "{self.name}" has no source "{name}"',
                "The view pgcontext.sources lists them.",
            )
        return self.sources[name]

    def problem(self, registration: Record | None = None) -> str | None:
        """Why the collection, or a source or filter of it, cannot be used."""
        table, stored = self.table, self.stored
        bound = stored["table_schema"], stored["table_name"]
        if table is None:
            return f"table {db.identifier(*bound)} no longer exists"
        if (table.schema, table.name) != bound:
            return f"table {db.identifier(*bound)} was renamed or dropped"
        if not table.is_durable_table or (self.is_pinned and table.oid != int(stored["table_oid"])):
            return f"table {table.sql} was replaced"
        for pins in (stored["columns"], registration["columns"] if registration else {}):
            for name, pin in pins.items():
                if change := self._column_change(pin, table.columns.get(name)):
                    return f'column "{name}" of table {table.sql} {change}'
        if table.key not in stored["columns"]:
            return f"the primary key of table {table.sql} changed"
        return None

    def _column_change(self, pin: Record, live: Record | None) -> str | None:
        if live is None:
            return "was dropped or renamed"
        if self.is_pinned and pin["attnum"] != live["attnum"]:
            return "was replaced"
        widened = live["type"] == VARCHAR and (
            live["typmod"] == -1 or -1 < pin["typmod"] < live["typmod"]
        )
        same_type = pin["type"] == live["type"] and (
            pin["type_oid"] == live["type_oid"] or not self.is_pinned
        )
        if not same_type or (pin["typmod"] != live["typmod"] and not widened):
            return "has another type"
        if pin["collation"] != live["collation"]:
            return "has another collation"
        return None


def find(name: object) -> Collection | None:
    """The collection as it is now: the same object, for as long as nothing changes."""
    name = values.name(name, "collection")
    known = _known.get(name)
    # With a parameter, the first five runs would each be planned anew.
    plan = known[0] if known else db.prepare(STAMP + plpy.quote_literal(name), [])
    rows = plan.execute([])
    stamp = rows[0]["stamp"] if rows else None
    if known and known[1] == stamp:
        return known[2]
    description = db.value("SELECT pgcontext._describe($1)", "text", name)
    if description is None:
        return None
    found = Collection(values.loads(description))
    if stamp and not found.problem():
        if len(_known) >= MAX_KNOWN:
            _known.clear()
        _known[name] = plan, stamp, found
    return found


def collection(name: object) -> Collection:
    found = find(name)
    if found is None:
        raise not_found(
            f'collection "{name}" does not exist',
            "The view pgcontext.collections lists them; create_collection() makes one.",
        )
    return found


def table(oid: int) -> Table | None:
    described = db.value("SELECT pgcontext._table($1)", "oid", oid)
    return None if described is None else Table(values.loads(described))


def problem(name: str, source_name: str | None, filter_key: str | None) -> str | None:
    """For the listing views."""
    found = collection(name)
    return found.problem(
        found.sources.get(source_name or "") or found.filters.get(filter_key or "")
    )
