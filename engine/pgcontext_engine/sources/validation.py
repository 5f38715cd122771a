"""Validating a table, its key, its text columns and its filter keys, for both hosts."""

from collections.abc import Sequence

from .. import limits, values
from ..definitions import TENANT_KEY, FilterKey, TextSource
from ..errors import bad_column, invalid
from ..session import Session
from . import collection as collections
from . import datatypes, tenants
from .catalog import Table


def require_searchable(table: Table | None) -> Table:
    if table is None or not table.is_searchable:
        raise invalid(
            "source_table must be a table, a view or a materialized view",
            "Foreign tables and temporary relations cannot be searched.",
        )
    return table


def key_columns(table: Table, given: Sequence[str] | None) -> list[str]:
    if given is None and not 0 < len(table.primary_key) <= limits.KEY_COLUMNS:
        raise invalid(
            f"{table.title} has no primary key of at most {limits.KEY_COLUMNS} columns",
            "Rows are rechecked by their key, so name its columns in key_columns.",
        )
    key = table.primary_key if given is None else list(given)
    if not (table.snapshots(key) and table.is_keyed_by(key)):
        raise invalid(
            f"key_columns do not identify a row of {table.title}",
            "Name one or more columns. In a table they must be NOT NULL, under a unique index "
            "that has no WHERE and no expression.",
        )
    return key


def parse_source(
    name: object,
    text_columns: object,
    version_column: str | None,
    max_text_chars: int | None,
    allow_external: object,
) -> TextSource:
    """Validate a source's arguments. The result has no column snapshots yet."""
    if max_text_chars is not None:
        values.integer(max_text_chars, "max_text_chars", 1, 2**31 - 1)
    if version_column is not None:
        values.name(version_column, "source_version_column")
    if text_columns == []:
        raise invalid("text_columns is empty", "Name at least one column.")
    return TextSource(
        name=values.name(name, "source_name"),
        id=0,
        revision=0,
        text_columns=values.names(text_columns, "text_columns", limits.TEXT_COLUMNS),
        version_column=version_column,
        max_text_chars=max_text_chars,
        allow_external=values.boolean(allow_external, "allow_external"),
        snapshots={},
    )


def source_columns(session: Session, table: Table, source: TextSource) -> list[str]:
    """Check a source against the table, and return the columns to snapshot."""
    names = list(source.text_columns)
    for name in names:
        datatypes.require_text(session, name, table.column(name))
    if version := source.version_column:
        if not datatypes.of_column(session, table.column(version)).is_integer:
            raise bad_column(f'column "{version}" is not of an integer type', "Use a bigint.")
        names.append(version)
    collections.require_consent(table, source)
    return names


def parse_filter_key(name: object, column: object, path: list[object] | None) -> FilterKey:
    """Validate a filter key's arguments. The result has no column snapshot yet."""
    steps = None
    if path is not None:
        given = values.array(path, "jsonb_path", limits.JSON_DEPTH)
        steps = [values.string(step, "each step of jsonb_path", limits.KIB) for step in given]
    name, column = values.name(name, "filter_key"), values.name(column, "column_name")
    return FilterKey(name, 0, 0, column, steps, {})


def check_filter(session: Session, table: Table, key: FilterKey) -> None:
    snapshot = table.column(key.column)
    if key.name == TENANT_KEY:
        if key.path:
            raise invalid(f"the filter key {key.name} is the tenant column's", "Pick another name.")
        tenants.check_type(session, datatypes.of_column(session, snapshot))
    json_types = datatypes.JSON, datatypes.JSONB
    if key.path and datatypes.of_column(session, snapshot).name not in json_types:
        raise bad_column(
            f'column "{key.column}" is not of type jsonb or json', "Filter by it with no path."
        )
