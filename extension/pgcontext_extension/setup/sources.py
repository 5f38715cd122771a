"""Registering and dropping a collection's text sources and filter keys."""

from typing import Any, TypeVar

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

Part = TypeVar("Part", TextSource, FilterKey)

INVALID_TEXT = "22P02"

# Each leaves an unchanged row alone, so that migrations can be run again.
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
    host: Host, name: str | None, source_name: object, text_columns: Any, *options: Any
) -> int:
    collection = ownership.lock_owned(host, name)
    table = collection.usable_table()
    names = _text_columns(host, text_columns, table)
    source = validation.parse_source(source_name, names, *options)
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
    key = _snapshot_filter(host, collection, collection.usable_table(), key)
    _save_filter(host, collection, key)


def drop_source(host: Host, name: str | None, source_name: str | None) -> bool:
    sql = "DELETE FROM pgcontext._sources WHERE collection = $1 AND name = $2 RETURNING id"
    name = ownership.lock_owned(host, name).name
    return bool(gate.run(host, sql, "text text", name, source_name))


def drop_filter(host: Host, name: str | None, key: str | None) -> bool:
    sql = "DELETE FROM pgcontext._filters WHERE collection = $1 AND name = $2 RETURNING id"
    return bool(gate.run(host, sql, "text text", ownership.lock_owned(host, name).name, key))


def renames(collection: Collection, table: Table, snapshots: ColumnSnapshots) -> dict[str, str]:
    """Map each snapshot's column to its current name. A column that has the old name wins."""
    registered = collection.registered
    is_same_table = registered.has_valid_oids and table.oid == registered.table_oid
    by_attnum = {snapshot.attnum: name for name, snapshot in table.columns.items() if is_same_table}
    return {
        name: name if name in table.columns else by_attnum.get(snapshot.attnum, name)
        for name, snapshot in snapshots.items()
    }


def rebind(host: Host, before: Collection, after: Collection, table: Table) -> None:
    """Snapshot each source and filter key against the collection's new table, or invalidate it."""

    def invalidate(part: Part, title: str, error: EngineError) -> Part:
        hint = after.drift_hint if after.registered.is_search else "Register it again, or drop it."
        host.session.warn(f"{title} is unusable: {error}", hint)
        stored = part.snapshots.items()
        snapshots = {column: each._replace(attnum=INVALID_ATTNUM) for column, each in stored}
        return part._replace(snapshots=snapshots)

    for source in before.registered.sources.values():
        new_names = renames(before, table, source.snapshots)
        renamed = source._replace(
            text_columns=[new_names[name] for name in source.text_columns],
            version_column=source.version_column and new_names[source.version_column],
        )
        try:
            source = _snapshot_source(host, after, table, renamed)
        except EngineError as error:
            # The user of a search knows nothing of its one source.
            is_implicit = after.registered.is_search and len(after.registered.sources) == 1
            title = f"the text of {after.title}" if is_implicit else f'source "{source.name}"'
            source = invalidate(source, title, error)
        _save_source(host, after, source)
    for key in before.registered.filters.values():
        column = renames(before, table, key.snapshots)[key.column]
        try:
            key = _snapshot_filter(host, after, table, key._replace(column=column))
        except EngineError as error:
            key = invalidate(key, f'filter key "{key.name}"', error)
        _save_filter(host, after, key)


def _text_columns(host: Host, given: str | list[str] | None, table: Table) -> object:
    if isinstance(given, str) and given not in table.columns and given[:1] + given[-1:] == "{}":
        # Drivers send a list of strings untyped, and PostgreSQL then picks the text overload.
        try:
            given = host.session.query_value("SELECT $1::pg_catalog.text[]", "text", given)
        except DatabaseError as error:
            if error.sqlstate != INVALID_TEXT:  # Not an array after all, so an unknown column.
                raise
    return given if isinstance(given, list) else [given]


def _snapshot_source(
    host: Host, collection: Collection, table: Table, source: TextSource
) -> TextSource:
    names = validation.source_columns(host.session, table, source)
    old = collection.registered.sources.get(source.name)
    return source._replace(snapshots=_snapshots(collection, table, names, old))


def _snapshot_filter(host: Host, collection: Collection, table: Table, key: FilterKey) -> FilterKey:
    validation.check_filter(host.session, table, key)
    old = collection.registered.filters.get(key.name)
    return key._replace(snapshots=_snapshots(collection, table, [key.column], old))


def _snapshots(
    collection: Collection, table: Table, names: list[str], old: TextSource | FilterKey | None
) -> ColumnSnapshots:
    # Keep snapshots that still match, or registering again after a restore would count as a change.
    if old and old.snapshots.keys() == set(names) and not collection.column_change(old.snapshots):
        return old.snapshots
    return table.snapshots(names)


def _save_source(host: Host, collection: Collection, source: TextSource) -> None:
    options = source.version_column, source.max_text_chars, source.allow_external
    row = collection.name, source.name, source.text_columns, *options
    types = "text text text[] text int4 bool jsonb"
    gate.run(host, SAVE_SOURCE, types, *row, snapshots_json(source.snapshots))


def _save_filter(host: Host, collection: Collection, key: FilterKey) -> None:
    row = collection.name, key.name, key.column, key.path, snapshots_json(key.snapshots)
    gate.run(host, SAVE_FILTER, "text text text text[] jsonb", *row)
