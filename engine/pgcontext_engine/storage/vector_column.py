"""A row's vector: in the column that `init` adds, with its model's name beside it, or in a user's own."""

from collections.abc import Sequence
from typing import NamedTuple

from ..errors import DatabaseError, bad_column, bad_state
from ..ranking.release import Released
from ..session import BindParameters, Session, identifier, prepared
from ..sources import datatypes, lookups, rows
from ..sources.binding import Binding
from ..sources.catalog import Table
from ..sources.datatypes import DataType
from ..sources.keys import Key

DEFAULT_NAME = "search_vector"
PGVECTOR_TYPES = ("vector", "halfvec")
REAL_TYPES = ("pg_catalog.float4", "pg_catalog.float8")
# Below this many rows, an exact search takes only some tens of milliseconds.
MIN_ROWS_FOR_INDEX = 10_000
MAX_EF_SEARCH = 1000

DESCRIBE = """
    SELECT EXISTS (SELECT FROM pg_attribute WHERE attrelid = ANY ($1::oid[]) AND attname = $3::name)
               AS has_model_column,
           EXISTS (SELECT FROM pg_index JOIN pg_depend ON (classid, objid) = ('pg_class'::regclass, indexrelid)
                   JOIN pg_attribute ON (attrelid, attnum) = (refobjid, refobjsubid)
                   WHERE indrelid = ANY ($1::oid[]) AND attname = $2::name
                     AND starts_with(indexprs, '({CONST :consttype 16 ')
                     AND starts_with(indpred, '{NULLTEST ')) AS has_queue_index,
           ARRAY(SELECT DISTINCT attname::text FROM pg_trigger t
                 JOIN pg_depend d ON (classid, objid, refclassid) = (t.tableoid, t.oid, 'pg_class'::regclass)
                 JOIN pg_attribute ON (attrelid, attnum) = (refobjid, refobjsubid)
                 WHERE tgrelid = ANY ($1::oid[]) AND tgname = $4::name AND tgenabled IN ('O', 'A')
                   AND attname NOT IN ($2::name, $3::name)
                   AND NOT EXISTS (SELECT FROM pg_inherits WHERE inhparent = t.tgrelid AND NOT EXISTS (
                       SELECT FROM pg_trigger
                       WHERE (tgrelid, tgname) = (inhrelid, t.tgname) AND tgenabled IN ('O', 'A')))) AS reset_by,
           EXISTS (SELECT FROM pg_trigger
                   WHERE tgrelid = ANY ($1::oid[]) AND starts_with(tgname, $6::text)) AS has_any_trigger,
           EXISTS (SELECT FROM pg_index JOIN pg_attribute ON (attrelid, attnum) = (indrelid, indkey[0])
                   JOIN pg_opclass c ON c.oid = indclass[0]
                   WHERE indrelid = ANY ($1::oid[]) AND attname = $2::name AND indisvalid
                     AND opcname LIKE '%cosine_ops') AS has_ann_index,
           (SELECT NOT row_security_active(oid) AND relkind <> 'v'
                   AND (reltuples >= $5::int8 OR reltuples < 0 AND relkind = 'p')
            FROM pg_class WHERE oid = ($1::oid[])[1]) AS is_large_without_policies,
           (SELECT extversion !~ '^0[.][0-7][.]' FROM pg_extension WHERE extname = 'vector') AS has_iterative_scan"""
ARRAY_COSINE = """(
    SELECT CASE WHEN squares OPERATOR(pg_catalog.>) 0 THEN dot OPERATOR(pg_catalog./) pg_catalog.sqrt(squares) END
    FROM (SELECT pg_catalog.sum(a OPERATOR(pg_catalog.*) b), pg_catalog.sum(a OPERATOR(pg_catalog.*) a)
          FROM (SELECT pg_catalog.unnest({column}::pg_catalog.float8[]),
                       pg_catalog.unnest({unit}::pg_catalog.float8[])) parts (a, b)) sums (dot, squares))"""
