"""The table that `init` works on, and what the catalog says of it and of its index."""

import re
from collections.abc import Mapping
from itertools import count
from typing import Any, NamedTuple

import psycopg
from psycopg import sql

from pgcontext_engine import limits
from pgcontext_engine.errors import bad_column, denied, invalid
from pgcontext_engine.session import Session, identifier, prepared
from pgcontext_engine.sources import catalog, citus, datatypes, tenants
from pgcontext_engine.sources.catalog import Table
from pgcontext_engine.sources.keys import KeyColumns
from pgcontext_engine.storage import index as indexes

from ..database.session import ClientSession

TABLES = "chunks", "vectors", "pending", "completed"
DISTRIBUTED_VIEWS = "visible_chunks", "source", "info"
VIEWS = (
    *("matching_chunks", "sampled_rows", "exact_nearest_rows", "nearest_rows"),
    *("visible_writes", *DISTRIBUTED_VIEWS),
)
FUNCTIONS = (
    *("sync", "replace_row", "add_chunks", "prune_vectors", "clear_row", "add_vector"),
    *("differs", "renamed_row_sql", "indexed_table", "split", "words", "fingerprint", "digest"),
    *("sample_rank", "trigger_state", "lag"),
)
MAX_NAME_CHARS = 40

TABLE_PROPERTIES = """
    SELECT pg_has_role(relowner, 'USAGE') AS is_owner, relrowsecurity,
           has_database_privilege(current_database(), 'CREATE') AS may_create_schemas,
           ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = c.oid AND attgenerated = 'v') AS virtual,
           EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid AND relkind = 'r') AS has_child_tables,
           ARRAY(SELECT indkey::text FROM pg_index WHERE indrelid = c.oid AND indisunique AND indimmediate
                 AND indpred IS NULL) AS immediate_keys
    FROM pg_class c WHERE oid = $1::oid"""
# An index is known by its function that names the table. Anyone could make such a function, so it
# counts only if the table's owner has it, or if a trigger of the table runs the one beside it.
INDEX_OBJECTS = """
    SELECT is_live, nspname::text AS schema, prefix, pg_has_role(p.proowner, 'USAGE') AS is_mine,
           p.proowner = c.relowner AS has_table_owner, c.relrowsecurity <= pending.relrowsecurity AS has_row_security,
           has_schema_privilege('public', n.oid, 'USAGE') >= (prefix = '')
               AND (SELECT bool_and(has_function_privilege('public', oid, 'EXECUTE')) FROM pg_proc
                    WHERE pronamespace = n.oid AND proname = ANY (functions))
               AND (SELECT bool_and(has_table_privilege('public', oid, 'SELECT')) FROM pg_class
                    WHERE relnamespace = n.oid AND relname = ANY (views)) IS TRUE AS has_grants,
           ARRAY(SELECT format_type(atttypid, -1) FROM pg_attribute
                 WHERE attrelid = pending.oid AND attnum > 0 ORDER BY attnum) AS key_types,
           ARRAY(SELECT prosrc FROM pg_proc
                 WHERE pronamespace = n.oid AND proname = ANY (functions)
                   AND proname NOT IN (prefix || 'split', prefix || 'words')) AS bodies
    FROM pg_class c JOIN pg_depend ON (refclassid, refobjid) = (c.tableoid, c.oid)
    JOIN pg_proc p ON (classid, objid) = (p.tableoid, p.oid) JOIN pg_namespace n ON n.oid = p.pronamespace
    CROSS JOIN left(p.proname, -length('indexed_table')) prefix
    JOIN pg_class pending ON (pending.relnamespace, pending.relname) = (n.oid, (prefix || 'pending')::name),
    LATERAL (
        SELECT ARRAY(SELECT (prefix || unnest($2::text[]))::name), ARRAY(SELECT (prefix || unnest($3::text[]))::name),
               EXISTS (SELECT FROM pg_trigger JOIN pg_proc f ON f.oid = tgfoid
                       WHERE tgrelid = c.oid AND (f.pronamespace, f.proname::text) = (n.oid, prefix || 'sync'))
    ) parts (functions, views, is_live)
    WHERE c.oid = $1::oid AND p.proname = prefix || 'indexed_table' AND (is_live OR p.proowner = c.relowner)
    ORDER BY is_live DESC"""
