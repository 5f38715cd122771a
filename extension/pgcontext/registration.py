"""Creating, changing and dropping collections, and their sources and filter keys."""

from __future__ import annotations

import plpy

from . import catalog, datatypes, db, gate, limits, ownership, values
from .catalog import Collection, Table
from .errors import Refusal, bad_column, bad_state, invalid, sqlstate_of
from .hints import Record

# Each upsert leaves an unchanged row alone, so that migrations can rerun.
SAVE_COLLECTION = """
    INSERT INTO pgcontext._collections AS old
        (name, table_schema, table_name, table_oid, columns, installation)
    SELECT $1, $2, $3, $4, $5, marker FROM pgcontext._installation
    ON CONFLICT (name) DO UPDATE
    SET (table_schema, table_name, table_oid, columns, installation, revision)
        = ($2, $3, $4, $5, excluded.installation, old.revision + 1)
    WHERE (old.table_schema, old.table_name, old.table_oid, old.columns, old.installation)
        IS DISTINCT FROM ($2, $3, $4, $5, excluded.installation)"""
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
REPIN_RETRIEVERS = """
    UPDATE pgcontext._retrievers
    SET columns = (SELECT jsonb_object_agg(key, coalesce($2 -> key, value)) FROM jsonb_each(columns))
    WHERE definition ->> 'collection' = $1 AND columns <> '{}'"""
# A transaction whose snapshot misses a new source must fail, not leave it behind.
TOUCH_COLLECTION = "UPDATE pgcontext._collections SET name = name WHERE name = $1"
DROP_COLLECTION = """
    WITH sources AS (DELETE FROM pgcontext._sources WHERE collection = $1),
         filters AS (DELETE FROM pgcontext._filters WHERE collection = $1)
    DELETE FROM pgcontext._collections WHERE name = $1"""


def create_collection(name: str | None, source_table: str | None) -> int:
    name = _lock(name)
    table = _keyed_table(int(db.value("SELECT $1::pg_catalog.oid", "regclass", source_table) or 0))
    ownership.require_owner(table)
    existing = catalog.find(name)
    if existing is None:
        _save_collection(name, table)
    elif not ownership.may_manage(existing):
        raise Refusal("42710", f'collection "{name}" belongs to another role', "Pick another name.")
    elif existing.problem() or existing.oid_by_name != table.oid:
        _move(existing, table)
    return int(catalog.collection(name).stored["id"])


def refresh_collection(name: str | None) -> None:
    collection = _owned(name)
    # As in any query, the name wins: a migration may have swapped in a new table.
    oid = collection.oid_by_name or (collection.table.oid if collection.table else 0)
    if not oid:
        raise bad_state(
            f'collection "{name}" cannot be refreshed: {collection.problem()}',
            "Point it at another table with create_collection(), or drop it.",
        )
    table = _keyed_table(oid)
    ownership.require_owner(table)
    _move(collection, table)


def drop_collection(name: str | None) -> bool:
    collection = catalog.find(_lock(name))
    if collection is None:
        return False
    if not (ownership.table_is_gone(collection) and ownership.owns_database()):
        ownership.require_manager(collection)
    gate.run(DROP_COLLECTION, "text", name)
    return True


def register_source(
    name: str | None,
    source_name: str | None,
    text_columns: str | list[str] | None,
    version_column: str | None,
    max_text_chars: int | None,
    allow_external: bool | None,
) -> int:
    collection, table = _usable(name)
    source_name = values.name(source_name, "source_name")
    if max_text_chars is not None:
        values.integer(max_text_chars, "max_text_chars", 1, 2**31 - 1)
    if version_column is not None:
        values.name(version_column, "source_version_column")
    source = {
        "name": source_name,
        "text_columns": _text_columns(text_columns, table),
        "version_column": version_column,
        "max_text_chars": max_text_chars,
        "allow_external": values.boolean(allow_external, "allow_external"),
    }
    _save_source(collection, source, _source_pins(collection, table, source))
    return int(catalog.collection(name).sources[source_name]["id"])


def register_filter_column(name: str | None, key: str | None, column: str | None) -> None:
    _register_filter(name, key, column, None)


def register_jsonb_path(
    name: str | None, key: str | None, column: str | None, path: list[object] | None
) -> None:
    if not path:
        raise invalid("jsonb_path must not be empty", "Give the keys, as in ARRAY['a', 'b'].")
    steps = values.array(path, "jsonb_path", limits.JSON_DEPTH)
    checked = [values.string(step, "each step of jsonb_path", limits.KIB) for step in steps]
    _register_filter(name, key, column, checked)


def drop_source(name: str | None, source_name: str | None) -> bool:
    sql = "DELETE FROM pgcontext._sources WHERE collection = $1 AND name = $2 RETURNING id"
    return bool(gate.run(sql, "text text", _owned(name).name, source_name))


def drop_filter(name: str | None, key: str | None) -> bool:
    sql = "DELETE FROM pgcontext._filters WHERE collection = $1 AND name = $2 RETURNING id"
    return bool(gate.run(sql, "text text", _owned(name).name, key))


def _register_filter(
    name: str | None, key: str | None, column: str | None, path: list[str] | None
) -> None:
    collection, table = _usable(name)
    entry = {
        "name": values.name(key, "filter_key"),
        "column_name": values.name(column, "column_name"),
        "jsonb_path": path,
    }
    _save_filter(collection, entry, _filter_pins(collection, table, entry))


