"""Describing a table or view from the catalog. These queries need `PIN_SEARCH_PATH`, and take no lock on it."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from ..definitions import ColumnSnapshot, ColumnSnapshots
from ..errors import DatabaseError, bad_column, bad_state, not_found
from ..session import Rows, Session, Statement, identifier, only_value, prepared
from .dependencies import ViewDependencies

TABLE_KINDS = ("r", "p")
VIEW_KINDS = ("v", "m")

# Names come from pg_identify_object_as_address(), which like the parser sees the latest
# catalog even when the transaction's snapshot is older.
DESCRIBE = """
    SELECT names[1] AS schema, names[2] AS name, relkind::text AS kind, relowner::int8 AS owner,
           relpersistence = 't' AS is_temporary, getdatabaseencoding()::text AS encoding,
           to_regclass('pg_catalog.pg_dist_partition') IS NOT NULL AS has_citus,
           (SELECT json_agg(json_build_array(
                       (pg_identify_object_as_address('pg_class'::regclass, attrelid, attnum)).object_names[3],
                       attnotnull, attnum, format_type(atttypid, -1), atttypid, atttypmod,
                       attcollation::regcollation))
            FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped)::text AS columns,
           (SELECT json_agg(json_build_array(indisprimary, indkey[:indnkeyatts - 1]))
            FROM pg_index
            WHERE indrelid = c.oid AND indisunique AND (indisvalid OR indisprimary)
              AND indpred IS NULL AND indexprs IS NULL)::text AS unique_indexes
    FROM pg_class c, pg_identify_object_as_address('pg_class'::regclass, $1::oid, 0) identity (type, names)
    WHERE c.oid = $1::oid AND names IS NOT NULL"""
OID_BY_NAME = """
    SELECT oid::int8 FROM pg_class
    WHERE relname = $2::name AND relnamespace = to_regnamespace(quote_ident($1::text))"""
# Within a transaction, a backend learns of a rename only when it takes a lock. Hence the FROM.
TABLE_OID = """
    SELECT pg_catalog.to_regclass($1::pg_catalog.text)::pg_catalog.oid::pg_catalog.int8
    FROM pg_catalog.pg_am LIMIT 1"""
MALFORMED_NAME = ("42601", "42602", "0A000")


class Table(NamedTuple):
    """A table, a view or any other relation."""

    oid: int
    schema: str
    name: str
    kind: str
    is_temporary: bool
    owner: int
    #: The database's encoding.
    encoding: str
    #: Whether the database has Citus.
    has_citus: bool
    columns: ColumnSnapshots
    not_null: set[str]
    primary_key: list[str]
    unique_keys: list[list[str]]
    dependencies: ViewDependencies

    @property
    def sql(self) -> str:
        return identifier(self.schema, self.name)

    @property
    def title(self) -> str:
        return f"{'view' if self.is_view else 'table'} {self.sql}"

    @property
    def is_view(self) -> bool:
        return self.kind in VIEW_KINDS

    @property
    def is_searchable(self) -> bool:
        return self.kind in (*TABLE_KINDS, *VIEW_KINDS) and not self.is_temporary

    @property
    def is_partitioned(self) -> bool:
        return self.kind == "p" or self.dependencies.is_partitioned

    @property
    def table_oids(self) -> list[int]:
        """Return its own OID, followed by those of the tables that it reads."""
        return [self.oid, *(each.oid for each in self.dependencies.tables)]

    def column(self, name: str) -> ColumnSnapshot:
        if name not in self.columns:
            raise bad_column(
                f'{self.title} has no column "{name}"',
                "Give the name as it is stored: mind its case, and add no quotes.",
            )
        return self.columns[name]

    def snapshots(self, names: Sequence[str]) -> ColumnSnapshots:
        return {name: self.column(name) for name in names}

    def has_unique_index(self, names: Sequence[str]) -> bool:
        return any(set(key) <= set(names) for key in self.unique_keys)

    def is_keyed_by(self, names: Sequence[str]) -> bool:
        """Return whether the columns identify a row. A view has no constraints, so each read checks it."""
        return self.is_view or (self.has_unique_index(names) and self.not_null >= set(names))


def statements(oid: int, *, is_view: bool) -> list[Statement]:
    """Return the catalog queries whose results `from_results` takes."""
    if not is_view:
        return [prepared(DESCRIBE, "oid", oid)]
    from . import views  # Imported lazily, since most sources are tables.

    return [prepared(DESCRIBE, "oid", oid), prepared(views.DESCRIBE, "oid", oid)]


def describe(session: Session, oid: int) -> Table | None:
    results = [session.read_catalog(*statements(oid, is_view=False))]
    if results[0] and results[0][0]["kind"] in VIEW_KINDS:
        results.append(session.read_catalog(statements(oid, is_view=True)[1]))
    return from_results(oid, *results)


def from_results(oid: int, rows: Rows, view_rows: Rows = ()) -> Table | None:
    if not rows:
        return None
    (row,) = rows
    attributes = json.loads(row["columns"] or "[]")
    columns = {name: ColumnSnapshot(*snapshot) for name, _, *snapshot in attributes}
    names = {snapshot.attnum: name for name, snapshot in columns.items()}
    indexes = [
        (is_primary, [names.get(attnum, "") for attnum in attnums])
        for is_primary, attnums in json.loads(row["unique_indexes"] or "[]")
    ]
    dependencies = ViewDependencies()
    if view_rows:
        from . import views

        dependencies = views.from_rows(view_rows)
    return Table(
        oid=oid,
        schema=row["schema"],
        name=row["name"],
        kind=row["kind"],
        is_temporary=row["is_temporary"],
        owner=row["owner"],
        encoding=row["encoding"],
        has_citus=row["has_citus"],
        columns=columns,
        not_null={name for name, is_not_null, *_ in attributes if is_not_null},
        primary_key=next((key for is_primary, key in indexes if is_primary), []),
        unique_keys=[key for _, key in indexes],
        dependencies=dependencies,
    )


def describe_by_name(session: Session, schema: str, name: str) -> Table | None:
    rows = session.read_catalog(prepared(OID_BY_NAME, "text name", schema, name))
    return describe(session, rows[0]["oid"]) if rows else None


def find_table(session: Session, name: str) -> Table:
    """Resolve a table name, written as in SQL, under the caller's search_path."""
    try:
        oid = only_value(session.resolve_names(prepared(TABLE_OID, "text", name)))
    except DatabaseError as error:
        if error.sqlstate not in MALFORMED_NAME:
            raise
        oid = None
    if oid is None:
        raise not_found(
            f"table {name} does not exist",
            'Write its name as in SQL: with its schema, and in "quotes" if it has capitals or spaces.',
        )
    table = describe(session, oid)
    if table is None:
        raise bad_state(f"table {name} is newer than this transaction", "Search in a new one.")
    return table
