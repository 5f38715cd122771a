"""The column that holds each row's vector, and which model each vector is from."""

from typing import NamedTuple

from ..errors import bad_column, bad_state
from ..session import Parameters, Session, fixed, qualified
from . import lookups
from .binding import Binding
from .catalog import Table
from .datatypes import DataType

DEFAULT_COLUMN = "search_vector"
PGVECTOR_TYPES = ("vector", "halfvec")
REAL_TYPES = ("pg_catalog.float4", "pg_catalog.float8")
# PostgreSQL refuses a real that is nearer to zero than about this.
SMALLEST_REAL = 1e-37
# Below this many rows, an exact search takes only some tens of milliseconds.
WORTH_AN_INDEX = 10_000

DESCRIBE = """
    SELECT EXISTS (SELECT FROM pg_attribute WHERE attrelid = ANY ($1::oid[]) AND attname = $3::name) AS is_marked,
           EXISTS (SELECT FROM pg_index JOIN pg_depend ON (classid, objid) = ('pg_class'::regclass, indexrelid)
                   JOIN pg_attribute ON (attrelid, attnum) = (refobjid, refobjsubid)
                   WHERE indrelid = ANY ($1::oid[]) AND attname = $2::name
                     AND starts_with(indexprs, '({CONST :consttype 16 ')
                     AND starts_with(indpred, '{NULLTEST ')) AS has_queue,
           ARRAY(SELECT DISTINCT attname::text FROM pg_trigger t
                 JOIN pg_depend d ON (classid, objid, refclassid) = (t.tableoid, t.oid, 'pg_class'::regclass)
                 JOIN pg_attribute ON (attrelid, attnum) = (refobjid, refobjsubid)
                 WHERE tgrelid = ANY ($1::oid[]) AND tgname = $4::name AND tgenabled IN ('O', 'A')
                   AND attname NOT IN ($2::name, $3::name)
                   AND NOT EXISTS (SELECT FROM pg_inherits WHERE inhparent = t.tgrelid AND NOT EXISTS (
                       SELECT FROM pg_trigger
                       WHERE (tgrelid, tgname) = (inhrelid, t.tgname) AND tgenabled IN ('O', 'A')))) AS reset_by,
           EXISTS (SELECT FROM pg_trigger
                   WHERE tgrelid = ANY ($1::oid[]) AND starts_with(tgname, $6::text)) AS is_prepared,
           EXISTS (SELECT FROM pg_index JOIN pg_attribute ON (attrelid, attnum) = (indrelid, indkey[0])
                   JOIN pg_opclass c ON c.oid = indclass[0]
                   WHERE indrelid = ANY ($1::oid[]) AND attname = $2::name AND indisvalid
                     AND opcname LIKE '%cosine_ops') AS is_indexed,
           (SELECT NOT row_security_active(oid) AND relkind <> 'v'
                   AND (reltuples >= $5::int8 OR reltuples < 0 AND relkind = 'p')
            FROM pg_class WHERE oid = ($1::oid[])[1]) AS is_large_and_open,
           (SELECT extversion !~ '^0[.][0-7][.]' FROM pg_extension WHERE extname = 'vector') AS can_iterate"""
REAL_COSINE = qualified("""(
    SELECT CASE WHEN pg.sum(a pg.* a) pg.> 0 THEN pg.sum(a pg.* b) pg./ pg.sqrt(pg.sum(a pg.* a)) END
    FROM (SELECT pg.unnest({column}::pg.float8[]), pg.unnest({unit}::pg.float8[])) parts (a, b))""")


class Facts(NamedTuple):
    #: Whether its table has a column for each vector's model.
    is_marked: bool
    #: Whether it has the index `((true)) WHERE column IS NULL`, which shows that `init` prepared it.
    has_queue: bool
    #: The columns whose change sets it to NULL. Empty unless `init` has added its trigger.
    reset_by: list[str]
    #: Whether `init` has added that trigger for any column of its table.
    is_prepared: bool
    is_indexed: bool
    #: Whether no policy binds the caller, and there are enough rows for an index to pay.
    is_large_and_open: bool
    can_iterate: bool | None


