"""Writing a SQL branch as a statement, with a bound value for each of its placeholders."""

from typing import Any

from .. import limits, values
from ..errors import invalid
from ..session import Parameters, Session, Statement, fixed, identifier, only_value
from ..sources import datatypes, vectors
from ..sources.filters import Filter
from ..sources.keys import KeyColumns
from .definition import FILTER_PLACEHOLDER, Definition, SqlBranch
from .parameters import Arguments

SQL_TYPES = {"STRING": "text", "INT": "int8", "NUMBER": "float8", "BOOL": "bool"}

VECTOR_TYPE = """
    SELECT format('%s.vector', extnamespace::regnamespace) FROM pg_extension WHERE extname = 'vector'"""
# From 16 on, a member may be one only to administer a role, with none of its rights.
ROLES = """
    SELECT ARRAY(
        SELECT rolname::text FROM pg_roles
        WHERE pg_has_role(oid, CASE
            WHEN current_setting('server_version_num')::int < 160000 THEN 'MEMBER' ELSE 'USAGE, SET' END))"""
IDENTITY = (
    "SELECT current_setting('request.jwt.claims', true) AS claims, current_user::text AS role"
)


def compose(
    session: Session,
    definition: Definition,
    branch: SqlBranch,
    arguments: Arguments,
    row_filter: Filter | None,
    key: KeyColumns,
    *,
    is_check: bool = False,
) -> Statement:
    """A statement of the branch's keys, each with its `score`."""
    parameters = Parameters()
    sql = filled(session, parameters, definition, branch, arguments, row_filter, is_check)
    # The added NULL stands in for a score when the branch gives none.
    columns = ", ".join([*(f"b.{each}" for each in key.aliases), "b.score::pg_catalog.float8"])
    select = (
        f"SELECT {columns} FROM (SELECT b.*, NULL FROM (\n{sql}\n) b)"
        f" b({', '.join(key.aliases)}, score) LIMIT {limits.BRANCH_ROWS}"
    )
    return parameters.statement(datatypes.printing(select, [*key.printed, "score"], key.types))


def filled(
    session: Session,
    parameters: Parameters,
    definition: Definition,
    branch: SqlBranch,
    arguments: Arguments,
    row_filter: Filter | None,
    is_check: bool,
) -> str:
    """The branch's own SQL."""

    def sql_for(name: str) -> str:
        # A parameter of that name comes before ${filter}.
        if name in definition.parameters:
            kind = definition.parameters[name].type
            return _argument(session, parameters, kind, arguments[name])
        if applied := FILTER_PLACEHOLDER.fullmatch(name):
            alias = applied[1] and applied[1].lower()
            if row_filter:
                return row_filter.sql(parameters, alias)
            # Naming the alias shows a wrong one at registration.
            return f"(true OR {identifier(alias)}.* IS NULL)" if alias and is_check else "(true)"
        if name == "user.roles":
            return f"({parameters.bind_texts(only_value(session.read_catalog(fixed(ROLES))))})"
        return f"({parameters.bind(_user_id(session))})"

    bound = {name: sql_for(name) for name in dict.fromkeys(branch.placeholders)}
    return "".join(bound[part] if index % 2 else part for index, part in enumerate(branch.parts))


def _argument(session: Session, parameters: Parameters, kind: str, argument: Any) -> str:
    if kind == "IDENT":
        return identifier(str(argument))
    if kind != "VECTOR":
        scalar = kind.removesuffix("[]")
        sql_type = f"pg_catalog.{SQL_TYPES[scalar]}{kind.removeprefix(scalar)}"
        return f"({parameters.bind(argument, sql_type)})"
    # Where pgvector is absent, a vector is a real[].
    installed = session.read_catalog(fixed(VECTOR_TYPE))
    cast = f"::{only_value(installed)}" if installed else ""
    return f"({vectors.bind(parameters, argument)}{cast})"


def _user_id(session: Session) -> str:
    (row,) = session.read_catalog(fixed(IDENTITY))
    claims = values.parse(row["claims"] or "{}", "request.jwt.claims", limits.LARGE_JSON)
    if not isinstance(claims, dict):
        raise invalid("request.jwt.claims must be a JSON object", "Set it to a token's claims.")
    subject = claims.get("sub")
    return str(row["role"]) if subject is None else values.scalar_text(subject, "the sub claim")
