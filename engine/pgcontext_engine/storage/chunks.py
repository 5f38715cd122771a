"""SQL for the chunks of an index that the caller may read, through its views."""

from collections.abc import Sequence

from ..session import BindParameters, qualified
from ..sources import lookups, rows
from ..sources.rows import RowReader
from .index import Index
from .protocol import Entries

SPAN, TEXT_DIGEST = ("c.span_start", "c.span_end"), "c.text_digest"
# A table of long texts has few pages, but is still worth a parallel scan.
PARALLEL_SETTINGS = {
    "min_parallel_table_scan_size": "0",
    "min_parallel_index_scan_size": "0",
    "parallel_tuple_cost": "0.005",
}
# Each visible row is looked up, since the planner cannot tell how many rows a policy lets through.
JOIN_SETTINGS = PARALLEL_SETTINGS | {
    "enable_hashjoin": "off",
    "enable_mergejoin": "off",
    "enable_memoize": "off",
}
HASH_JOIN_SETTINGS = {"enable_hashjoin": "on", "enable_nestloop": "off"}
# A row's chunks were written by a transaction that the given snapshot could not see. After a dump
# has been restored, their IDs may be in the future.
WRITTEN_SINCE = qualified("""{view} WHERE (written_by pg.>= pg.pg_snapshot_xmin({snapshot}))
    AND (written_by pg.<= pg.pg_snapshot_xmax(pg.pg_current_snapshot()))
    AND NOT pg.pg_visible_in_snapshot(written_by, {snapshot})""")
# The planner takes a range with unknown ends to be narrow, even where it has no statistics.
WRITTEN_FROM = qualified("""{view} WHERE (written_by pg.>= (SELECT {horizon}))
    AND (written_by pg.<= (SELECT '9223372036854775807'::pg.xid8))""")
RECENT = "(SELECT c.* FROM (SELECT DISTINCT {keys} FROM {written_since}) recent, {probe}) c"


def covers(index: Index, reader: RowReader) -> bool:
    """Return whether the index's rows and tenants are the search's, so that it can stand in for the table."""
    binding = reader.binding
    return (
        binding.table.oid == index.table.oid
        and set(binding.key.names) <= set(index.key.names)
        and index.tenant_column == (reader.tenant and reader.tenant.column)
    )


def view_entries(
    index: Index, reader: RowReader, parameters: BindParameters, from_sql: str
) -> Entries:
    """Return the entries of a FROM item `c` that has no rows. The index must cover the search."""
    aliases = dict(zip(index.key.names, index.key.aliases, strict=True))
    keys = [f"c.{aliases[name]}" for name in reader.binding.key.names]
    condition = tenant_sql(index, reader, parameters, "c")
    return Entries(from_sql, keys, SPAN, TEXT_DIGEST, condition=condition)


def pushdown_entries(
    index: Index, reader: RowReader, parameters: BindParameters, from_sql: str
) -> Entries:
    """Return the entries of matching_chunks or exact_nearest_rows, with settings that give a good plan."""
    # With no policy, the index's own indexes lead to what is needed, and the table is not read.
    settings = JOIN_SETTINGS | ({"enable_seqscan": "off"} if index.sees_all_rows else {})
    entries = view_entries(index, reader, parameters, from_sql)
    return entries._replace(
        settings=settings, is_parallel=True, settings_for_most=HASH_JOIN_SETTINGS
    )


def entries(
    index: Index,
    reader: RowReader,
    parameters: BindParameters,
    *,
    with_rows: bool,
    alias: str = "c",
) -> Entries:
    """Return the chunks of the search's rows. A row that has no current ones appears with NULLs."""
    view, table = index.sql("visible_chunks"), reader.binding.table
    if covers(index, reader) and not with_rows:
        return view_entries(index, reader, parameters, f"{view} c")
    source = f"{table.sql} {lookups.ALIAS}"
    conditions = [tenant_sql(index, reader, parameters, alias)]
    if table.oid != index.table.oid:  # A view may show another text under the same name.
        # As a scalar subquery in the probe, PostgreSQL 15 would not compute this again for each row.
        digest = f"{index.sql('digest')}({rows.text_sql(index.text_columns)})"
        source += f" CROSS JOIN LATERAL (SELECT {digest} OFFSET 0) shown (digest)"
        conditions.append(f"{alias}.text_digest OPERATOR(pg_catalog.=) shown.digest")
    key, settings = lookups.key_columns(index.key), {}
    if index.has_leakproof_key:
        joined = f"{probe_sql(index, key, conditions, alias)} ON true"
    else:
        joined = f"{view} {alias} ON {' AND '.join([index.same_key(alias, key), *conditions])}"
        settings = {"enable_nestloop": "off"}
    keys = lookups.key_columns(reader.binding.key)
    return Entries(f"{source} LEFT JOIN {joined}", keys, SPAN, TEXT_DIGEST, settings)


def probe_sql(
    index: Index,
    key: Sequence[str],
    conditions: Sequence[str] = (),
    alias: str = "c",
    ending: str = "OFFSET 0",
) -> str:
    """Return a FROM item for one row's chunks. No join can pass the view's barrier, but this can."""
    where = " AND ".join([index.same_key(alias, key), *conditions])
    return f"LATERAL (SELECT * FROM {index.sql('visible_chunks')} {alias} WHERE {where} {ending}) {alias}"


def key_of(index: Index, alias: str) -> list[str]:
    return [f"{alias}.{each}" for each in index.key.aliases]


def tenant_sql(index: Index, reader: RowReader, parameters: BindParameters, alias: str) -> str:
    """Return a condition that an entry is the tenant's, if the index can tell."""
    if reader.tenant and reader.tenant.column == index.tenant_column:
        return reader.tenant.sql(parameters, f"{alias}.key0")
    return "true"


def visible_sql(index: Index, parameters: BindParameters, since: str | None) -> str:
    """Return the view as `c`. Given a snapshot, it may have only the rows written since then."""
    if not (since and index.has_leakproof_key):
        return f"{index.sql('visible_chunks')} c"
    return RECENT.format(
        keys=", ".join(index.key.aliases),
        written_since=written_since_sql(index, parameters, since),
        probe=probe_sql(index, key_of(index, "recent")),
    )


def written_since_sql(index: Index, parameters: BindParameters, snapshot: str) -> str:
    """Return a FROM item and a WHERE, for the keys of the rows whose text changed after a snapshot."""
    given = parameters.bind(snapshot, "pg_catalog.pg_snapshot")
    return WRITTEN_SINCE.format(view=index.sql("visible_writes"), snapshot=given)


def written_from_sql(index: Index, parameters: BindParameters, horizon: str) -> str:
    """Return a FROM item `written` and a WHERE, for the keys that transaction `horizon` or a later one wrote."""
    given = parameters.bind(horizon, "pg_catalog.xid8")
    return WRITTEN_FROM.format(view=f"{index.sql('visible_writes')} written", horizon=given)