def _text_columns(given: str | list[str] | None, table: Table) -> list[str]:
    if isinstance(given, str) and given not in table.columns and given[:1] + given[-1:] == "{}":
        # Drivers send a list of strings untyped, and PostgreSQL then picks the text overload.
        try:
            given = db.value("SELECT $1::pg_catalog.text[]", "text", given)
        except plpy.SPIError as error:
            if sqlstate_of(error) != "22P02":  # Not an array after all, so an unknown column.
                raise
    if given == []:
        raise invalid("text_columns is empty", "Name at least one column.")
    return values.names(
        given if isinstance(given, list) else [given], "text_columns", limits.TEXT_COLUMNS
    )


def _source_pins(collection: Collection, table: Table, entry: Record) -> Record:
    names = list(entry["text_columns"])
    for name in names:
        if not table.type_of(name).is_text:
            raise bad_column(f'column "{name}" is not of a text type', "Use text or varchar.")
    if version := entry["version_column"]:
        if not table.type_of(version).is_integer:
            raise bad_column(f'column "{version}" is not of an integer type', "Use a bigint.")
        names.append(version)
    return _pins(table, names, collection, collection.sources.get(entry["name"]))


def _filter_pins(collection: Collection, table: Table, entry: Record) -> Record:
    name = entry["column_name"]
    if entry["jsonb_path"] and table.type_of(name).name != datatypes.JSONB:
        raise bad_column(f'column "{name}" is not of type jsonb', "Use register_filter_column().")
    return _pins(table, [name], collection, collection.filters.get(entry["name"]))


def _pins(table: Table, names: list[str], collection: Collection, old: Record | None) -> Record:
    # Pins that still hold are kept, or a rerun after a restore would count as a change.
    if old and old["columns"].keys() == set(names) and not collection.problem(old):
        return dict(old["columns"])
    return {name: table.pin(name) for name in names}


def _move(collection: Collection, table: Table) -> None:
    """Bind the collection, and all that is registered on it, to `table` as it is now."""
    same_table = collection.is_pinned and table.oid == int(collection.stored["table_oid"])
    names_by_attnum = {column["attnum"]: name for name, column in table.columns.items()}

    def follow(registration: Record, name: str | None) -> str | None:
        if name is None or name in table.columns or not same_table:
            return name
        return names_by_attnum.get(registration["columns"][name]["attnum"], name)

    _save_collection(collection.name, table)
    moved = catalog.collection(collection.name)
    for old in (*collection.sources.values(), *collection.filters.values()):
        if "text_columns" in old:
            kind, pins_of, save = "source", _source_pins, _save_source
            new = old | {
                "text_columns": [follow(old, name) for name in old["text_columns"]],
                "version_column": follow(old, old["version_column"]),
            }
        else:
            kind, pins_of, save = "filter key", _filter_pins, _save_filter
            new = old | {"column_name": follow(old, old["column_name"])}
        try:
            save(moved, new, pins_of(moved, table, new))
        except Refusal as refusal:
            # No column has attnum 0, so this one stays closed until its owner decides.
            save(moved, old, {name: pin | {"attnum": 0} for name, pin in old["columns"].items()})
            plpy.warning(
                f'{kind} "{old["name"]}" is unusable: {refusal}',
                hint="Register it again on another column, or drop it.",
            )


def _save_collection(name: str, table: Table) -> None:
    assert table.key is not None
    pins = values.dumps({table.key: table.pin(table.key)})
    gate.run(
        SAVE_COLLECTION, "text text text oid jsonb", name, table.schema, table.name, table.oid, pins
    )
    every_pin = values.dumps({column: table.pin(column) for column in table.columns})
    gate.run(REPIN_RETRIEVERS, "text jsonb", name, every_pin)


def _save_source(collection: Collection, entry: Record, pins: Record) -> None:
    fields = ("name", "text_columns", "version_column", "max_text_chars", "allow_external")
    row = collection.name, *(entry[field] for field in fields), values.dumps(pins)
    gate.run(SAVE_SOURCE, "text text text[] text int4 bool jsonb", *row)


def _save_filter(collection: Collection, entry: Record, pins: Record) -> None:
    row = collection.name, entry["name"], entry["column_name"], entry["jsonb_path"]
    gate.run(SAVE_FILTER, "text text text text[] jsonb", *row, values.dumps(pins))


def _keyed_table(oid: int) -> Table:
    table = catalog.table(oid)
    if table is None or not table.is_durable_table:
        raise invalid(
            "source_table must be an ordinary or partitioned table",
            "Views, foreign tables and temporary tables cannot be collections.",
        )
    if table.key is None:
        raise invalid(
            f"source_table {table.sql} has no single-column primary key",
            "Rows are rechecked by that key, so add one.",
        )
    return table


def _lock(name: str | None) -> str:
    name = values.name(name, "collection")
    gate.lock("collection", name)
    return name


def _owned(name: str | None) -> Collection:
    collection = catalog.collection(_lock(name))
    ownership.require_manager(collection)
    return collection


def _usable(name: str | None) -> tuple[Collection, Table]:
    collection = _owned(name)
    if (problem := collection.problem()) or collection.table is None:
        raise bad_state(
            f'collection "{name}" has drifted: {problem}', "Call refresh_collection() first."
        )
    gate.run(TOUCH_COLLECTION, "text", name)
    return collection, collection.table