# DROP TABLE ... CASCADE takes the parts of an index that name the table, and leaves the rest.
ABANDONED = """
    SELECT nspname::text AS schema, prefix, proowner::int8 AS owner, pg_has_role(proowner, 'USAGE') AS is_mine
    FROM pg_proc JOIN pg_namespace n ON n.oid = pronamespace, left(proname, -length('add_chunks')) prefix
    WHERE proname = prefix || 'add_chunks'
      AND starts_with(CASE prefix WHEN '' THEN nspname ELSE prefix END, 'pgcontext_')
      AND NOT EXISTS (SELECT FROM pg_proc WHERE (pronamespace, proname) = (n.oid, (prefix || 'indexed_table')::name))"""
IS_TAKEN = """
    SELECT FROM pg_namespace n WHERE nspname = $1::name AND ($2::text = ''
        OR EXISTS (SELECT FROM pg_type WHERE typnamespace = n.oid AND typname = ANY ($3::name[]))
        OR EXISTS (SELECT FROM pg_class WHERE relnamespace = n.oid AND relname = ANY ($3::name[]))
        OR EXISTS (SELECT FROM pg_proc WHERE pronamespace = n.oid AND proname = ANY ($3::name[])))"""
TRIGGERS_BY_PARTITION = f"""{indexes.PARTITION_TREE}
    SELECT oid::int8, oid::regclass::text AS name,
           ARRAY(SELECT tgname::text FROM pg_trigger WHERE tgrelid = c.oid AND tgenabled = 'A') AS enabled,
           ARRAY(SELECT tgname::text FROM pg_trigger JOIN pg_proc f ON f.oid = tgfoid
                 WHERE tgrelid = c.oid AND tgname = ANY ($2::name[])
                   AND (tgparentid <> 0 AND c.oid = $1::oid OR proname !~ '^(pgcontext_.*)?sync$')) AS foreign
    FROM family JOIN pg_class c USING (oid) WHERE oid = $1::oid OR relispartition ORDER BY c.oid <> $1::oid, 2"""
TRIGGERS = [*indexes.ROW_TRIGGERS, "_pgcontext_truncate"]


class IndexLocation(NamedTuple):
    """Where an index's objects are: in a schema of their own, or else under a prefix."""

    schema: str
    prefix: str

    @property
    def sql(self) -> str:
        """Return what goes before the name of each object."""
        is_plain = re.fullmatch("public|pgcontext_[a-z0-9_]*", self.schema)
        return f"{self.schema if is_plain else identifier(self.schema)}.{self.prefix}"


def describe_objects(session: Session, table: Table) -> Mapping[str, Any] | None:
    """Return what `INDEX_OBJECTS` says of the table's index, even if that has lost its triggers."""
    statement = prepared(
        INDEX_OBJECTS, "oid text[] text[]", table.oid, list(FUNCTIONS), list(VIEWS)
    )
    for row in session.read_catalog(statement):
        # On Citus, the index's readers are named by grants, which row security would override.
        return {**row, "has_row_security": True} if citus.distribution(session, table) else row
    return None


