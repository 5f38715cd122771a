"""Finding the index that `init` built beside a table.

Only the table's own trigger leads to it, so no other role can pass off an index of its making.
"""

import json
from collections.abc import Sequence
from typing import NamedTuple

from ..analysis import analyzer as analyzers
from ..analysis.analyzer import Analyzer
from ..errors import DENIED, DatabaseError, EngineError, bad_state, denied
from ..session import Session, Statement, identifier, only_value, prepared, qualified
from ..sources import citus, datatypes, lookups, rows
from ..sources.catalog import Table
from ..sources.datatypes import DataType
from ..sources.keys import KeyColumns
from ..sources.tenants import KEY_TRIGGER

FORMAT = 1
TEXT_TRIGGER = "_pgcontext_update_text"
ROW_TRIGGERS = ["_pgcontext_write", "_pgcontext_update", TEXT_TRIGGER, KEY_TRIGGER]
#: The table `completed` has this once every row has been indexed.
WORDS = "words"
# The index was dropped just now, or is in a schema that the caller may not use.
UNREACHABLE = ("42P01", "3F000", DENIED)

# A table with its partitions. Unlike pg_partition_tree(), this locks none of them.
PARTITION_TREE = """WITH RECURSIVE family (oid) AS (
    SELECT $1::oid UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = oid)"""
# Two triggers list the columns in order, which follows renames and survives a dump.
FIND = f"""{PARTITION_TREE}
    SELECT nspname::text AS schema, left(proname, -length('sync')) AS prefix, tgrelid::regclass::text AS table_name,
           t.tgattr::text AS text_attnums, k.tgattr::text AS key_attnums, k.tgnargs = 1 AS has_tenant,
           (SELECT bool_and(has_column_privilege(t.tgrelid, attnum, 'SELECT'))
            FROM unnest(t.tgattr::int2[] || k.tgattr::int2[]) attnum) AS is_readable,
           (SELECT bool_and(cardinality($2::name[]) = (
                SELECT count(*) FROM pg_trigger
                WHERE tgrelid = family.oid AND tgname = ANY ($2::name[]) AND tgenabled IN ('O', 'A')))
            FROM family) AS has_triggers
    FROM pg_trigger t JOIN pg_trigger k USING (tgrelid, tgfoid)
    JOIN pg_proc f ON f.oid = tgfoid JOIN pg_namespace n ON n.oid = pronamespace
    WHERE tgrelid = $1::oid AND t.tgname = '{TEXT_TRIGGER}' AND k.tgname = '{KEY_TRIGGER}' AND t.tgparentid = 0
      AND NOT EXISTS (  -- No trigger sees the rows of a table that inherits, and their keys need not be unique.
          SELECT FROM pg_inherits JOIN pg_class c ON c.oid = inhrelid
          WHERE inhparent = $1::oid AND NOT relispartition)"""
MAY_READ = "SELECT bool_and(has_table_privilege(name, 'SELECT')) FROM unnest($1::text[]) name"
DIGEST = qualified("""
    ('x' pg.|| pg.encode(pg.substr({}, 1, 8), 'hex'))::pg.bit(64)::pg.int8""").strip()


class Index(NamedTuple):
    table: Table
    schema: str
    #: The start of each object's name, where the index has no schema of its own.
    prefix: str
    #: These are named key0 and so on in the index.
    key: KeyColumns
    #: If there is one, it is the first column of that key.
    tenant_column: str | None
    text_columns: list[str]
    #: Whether the triggers are there and enabled, on each partition too.
    has_triggers: bool
    analyzer: Analyzer
    #: Each size that `init --dimensions` has been given.
    dimensions: list[int]
    vector_type: DataType
    #: The name of the pair of models that `init --models` was given.
    preset: str | None
    #: `WORDS`, and the models that have once had a vector for every chunk.
    completed: list[str]
    #: This changes whenever a write may have escaped the triggers. It is None while one still can.
    trigger_state: int | None
    #: The parts that were completed in that state. A model has a transaction ID, below which all
    #: chunks have their vectors.
    horizons: dict[str, str | None]
    #: Whether the caller may read all rows, so that a search need not look at each.
    sees_all_rows: bool
    #: Whether it is in Citus's shards, beside the table's.
    is_distributed: bool

    def sql(self, name: str) -> str:
        """Return the qualified name of one of its tables, views or functions."""
        return identifier(self.schema, self.prefix + name)

    @property
    def is_built(self) -> bool:
        return WORDS in self.completed

    @property
    def filled_models(self) -> list[str]:
        return [each for each in self.completed if each != WORDS]

    @property
    def has_leakproof_key(self) -> bool:
        """Return whether a condition on the key can pass its views' barrier, and so use a B-tree."""
        return all(kind.has_leakproof_equality for kind in self.key.types)

    @property
    def has_pushdown_views(self) -> bool:
        """Return whether a search can use the views that read less than visible_chunks does."""
        return self.has_leakproof_key and not self.is_distributed

    def same_key(self, alias: str, operands: Sequence[str]) -> str:
        """Return a condition that the key columns of one of its relations equal the operands."""
        parts = zip(self.key.aliases, self.key.types, operands, strict=True)
        return " AND ".join(
            kind.compare(f"{alias}.{name}", "=", f"{other}::{kind.name}")
            for name, kind, other in parts
        )

    def same_row(self, alias: str) -> str:
        """Return a condition that one of its relations has the key of the row `lookups.ALIAS`."""
        return self.same_key(alias, lookups.key_columns(self.key))

    def key_sql(self, operands: Sequence[str]) -> str:
        """Return a key as the index's functions take it."""
        return f"ROW({', '.join(operands)})::{self.sql('pending')}"

    def write_error(self, error: DatabaseError) -> EngineError:
        hint = "Run `pgcontext-rerank doctor`."
        if error.sqlstate == DENIED:
            hint = (
                "Only its owner can write it, and roles that were granted ALL on its tables. "
                "If the table has a new owner, run `pgcontext-rerank init` again."
            )
        return error.without_content(f"writing to the index of {self.table.title}", hint)

    def split_sql(self) -> str:
        """Return the chunks of the row `lookups.ALIAS`, as a set of span_start, span_end and content."""
        return f"pg_catalog.unnest({self.sql('split')}({', '.join(title_and_text_sql(self.text_columns))}))"


