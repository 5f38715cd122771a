"""A row's vector, in a column of the user's own or in the one that 0.2.0 added. It is only ever read."""

from typing import NamedTuple

from ..errors import bad_column, bad_state
from ..session import BindParameters, Session, prepared
from ..sources import datatypes, lookups
from ..sources.catalog import Table
from ..sources.datatypes import DataType
from ..sources.rows import RowReader
from . import columns, similarity
from .protocol import Entries

DEFAULT_NAME = "search_vector"
PGVECTOR_TYPES = ("vector", "halfvec")

DESCRIBE = f"""
    SELECT EXISTS (SELECT FROM pg_attribute WHERE attrelid = ANY ($1::oid[]) AND attname = $3::name)
               AS has_model_column,
           EXISTS (SELECT FROM pg_index JOIN pg_depend ON (classid, objid) = ('pg_class'::regclass, indexrelid)
                   JOIN pg_attribute ON (attrelid, attnum) = (refobjid, refobjsubid)
                   WHERE indrelid = ANY ($1::oid[]) AND attname = $2::name
                     AND starts_with(indexprs, '({{CONST :consttype 16 ')
                     AND starts_with(indpred, '{{NULLTEST ')) AS has_queue_index,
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
           {similarity.HAS_ITERATIVE_SCAN} AS has_iterative_scan"""


class ColumnInfo(NamedTuple):
    """What the catalog says of a vector column."""

    has_model_column: bool
    #: Whether it has the index `((true)) WHERE column IS NULL`, which only 0.2.0 made.
    has_queue_index: bool
    #: The columns whose change sets it to NULL. Empty unless 0.2.0's trigger is there and enabled.
    reset_by: list[str]
    #: Whether 0.2.0 added that trigger for any column of the table.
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
    def title(self) -> str:
        return f'column "{self.name}"'

    def entries(self, reader: RowReader, parameters: BindParameters, *, with_rows: bool) -> Entries:
        return columns.entries(reader.binding)

    @property
    def is_missing_sql(self) -> str:
        return f"{self.sql} IS NULL"

    def is_other_model_sql(self, parameters: BindParameters, model: str) -> str:
        is_other_if_untagged = self.untagged_model not in (None, model)
        if not self.info.has_model_column:
            return str(is_other_if_untagged).lower()
        stored, wanted = lookups.column(model_column(self.name)), parameters.bind(model)
        # Unlike <>, these two comparisons can use the index on the model's column.
        tests = [f"{stored} OPERATOR(pg_catalog.{sign}) {wanted}" for sign in "<>"]
        if is_other_if_untagged:
            tests.append(f"{stored} IS NULL")
        return f"({' OR '.join(tests)})"

    def is_other_size_sql(self, dimensions: int) -> str:
        if self.dimensions:
            return str(self.dimensions != dimensions)
        return similarity.is_other_size_sql(self.type, self.sql, dimensions)

    def cosine_sql(self, parameters: BindParameters, unit: list[float]) -> str:
        return similarity.cosine_sql(self.type, self.sql, parameters, unit)

    def uses_ann_index(self, reader: RowReader, dimensions: int, *, is_forced: bool) -> bool:
        # An index scan would be used up by rows that a policy, a tenant or a filter then removes.
        is_unrestricted = self.info.is_large_without_policies and not (
            reader.filter or reader.tenant
        )
        return self.info.has_ann_index and (is_forced or is_unrestricted)

    def nearest(
        self, reader: RowReader, parameters: BindParameters, unit: list[float], limit: int
    ) -> Entries:
        distance = similarity.distance_sql(self.type, self.sql, parameters, unit)
        settings = similarity.ann_settings(limit, self.info.has_iterative_scan)
        ending = f"ORDER BY {distance} LIMIT {limit}"
        return columns.entries(reader.binding)._replace(settings=settings, ending=ending)

    def shortlist(
        self, reader: RowReader, parameters: BindParameters, unit: list[float], limit: int
    ) -> None:
        return None

    def require_reset_trigger(self, table: Table, text_columns: list[str]) -> None:
        """Refuse a column in which an edit would leave the old text's vector."""
        reset_by = set(self.info.reset_by)
        # A view may give its table's columns other names, or add text of its own.
        fits = reset_by if table.is_view else reset_by == set(text_columns)
        if not fits:
            raise bad_state(
                f'no trigger resets column "{self.name}" when just this search\'s text changes',
                "Run `pgcontext-rerank init` and `embed`, which keep vectors in an index instead.",
            )


def model_column(column: str) -> str:
    return f"{column}_model"


def trigger_name(column: str) -> str:
    return f"zz_reset_{column}"


def holds_vectors(session: Session, table: Table, column: str) -> bool:
    kind = datatypes.of_column(session, table.column(column))
    if kind.element:
        return kind.element.name in datatypes.FLOATS
    return kind.name.rpartition(".")[2] in PGVECTOR_TYPES


def describe(session: Session, table: Table, column: str) -> ColumnInfo:
    names = column, model_column(column), trigger_name(column)
    given = table.table_oids, *names, similarity.MIN_VECTORS_FOR_ANN, trigger_name("")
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