class Target:
    def __init__(self, connection: psycopg.Connection[Any], table_name: str) -> None:
        self.connection, self.session = connection, ClientSession.on(connection)
        self.table = table = catalog.find_table(self.session, table_name)
        if table.kind not in catalog.TABLE_KINDS or table.is_temporary:
            raise invalid(f"{table.title} is not a table", "Name the table that holds the text.")
        (self._facts,) = self.rows(TABLE_PROPERTIES, "oid", table.oid)
        if not self._facts["is_owner"]:
            raise denied(f"this role does not own {table.title}", "Connect as its owner.")
        self.has_row_security = self._facts["relrowsecurity"]
        self.family = self.rows(TRIGGERS_BY_PARTITION, "oid name[]", table.oid, TRIGGERS)
        for member in self.family:
            for name in member["foreign"]:
                raise invalid(
                    f'table {member["name"]} has a trigger "{name}" that is not of its own index',
                    "For a partition, name its parent. Otherwise rename the trigger.",
                )
        self.distribution = citus.distribution(self.session, table)
        self.index = indexes.find(self.session, table)
        self.existing = describe_objects(self.session, table)

    @property
    def existing_location(self) -> IndexLocation:
        assert self.existing
        return IndexLocation(self.existing["schema"], self.existing["prefix"])

    def rows(self, query: str, types: str = "", *values: object) -> list[Any]:
        return list(self.session.read_catalog(prepared(query, types, *values)))

    def literal(self, text: str) -> str:
        return sql.Literal(text).as_string(self.connection).strip()

    @property
    def has_all_triggers(self) -> bool:
        rest = [{*each["enabled"]} >= {*indexes.ROW_TRIGGERS} for each in self.family]
        return all(rest) and bool(self.distribution or TRIGGERS[-1] in self.family[0]["enabled"])

    def check_indexable(self, columns: list[str]) -> None:
        if self._facts["has_child_tables"]:
            raise invalid(
                f"other tables inherit from {self.table.title}, and its triggers would not see their rows",
                "Use declarative partitioning, or search it without an index.",
            )
        for name in columns:
            datatypes.require_text(self.session, name, self.table.column(name))
            if name in self._facts["virtual"]:
                hint = "Name the columns that it is made from."
                raise bad_column(f'column "{name}" is virtual, so no trigger can read it', hint)

    def key(self, tenant_column: str | None) -> KeyColumns:
        """Return the key for an index. With the tenant first, each tenant's entries are one range."""
        names = list(dict.fromkeys(filter(None, [tenant_column, *self.row_key()])))
        types = [datatypes.of_column(self.session, self.table.column(each)) for each in names]
        if tenant_column:
            tenants.check_type(self.session, types[0])
        return KeyColumns(names, types)

    def row_key(self) -> list[str]:
        """Return the key by which the index knows a row, or else the table's best one."""
        table = self.table
        names = {str(each.attnum): name for name, each in table.columns.items()}
        # While a deferrable key is held by two rows, each could read the other's chunks.
        immediate = [
            [names.get(attnum) for attnum in each.split()] for each in self._facts["immediate_keys"]
        ]
        usable = [
            key
            for key in [table.primary_key, *sorted(table.unique_keys, key=len)]
            if 0 < len(key) <= limits.KEY_COLUMNS
            and table.is_keyed_by(key)
            and any(each[: len(key)] == key for each in immediate)
        ]
        if not usable:
            raise invalid(
                f"{table.title} has no key of at most {limits.KEY_COLUMNS} columns that is not deferrable",
                "Give it a primary key, or a unique index on columns that are NOT NULL.",
            )
        if self.index is None:
            return usable[0]
        names_now = self.index.key.names
        is_added = self.index.tenant_column and table.is_keyed_by(names_now[1:])
        return names_now[1:] if is_added else names_now

    def free_location(self, schema: str | None) -> tuple[IndexLocation, bool]:
        """Return a place for a new index, and whether what is left of a dropped table's is there."""
        table = self.table
        words = table.name if table.schema == "public" else f"{table.schema}_{table.name}"
        base = re.sub("[^a-z0-9]+", "_", f"pgcontext_{words.lower()}")[:MAX_NAME_CHARS].rstrip("_")
        base = "pgcontext_index" if base == "pgcontext" else base
        schema = schema or (None if self._facts["may_create_schemas"] else table.schema)
        abandoned = [
            IndexLocation(each["schema"], each["prefix"])
            for each in self.rows(ABANDONED)
            if each["owner"] == table.owner
        ]
        for number in count(1):
            name = f"{base}_{number}" if number > 1 else base
            place = IndexLocation(schema, f"{name}_") if schema else IndexLocation(name, "")
            names = [place.prefix + each for each in (*TABLES, *VIEWS, *FUNCTIONS, "chunk")]
            if place in abandoned or not self.rows(IS_TAKEN, "name text name[]", *place, names):
                break
        return place, place in abandoned
