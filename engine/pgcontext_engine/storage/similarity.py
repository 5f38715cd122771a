"""SQL for cosine similarity, in pgvector's types or in a plain array."""

import math

from ..errors import denied
from ..session import BindParameters, Session, only_value, prepared
from ..sources.datatypes import DataType

# Below this many vectors, an exact search takes only some tens of milliseconds.
MIN_VECTORS_FOR_ANN = 10_000
MAX_EF_SEARCH = 1000
HAS_ITERATIVE_SCAN = (
    "(SELECT extversion !~ '^0[.][0-7][.]' FROM pg_extension WHERE extname = 'vector')"
)
HAS_USAGE = "SELECT has_schema_privilege($1::text::regnamespace, 'USAGE')"
ARRAY_COSINE = """(
    SELECT CASE WHEN squares OPERATOR(pg_catalog.>) 0 THEN dot OPERATOR(pg_catalog./) pg_catalog.sqrt(squares) END
    FROM (SELECT pg_catalog.sum(a OPERATOR(pg_catalog.*) b), pg_catalog.sum(a OPERATOR(pg_catalog.*) a)
          FROM (SELECT pg_catalog.unnest({vector}::pg_catalog.float8[]),
                       pg_catalog.unnest({unit}::pg_catalog.float8[])) parts (a, b)) sums (dot, squares))"""


def as_array(vector: list[float]) -> str:
    """Return the text of a real[] that has the vector's direction, and a length near 1."""
    # A power of two brings it within a halfvec's range, and changes none of its binary digits.
    scale = 2.0 ** -round(math.log2(math.hypot(*vector)))
    # Nine decimal places are more than a real can hold of a unit vector.
    return "{" + ",".join([f"{each * scale:.9f}" for each in vector]) + "}"


def cosine_sql(kind: DataType, vector: str, parameters: BindParameters, unit: list[float]) -> str:
    if kind.element:
        return ARRAY_COSINE.format(vector=vector, unit=parameters.bind_vector(unit))
    return f"(1 OPERATOR(pg_catalog.-) {distance_sql(kind, vector, parameters, unit)})"


def distance_sql(kind: DataType, vector: str, parameters: BindParameters, unit: list[float]) -> str:
    given = f"{parameters.bind_vector(unit)}::{kind.name}"
    return f"({vector} OPERATOR({kind.operator_schema}.<=>) {given})"


def is_other_size_sql(kind: DataType, vector: str, dimensions: int) -> str:
    count = "pg_catalog.cardinality" if kind.element else f"{kind.operator_schema}.vector_dims"
    return f"({count}({vector}) OPERATOR(pg_catalog.<>) {dimensions})"


def ann_settings(limit: int, has_iterative_scan: bool | None) -> dict[str, str]:
    """Return the settings under which an approximate index gives so many vectors."""
    settings = {"hnsw.ef_search": str(min(limit, MAX_EF_SEARCH))}
    if has_iterative_scan:
        settings["hnsw.iterative_scan"] = settings["ivfflat.iterative_scan"] = "relaxed_order"
    return settings


def require_usage(session: Session, kind: DataType) -> None:
    """Refuse a caller who cannot name pgvector's operators. A plain SELECT would not show that."""
    schema = kind.operator_schema
    if not (kind.element or only_value(session.read_catalog(prepared(HAS_USAGE, "text", schema)))):
        raise denied(
            f"this role cannot use schema {schema}, which holds pgvector",
            f"Run GRANT USAGE ON SCHEMA {schema} TO the role.",
        )