class VectorColumn(NamedTuple):
    name: str
    type: DataType
    #: None where its type does not say.
    dimensions: int | None
    facts: Facts

    @property
    def is_pgvector(self) -> bool:
        return self.type.element is None

    @property
    def sql(self) -> str:
        return lookups.column(self.name)

    def distance(self, parameters: Parameters, unit: list[float]) -> str:
        """pgvector's cosine distance, in the form that its indexes serve."""
        given = f"{bind(parameters, unit)}::{self.type.name}"
        return f"({self.sql} OPERATOR({self.type.operator_schema}.<=>) {given})"

    def cosine(self, parameters: Parameters, unit: list[float]) -> str:
        """To a vector of length one. It is NULL or NaN for a row whose vector is all zeros."""
        if self.is_pgvector:
            return f"(1 OPERATOR(pg_catalog.-) {self.distance(parameters, unit)})"
        return REAL_COSINE.format(column=self.sql, unit=bind(parameters, unit))

    def has_other_size(self, size: int) -> str:
        if self.dimensions:
            return str(self.dimensions != size)
        count = "pg_catalog.cardinality"
        if self.is_pgvector:
            count = f"{self.type.operator_schema}.vector_dims"
        return f"({count}({self.sql}) OPERATOR(pg_catalog.<>) {size})"

    def is_of_other_model(self, parameters: Parameters, identity: str, unmarked: str | None) -> str:
        """True, or else false or NULL, in a form that an index on the marks can serve.

        `unmarked` is the model of vectors that carry no mark, if that is known.
        """
        unmarked_are_others = unmarked not in (None, identity)
        if not self.facts.is_marked:
            return str(unmarked_are_others)
        mark, model = lookups.column(model_column(self.name)), parameters.bind(identity)
        tests = [f"{mark} OPERATOR(pg_catalog.{sign}) {model}" for sign in "<>"]
        if unmarked_are_others:
            tests.append(f"{mark} IS NULL")
        return f"({' OR '.join(tests)})"


def model_column(column: str) -> str:
    return f"{column}_model"


def trigger_name(column: str) -> str:
    """Triggers fire in the order of their names, and this one must see the others' changes."""
    return f"zz_reset_{column}"


def bind(parameters: Parameters, vector: list[float] | None) -> str:
    reals = vector and [each if abs(each) > SMALLEST_REAL else 0.0 for each in vector]
    return parameters.bind(reals, "pg_catalog.float4[]")


def holds_vectors(kind: DataType) -> bool:
    if kind.element:
        return kind.element.name in REAL_TYPES
    return kind.name.rpartition(".")[2] in PGVECTOR_TYPES


def facts(session: Session, table: Table, column: str) -> Facts:
    names = column, model_column(column), trigger_name(column)
    given = table.table_oids, *names, WORTH_AN_INDEX, trigger_name("")
    found = Facts(
        **session.read_catalog(fixed(DESCRIBE, "oid[] name name name int8 text", *given))[0]
    )
    # Many tables have an `embedding_model` of their own beside their `embedding`.
    is_inits = column == DEFAULT_COLUMN or found.has_queue or found.reset_by
    return found if is_inits else found._replace(is_marked=False)


def locate(binding: Binding, column: str | None) -> VectorColumn:
    table, name = binding.table, column or DEFAULT_COLUMN
    if name not in table.columns:
        raise bad_column(
            f'{table.title} has no column "{name}" for vectors',
            "Add one with `pgcontext-rerank init --dimensions N`, or name your own.",
        )
    kind = binding.type_of(name)
    if not holds_vectors(kind):
        raise bad_column(f'column "{name}" is not a vector, a halfvec or a real[]', "Name another.")
    found = facts(binding.host.session, table, name)
    if found.is_marked and model_column(name) not in table.columns:
        raise bad_state(
            f'{table.title} lacks the column "{model_column(name)}"',
            "Select it beside the vector. It says which model each vector is from.",
        )
    if table.is_view and found.is_prepared and not found.is_marked:
        raise bad_state(
            f'{table.title} does not show which model filled "{name}"',
            "Select the columns that init added, under their own names.",
        )
    typmod = table.column(name).typmod
    return VectorColumn(name, kind, typmod if typmod > 0 else None, found)


def require_upkeep(binding: Binding, column: VectorColumn) -> None:
    """Without init's trigger, an edit would leave the old text's vector in use."""
    reset_by = set(column.facts.reset_by)
    # A view may give its table's columns other names, or add text of its own.
    fits = reset_by if binding.table.is_view else reset_by == set(binding.source.text_columns)
    if not (column.facts.is_marked and fits):
        raise bad_state(
            f'no trigger resets column "{column.name}" when just this search\'s text changes',
            "Run `pgcontext-rerank init` with the same --text columns, --dimensions, and "
            "--vector-column if the column is your own.",
        )
