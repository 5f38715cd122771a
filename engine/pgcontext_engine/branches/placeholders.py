"""Writing a SQL branch as a statement, with a bound value for each of its placeholders."""

import re
from typing import Any

from .. import limits, values
from ..errors import invalid
from ..session import BindParameters, Session, Statement, identifier, only_value, prepared
from ..sources import datatypes
from ..sources.binding import Binding
from ..sources.filters import Filter
from .parameters import Arguments, Declarations
from .templates import Template

# With an alias, as in ${filter:d}, it names the columns of that table.
FILTER = re.compile(r"filter(?::([A-Za-z_][A-Za-z0-9_]*))?")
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


def is_built_in(name: str) -> bool:
    """Return whether a placeholder needs no declaration."""
    return name in ("user.id", "user.roles") or bool(FILTER.fullmatch(name))


def statement(
    binding: Binding,
    template: Template,
    declarations: Declarations,
    arguments: Arguments | None,
    row_filter: Filter | None = None,
) -> Statement:
    """Return a statement of the branch's keys, each with its `score`."""
    parameters, key = BindParameters(), binding.key
    sql = substitute(
        binding.host.session, parameters, template, declarations, arguments, row_filter
    )
    # The added NULL stands in for a score when the branch gives none.
    columns = ", ".join([*(f"b.{each}" for each in key.aliases), "b.score::pg_catalog.float8"])
    select = (
        f"SELECT {columns} FROM (SELECT b.*, NULL FROM (\n{sql}\n) b)"
        f" b({', '.join(key.aliases)}, score) LIMIT {limits.BRANCH_ROWS}"
    )
    return parameters.statement(
        datatypes.select_as_text(select, [*key.text_outputs, "score"], key.types)
    )


def substitute(
    session: Session,
    parameters: BindParameters,
    template: Template,
    declarations: Declarations,
    arguments: Arguments | None,
    row_filter: Filter | None = None,
) -> str:
    """Return the branch's SQL with its placeholders bound. With no `arguments`, it is only to be checked."""

    def sql_for(name: str) -> str:
        # A parameter of that name comes before ${filter}.
        if declared := declarations.get(name):
            value = next(iter(declared.values), None) if arguments is None else arguments[name]
            return _argument(session, parameters, declared.type, value)
        if match := FILTER.fullmatch(name):
            alias = match[1] and match[1].lower()
            if row_filter:
                return row_filter.sql(parameters, alias)
            # Naming the alias shows a wrong one at registration.
            return (
                f"(true OR {identifier(alias)}.* IS NULL)"
                if alias and arguments is None
                else "(true)"
            )
        if name == "user.roles":
            return f"({parameters.bind_texts(only_value(session.read_catalog(prepared(ROLES))))})"
        return f"({parameters.bind(_user_id(session))})"

    bound = {name: sql_for(name) for name in dict.fromkeys(template[1::2])}
    return "".join(bound[part] if index % 2 else part for index, part in enumerate(template))


def _argument(session: Session, parameters: BindParameters, kind: str, argument: Any) -> str:
    if kind == "IDENT":
        return identifier(str(argument))
    if kind != "VECTOR":
        scalar = kind.removesuffix("[]")
        sql_type = f"pg_catalog.{SQL_TYPES[scalar]}{kind.removeprefix(scalar)}"
        return f"({parameters.bind(argument, sql_type)})"
    # Where pgvector is absent, a vector is a real[].
    installed = session.read_catalog(prepared(VECTOR_TYPE))
    cast = f"::{only_value(installed)}" if installed else ""
    return f"({parameters.bind_vector(argument)}{cast})"


def _user_id(session: Session) -> str:
    (row,) = session.read_catalog(prepared(IDENTITY))
    claims = values.parse(row["claims"] or "{}", "request.jwt.claims", limits.LARGE_JSON)
    if not isinstance(claims, dict):
        raise invalid("request.jwt.claims must be a JSON object", "Set it to a token's claims.")
    subject = claims.get("sub")
    return str(row["role"]) if subject is None else values.scalar_text(subject, "the sub claim")