# A locked row is skipped, so this never draws an application into a deadlock.
LOCKING = "FOR NO KEY UPDATE SKIP LOCKED"
WRITE = """
    WITH locked AS MATERIALIZED ({select})
    UPDATE {table} t SET {column} = ({vectors})[locked.n]::pg_catalog.float4[]::{type}, {model_column} = {model}
    FROM locked
    WHERE {same_key} AND locked.digest OPERATOR(pg_catalog.=) pg_catalog.decode(({digests})[locked.n], 'hex')
    RETURNING locked.n, t.{column} IS NOT NULL AS is_filled"""


class ColumnInfo(NamedTuple):
    """What the catalog says of a vector column."""

    has_model_column: bool
    #: Whether it has the index `((true)) WHERE column IS NULL`, which only `init` makes.
    has_queue_index: bool
    #: The columns whose change sets it to NULL. Empty unless init's trigger is there and enabled.
    reset_by: list[str]
    #: Whether `init` has added that trigger for any column of the table.
    has_any_trigger: bool
    has_ann_index: bool
    is_large_without_policies: bool
    has_iterative_scan: bool | None


class VectorColumn(NamedTuple):
    name: str
    type: DataType
    dimensions: int | None
    untagged_model: str | None
    info: ColumnInfo

    @property
    def sql(self) -> str:
        return lookups.column(self.name)

    @property
    def is_missing_sql(self) -> str:
        return f"{self.sql} IS NULL"

    def is_other_model_sql(self, parameters: BindParameters, model: str) -> str:
        is_other_if_untagged = self.untagged_model not in (None, model)
        if not self.info.has_model_column:
            return str(is_other_if_untagged)
        stored, wanted = lookups.column(model_column(self.name)), parameters.bind(model)
        # Unlike <>, these two comparisons can use the index on the model's column.
        tests = [f"{stored} OPERATOR(pg_catalog.{sign}) {wanted}" for sign in "<>"]
        if is_other_if_untagged:
            tests.append(f"{stored} IS NULL")
        return f"({' OR '.join(tests)})"

    def is_other_size_sql(self, dimensions: int) -> str:
        if self.dimensions:
            return str(self.dimensions != dimensions)
        count = (
            "pg_catalog.cardinality"
            if self.type.element
            else f"{self.type.operator_schema}.vector_dims"
        )
        return f"({count}({self.sql}) OPERATOR(pg_catalog.<>) {dimensions})"

    def cosine_sql(self, parameters: BindParameters, unit: list[float]) -> str:
        if self.type.element:
            return ARRAY_COSINE.format(column=self.sql, unit=parameters.bind_vector(unit))
        return f"(1 OPERATOR(pg_catalog.-) {self.distance_sql(parameters, unit)})"

    def distance_sql(self, parameters: BindParameters, unit: list[float]) -> str:
        given = f"{parameters.bind_vector(unit)}::{self.type.name}"
        return f"({self.sql} OPERATOR({self.type.operator_schema}.<=>) {given})"

    def uses_index(self, *, is_filtered: bool, is_forced: bool) -> bool:
        # An index scan would be used up by rows that a policy or a filter then removes.
        is_unrestricted = self.info.is_large_without_policies and not is_filtered
        return self.info.has_ann_index and (is_forced or is_unrestricted)

    def index_settings(self, limit: int) -> dict[str, str]:
        settings = {"hnsw.ef_search": str(min(limit, MAX_EF_SEARCH))}
        if self.info.has_iterative_scan:
            settings["hnsw.iterative_scan"] = settings["ivfflat.iterative_scan"] = "relaxed_order"
        return settings

    def require_reset_trigger(self, table: Table, text_columns: list[str]) -> None:
        """Refuse a column in which an edit would leave the old text's vector."""
        reset_by = set(self.info.reset_by)
        # A view may give its table's columns other names, or add text of its own.
        fits = reset_by if table.is_view else reset_by == set(text_columns)
        if not (self.info.has_model_column and fits):
            raise bad_state(
                f'no trigger resets column "{self.name}" when just this search\'s text changes',
                "Run `pgcontext-rerank init` with the same --text columns, --dimensions, and "
                "--vector-column if the column is your own.",
            )

    def write(
        self, binding: Binding, model: str, embedded: Sequence[tuple[Released, list[float]]]
    ) -> list[Key]:
        """Store each vector whose row still has the same text, and return the keys of those rows."""
        if self.dimensions not in (None, size := len(embedded[0][1])):
            raise bad_state(
                f'column "{self.name}" has {self.dimensions} dimensions, and the model {size}',
                f"Run `pgcontext-rerank init` again, with --dimensions {size}.",
            )
        keys, parameters = [row.candidate.key for row, _ in embedded], BindParameters()
        digest = f"{rows.digest_sql(binding.source.text_columns)} AS digest"
        # Nine decimal places are more than a real can hold of a unit vector.
        arrays = [
            "{" + ",".join([f"{each:.9f}" for each in vector]) + "}" for _, vector in embedded
        ]
        sql = WRITE.format(
            select=lookups.select(binding, parameters, keys, [digest], locking=LOCKING),
            table=binding.table.sql,
            column=identifier(self.name),
            vectors=parameters.bind_texts(arrays),
            type=self.type.name,
            model_column=identifier(model_column(self.name)),
            model=parameters.bind(model),
            same_key=lookups.same_key(binding.key, "locked"),
            digests=parameters.bind_texts([row.digest.hex() for row, _ in embedded]),
        )
        try:
            # At the commit, a deferred trigger's own message could quote the row.
            binding.host.session.query("SET CONSTRAINTS ALL IMMEDIATE")
            written = binding.host.session.run(parameters.statement(sql))
        except DatabaseError as error:
            hint = "Run a plain UPDATE of the column, as this role, to see the cause."
            raise error.without_content(f"writing vectors to {binding.table.title}", hint) from None
        binding.check_for_drift()
        return [keys[row["n"] - 1] for row in written if row["is_filled"]]


