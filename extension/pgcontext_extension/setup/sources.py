"""Registering and dropping what a collection offers: sources of text, and filter keys."""

from pgcontext_engine.definitions import ColumnSnapshots, FilterKey, TextSource
from pgcontext_engine.errors import DatabaseError, EngineError, invalid
from pgcontext_engine.host import Host
from pgcontext_engine.session import only_value
from pgcontext_engine.sources import validation
from pgcontext_engine.sources.catalog import Table
from pgcontext_engine.sources.collection import INVALID_ATTNUM, Collection

from .. import gate
from ..registry import snapshots_json
from . import ownership

INVALID_TEXT = "22P02"

# Each leaves an unchanged row alone, so that migrations can rerun.
SAVE_SOURCE = """
    INSERT INTO pgcontext._sources AS old
        (collection, name, text_columns, version_column, max_text_chars, allow_external, columns)
    VALUES ($1, $2, $3, $4, $5, $6, $7)
    ON CONFLICT (collection, name) DO UPDATE
    SET (text_columns, version_column, max_text_chars, allow_external, columns, revision)
        = ($3, $4, $5, $6, $7, old.revision + 1)
    WHERE (old.text_columns, old.version_column, old.max_text_chars, old.allow_external,
           old.columns) IS DISTINCT FROM ($3, $4, $5, $6, $7)"""
SAVE_FILTER = """
    INSERT INTO pgcontext._filters AS old (collection, name, column_name, jsonb_path, columns)
    VALUES ($1, $2, $3, $4, $5)
    ON CONFLICT (collection, name) DO UPDATE
    SET (column_name, jsonb_path, columns, revision) = ($3, $4, $5, old.revision + 1)
    WHERE (old.column_name, old.jsonb_path, old.columns) IS DISTINCT FROM ($3, $4, $5)"""
SOURCE_ID = "SELECT id FROM pgcontext._sources WHERE collection = $1 AND name = $2"


def register_source(
    host: Host,
    name: str | None,
    source_name: str | None,
    text_columns: str | list[str] | None,
    version_column: str | None,
    max_text_chars: int | None,
    allow_external: bool | None,
) -> int:
    collection = ownership.lock_owned(host, name)
    table = collection.usable_table()
    names = _text_columns(host, text_columns, table)
    source = validation.parse_source(
        source_name, names, version_column, max_text_chars, allow_external
    )
    _save_source(host, collection, _snapshot_source(host, collection, table, source))
    return int(only_value(gate.run(host, SOURCE_ID, "text text", name, source.name)))


def register_filter_column(
    host: Host, name: str | None, key: str | None, column: str | None
) -> None:
    register_filter(host, name, validation.parse_filter_key(key, column, None))


def register_jsonb_path(
    host: Host, name: str | None, key: str | None, column: str | None, path: list[object] | None
) -> None:
    if not path:
        raise invalid("jsonb_path must not be empty", "Give the keys, as in ARRAY['a', 'b'].")
    register_filter(host, name, validation.parse_filter_key(key, column, path))


def register_filter(host: Host, name: str | None, key: FilterKey) -> None:
    collection = ownership.lock_owned(host, name)
    _save_filter(
        host, collection, _snapshot_filter(host, collection, collection.usable_table(), key)
    )


def drop_source(host: Host, name: str | None, source_name: str | None) -> bool:
    sql = "DELETE FROM pgcontext._sources WHERE collection = $1 AND name = $2 RETURNING id"
    return bool(
        gate.run(host, sql, "text text", ownership.lock_owned(host, name).name, source_name)
    )


def drop_filter(host: Host, name: str | None, key: str | None) -> bool:
    sql = "DELETE FROM pgcontext._filters WHERE collection = $1 AND name = $2 RETURNING id"
    return bool(gate.run(host, sql, "text text", ownership.lock_owned(host, name).name, key))