def title_and_text_sql(text_columns: Sequence[str]) -> list[str]:
    """Return the chunker's arguments. All text columns but the last are the title."""
    title = rows.text_sql(text_columns[:-1]) if len(text_columns) > 1 else "''"
    return [f'{each} COLLATE pg_catalog."C"' for each in (title, rows.text_sql(text_columns))]


def fingerprint_sql(function: str, columns: Sequence[str]) -> str:
    """Return the fingerprint of a row's text, given the index's function for that of one column."""
    calls = (f"{function}({each}::pg_catalog.text, {n})" for n, each in enumerate(columns, 1))
    return f"({' OPERATOR(pg_catalog.#) '.join(calls)})"


def digest_sql(text: str) -> str:
    return DIGEST.format(rows.SHA256.format(text))


def short_digest(sha256: bytes) -> int:
    """Convert a row's digest to the form that `digest_sql` gives."""
    return int.from_bytes(sha256[:8], "big", signed=True)


def require_grants(session: Session, index: Index) -> None:
    """Refuse a role that the owner of an index on Citus has not named as a reader."""
    tables = [index.sql(each) for each in ("chunks", "vectors", "pending")]
    if not only_value(session.read_catalog(prepared(MAY_READ, "text[]", tables))):
        raise denied(
            f"on Citus, only roles that its owner names can read the index of {index.table.title}",
            f"Run GRANT SELECT ON {', '.join(tables)} TO the role.",
        )


def find(session: Session, table: Table) -> Index | None:
    """Return the table's index, if it has one and the caller may read the columns that it covers."""
    found = session.read_catalog(prepared(FIND, "oid name[]", table.oid, ROW_TRIGGERS))
    if not (found and found[0]["is_readable"]):
        return None
    (row,) = found
    read_info = f"SELECT * FROM {identifier(row['schema'], row['prefix'] + 'info')}"
    try:
        (info,) = session.read_catalog(Statement(read_info, mode="one_shot"))
    except DatabaseError as error:
        if error.sqlstate not in UNREACHABLE:
            raise
        return None
    if info["format"] > FORMAT or info["analyzer"] > analyzers.VERSION:
        message = f"the index of {table.title} was made by a later release"
        raise bad_state(message, "Upgrade pgcontext-rerank.")
    names = {str(each.attnum): name for name, each in table.columns.items()}
    key, text = (
        [names.get(each, "") for each in row[f"{part}_attnums"].split()] for part in ("key", "text")
    )
    is_keyed = table.is_keyed_by(key) or (row["has_tenant"] and table.is_keyed_by(key[1:]))
    is_colocated = citus.is_colocated(
        session, table, identifier(row["schema"], row["prefix"] + "chunks")
    )
    # Its functions name its schema, so they stop working if that is renamed.
    if not (is_keyed and is_colocated and info["schema"] == row["schema"]):
        return None
    return Index(
        table=table,
        schema=row["schema"],
        prefix=row["prefix"],
        key=KeyColumns(key, [datatypes.of_column(session, table.column(each)) for each in key]),
        tenant_column=key[0] if row["has_tenant"] else None,
        text_columns=text,
        has_triggers=row["has_triggers"],
        analyzer=Analyzer(
            info["language"],
            info["analyzer"],
            info["is_unicode"],
            identifier(row["schema"], row["prefix"] + "words"),
        ),
        dimensions=list(map(int, info["dimensions"])),
        vector_type=datatypes.lookup(session, info["vector_type"]),
        preset=info["preset"],
        completed=info["completed"],
        trigger_state=info["trigger_state"] if row["has_triggers"] else None,
        horizons=json.loads(info["horizons"] or "{}"),
        sees_all_rows=info["sees_all_rows"],
        is_distributed=citus.distribution(session, table) is not None,
    )