def model_column(column: str) -> str:
    return f"{column}_model"


def trigger_name(column: str) -> str:
    # Triggers fire in the order of their names, and this one must see the others' changes.
    return f"zz_reset_{column}"


def holds_vectors(session: Session, table: Table, column: str) -> bool:
    kind = datatypes.of_column(session, table.column(column))
    if kind.element:
        return kind.element.name in REAL_TYPES
    return kind.name.rpartition(".")[2] in PGVECTOR_TYPES


def describe(session: Session, table: Table, column: str) -> ColumnInfo:
    names = column, model_column(column), trigger_name(column)
    given = table.table_oids, *names, MIN_ROWS_FOR_INDEX, trigger_name("")
    info = ColumnInfo(
        **session.read_catalog(prepared(DESCRIBE, "oid[] name name name int8 text", *given))[0]
    )
    # Many tables have an `embedding_model` of their own beside their `embedding`.
    is_from_init = column == DEFAULT_NAME or info.has_queue_index or info.reset_by
    return info if is_from_init else info._replace(has_model_column=False)


def find(
    session: Session, table: Table, column: str | None, untagged_model: str | None
) -> VectorColumn:
    name = column or DEFAULT_NAME
    if name not in table.columns:
        raise bad_column(
            f'{table.title} has no column "{name}" for vectors',
            "Add one with `pgcontext-rerank init --dimensions N`, or name your own.",
        )
    if not holds_vectors(session, table, name):
        raise bad_column(f'column "{name}" is not a vector, a halfvec or a real[]', "Name another.")
    info = describe(session, table, name)
    if info.has_model_column and model_column(name) not in table.columns:
        raise bad_state(
            f'{table.title} lacks the column "{model_column(name)}"',
            "Select it beside the vector. It says which model each vector is from.",
        )
    if table.is_view and info.has_any_trigger and not info.has_model_column:
        raise bad_state(
            f'{table.title} does not show which model filled "{name}"',
            "Select the columns that init added, under their own names.",
        )
    snapshot = table.column(name)
    dimensions = snapshot.typmod if snapshot.typmod > 0 else None
    return VectorColumn(
        name, datatypes.of_column(session, snapshot), dimensions, untagged_model, info
    )