def renames(collection: Collection, table: Table, snapshots: ColumnSnapshots) -> dict[str, str]:
    """What each pinned column is now called. A column that has the old name wins."""
    registered = collection.registered
    is_same_table = registered.has_valid_oids and table.oid == registered.table_oid
    by_attnum = {snapshot.attnum: name for name, snapshot in table.columns.items() if is_same_table}
    return {
        name: name if name in table.columns else by_attnum.get(snapshot.attnum, name)
        for name, snapshot in snapshots.items()
    }


def rebind(host: Host, before: Collection, after: Collection, table: Table) -> None:
    """Pin each source and filter key to the table that their collection has been moved to."""

    def invalidate(
        kind: str, name: str, snapshots: ColumnSnapshots, error: EngineError
    ) -> ColumnSnapshots:
        hint = "Register it again, or drop it."
        host.session.warn(f'{kind} "{name}" is unusable: {error}', hint)
        return {
            column: snapshot._replace(attnum=INVALID_ATTNUM)
            for column, snapshot in snapshots.items()
        }

    for source in before.registered.sources.values():
        now = renames(before, table, source.snapshots)
        followed = source._replace(
            text_columns=[now[name] for name in source.text_columns],
            version_column=source.version_column and now[source.version_column],
        )
        try:
            source = _snapshot_source(host, after, table, followed)
        except EngineError as error:
            source = source._replace(
                snapshots=invalidate("source", source.name, source.snapshots, error)
            )
        _save_source(host, after, source)
    for key in before.registered.filters.values():
        column = renames(before, table, key.snapshots)[key.column]
        try:
            key = _snapshot_filter(host, after, table, key._replace(column=column))
        except EngineError as error:
            key = key._replace(snapshots=invalidate("filter key", key.name, key.snapshots, error))
        _save_filter(host, after, key)


def _text_columns(host: Host, given: str | list[str] | None, table: Table) -> object:
    if isinstance(given, str) and given not in table.columns and given[:1] + given[-1:] == "{}":
        # Drivers send a list of strings untyped, and PostgreSQL then picks the text overload.
        try:
            given = only_value(host.session.query("SELECT $1::pg_catalog.text[]", "text", given))
        except DatabaseError as error:
            if error.sqlstate != INVALID_TEXT:  # Not an array after all, so an unknown column.
                raise
    return given if isinstance(given, list) else [given]


def _snapshot_source(
    host: Host, collection: Collection, table: Table, source: TextSource
) -> TextSource:
    names = validation.source_columns(host.session, table, source)
    old = collection.registered.sources.get(source.name)
    return source._replace(
        snapshots=_snapshots(collection, table, names, old.snapshots if old else {})
    )


def _snapshot_filter(host: Host, collection: Collection, table: Table, key: FilterKey) -> FilterKey:
    validation.check_filter(host.session, table, key)
    old = collection.registered.filters.get(key.name)
    return key._replace(
        snapshots=_snapshots(collection, table, [key.column], old.snapshots if old else {})
    )


def _snapshots(
    collection: Collection, table: Table, names: list[str], old: ColumnSnapshots
) -> ColumnSnapshots:
    # Pins that still hold are kept, or a rerun after a restore would count as a change.
    if old.keys() == set(names) and not collection.column_change(old):
        return old
    return table.snapshots(names)


def _save_source(host: Host, collection: Collection, source: TextSource) -> None:
    gate.run(
        host,
        SAVE_SOURCE,
        "text text text[] text int4 bool jsonb",
        collection.name,
        source.name,
        source.text_columns,
        source.version_column,
        source.max_text_chars,
        source.allow_external,
        snapshots_json(source.snapshots),
    )


def _save_filter(host: Host, collection: Collection, key: FilterKey) -> None:
    row = collection.name, key.name, key.column, key.path, snapshots_json(key.snapshots)
    gate.run(host, SAVE_FILTER, "text text text text[] jsonb", *row)
