"""A registered collection with its live table, and detection of schema drift between the two."""

from typing import NamedTuple

from .. import values
from ..definitions import (
    ColumnSnapshot,
    ColumnSnapshots,
    FilterKey,
    RegisteredCollection,
    TextSource,
)
from ..errors import EngineError, bad_state, denied, not_found
from ..host import Host
from ..session import identifier
from . import catalog
from .catalog import Table

VARCHAR = "character varying"
# No column has this attnum, so a snapshot with it stays invalid until it is registered again.
INVALID_ATTNUM = 0


class Collection(NamedTuple):
    registered: RegisteredCollection
    table: Table | None

    @property
    def name(self) -> str:
        return self.registered.name

    @property
    def title(self) -> str:
        return f'{"search" if self.registered.is_search else "collection"} "{self.name}"'

    @property
    def drift_hint(self) -> str:
        if self.registered.is_search:
            return "Its owner can call alter_search() with the settings that have new names, or drop_search()."
        return "Its owner can accept the change with refresh_collection(), or register again."

    def source(self, name: str) -> TextSource:
        if name not in self.registered.sources:
            raise not_found(
                f'collection "{self.name}" has no source "{name}"',
                "The view pgcontext.sources lists them.",
            )
        return self.registered.sources[name]

    def usable_table(self, snapshots: ColumnSnapshots | None = None) -> Table:
        """Return the table, or raise if it or these columns have drifted since registration."""
        if self.table:
            require_no_rls_bypass(self.table)
        if drift := self.drift(snapshots):
            raise bad_state(f"{self.title} has drifted: {drift}", self.drift_hint)
        assert self.table is not None
        if self.table.dependencies.is_outdated:
            raise bad_state(
                f"{self.table.title}, or what it reads, changed after this transaction's snapshot",
                "Run the search again, in a new transaction.",
            )
        return self.table

    def problem(self, part: TextSource | FilterKey | None) -> str | None:
        """Return why the collection, or this part of it, cannot be used, or None if it can."""
        snapshots = part.snapshots if part else None
        try:
            table = self.usable_table(snapshots)
            if isinstance(part, TextSource):
                require_consent(table, part)
        except EngineError as error:
            return self.drift(snapshots) or str(error)
        return None

    def drift(self, snapshots: ColumnSnapshots | None = None) -> str | None:
        table, registered = self.table, self.registered
        table_name = registered.table_schema, registered.table_name
        if table is None:
            return f"table {identifier(*table_name)} no longer exists"
        if (table.schema, table.name) != table_name:
            return f"table {identifier(*table_name)} was renamed or dropped"
        if self.table_is_gone or not table.is_searchable:
            return f"{table.title} was replaced"
        if self.views_have_changed:
            return f"the definition or options of {table.title}, or of a view beneath it, changed"
        if change := self.column_change(registered.snapshots | (snapshots or {})):
            return change
        if registered.key_is_primary and table.primary_key != registered.key_columns:
            return f"the primary key of {table.title} changed"
        if not table.is_keyed_by(registered.key_columns):
            return f"the key of {table.title} is no longer NOT NULL under a unique index"
        return None

    @property
    def table_is_gone(self) -> bool:
        if self.table is None:
            return True
        return self.registered.has_valid_oids and self.table.oid != self.registered.table_oid

    @property
    def views_have_changed(self) -> bool:
        stored = self.registered.views
        live = self.table.dependencies.snapshots if self.table else []
        # A restore or pg_upgrade rewrites each stored definition, so only options can be compared.
        if not self.registered.has_valid_oids or len({each.server for each in stored + live}) > 1:
            stored = sorted(each._replace(server=0, definition="") for each in stored)
            live = sorted(each._replace(server=0, definition="") for each in live)
        return stored != live

    def column_change(self, snapshots: ColumnSnapshots) -> str | None:
        assert self.table is not None
        for name, snapshot in snapshots.items():
            if change := self._column_change(snapshot, self.table.columns.get(name)):
                return f'column "{name}" of {self.table.title} {change}'
        return None

    def _column_change(self, snapshot: ColumnSnapshot, live: ColumnSnapshot | None) -> str | None:
        has_valid_oids = self.registered.has_valid_oids
        if live is None:
            return "was dropped or renamed"
        if snapshot.attnum != live.attnum and (has_valid_oids or snapshot.attnum == INVALID_ATTNUM):
            return "was replaced"
        widened = live.type == VARCHAR and (live.typmod == -1 or -1 < snapshot.typmod < live.typmod)
        same_oid = snapshot.type_oid == live.type_oid or not has_valid_oids
        same_type = snapshot.type == live.type and same_oid
        if not same_type or (snapshot.typmod != live.typmod and not widened):
            return "has another type"
        if snapshot.collation != live.collation:
            return "has another collation"
        return None


def require_no_rls_bypass(table: Table) -> None:
    if reason := table.dependencies.rls_bypass_reason:
        raise denied(
            f"{table.title} {reason}",
            "Give security_invoker = true to each view that reads a table with policies. A "
            "materialized view may read no such table, and call only immutable functions of yours.",
        )


def require_consent(table: Table, source: TextSource) -> None:
    """Allow allow_external on a view only if its owner owns the tables, since anyone can create one."""
    for each in table.dependencies.tables if source.allow_external else []:
        if not each.has_view_owner:
            raise denied(
                f"the owner of {table.title} must be owner of table {each.name} to send its text to an external model",
                "Leave out allow_external, or give the view to that table's owner.",
            )


def find(host: Host, name: object) -> Collection | None:
    registered = host.definitions.collection(values.name(name, "collection"))
    if registered is None:
        return None
    table = None
    if registered.has_valid_oids:
        table = catalog.describe(host.session, registered.table_oid)
    table_name = registered.table_schema, registered.table_name
    return Collection(registered, table or catalog.describe_by_name(host.session, *table_name))


def get(host: Host, name: object) -> Collection:
    found = find(host, name)
    if found is None:
        raise not_found(
            f'collection "{name}" does not exist',
            "The view pgcontext.collections lists them; create_collection() makes one.",
        )
    return found
