"""Splitting a SQL branch at its placeholders, and binding a value to each of them."""

import re
from typing import Any

from .. import limits, values
from ..errors import invalid
from ..session import BindParameters, Session, Statement, identifier, only_value, prepared
from ..sources import datatypes
from ..sources.binding import Binding
from ..sources.rows import RowReader
from .parameters import Arguments, Declarations

TOKEN = re.compile(
    r"""
      (?P<placeholder> \$\{ [^}]* \}? )
    | (?P<comment> --[^\n\r]* )
    | (?P<block> /\* )
    | (?P<quoted> [eE]'(?:[^'\\]|\\.|'')*' | '[^']*' | "[^"]*" )
    | (?P<dollar> \$ (?:[^\W\d]\w*)? \$ )
    | (?P<positional> \$\d )
    | (?P<word> \w (?:\w|\$(?!\{))* )
    | (?P<space> \s+ )
    | (?P<other> . )
    """,
    re.VERBOSE | re.DOTALL,
)
COMMENT_EDGE = re.compile(r"/\*|\*/")
PLACEHOLDER_IN_QUOTES = re.compile(r"\$\{[\w.]+\}")
HINT = "Give one SELECT, with ${name} for each value."
UNMATCHED = "has an unmatched quote, comment or bracket"

#: SQL fragments alternating with placeholder names. It starts and ends with SQL.
Template = list[str]

# With an alias, as in ${filter:d}, it names the columns of that table.
FILTER = re.compile(r"filter(?::([A-Za-z_][A-Za-z0-9_]*))?")
SQL_TYPES = {"STRING": "text", "INT": "int8", "NUMBER": "float8", "BOOL": "bool"}

VECTOR_TYPE = """
    SELECT format('%s.vector', extnamespace::regnamespace) FROM pg_extension WHERE extname = 'vector'"""
# Since PostgreSQL 16, a membership may grant only ADMIN, with none of the role's privileges.
ROLES = """
    SELECT ARRAY(
        SELECT rolname::text FROM pg_roles
        WHERE pg_has_role(oid, CASE
            WHEN current_setting('server_version_num')::int < 160000 THEN 'MEMBER' ELSE 'USAGE, SET' END))"""
IDENTITY = (
    "SELECT current_setting('request.jwt.claims', true) AS claims, current_user::text AS role"
)


def split(sql: str, field: str) -> Template:
    """Split SQL at its placeholders, and raise unless it is a single statement."""
    parts: list[list[str]] = [[]]
    position = depth = 0
    ended = False
    while token := TOKEN.match(sql, position):
        kind, position = token.lastgroup, token.end()
        if kind == "block":
            position = _end_of_comment(sql, position)
        elif kind == "dollar":
            closing = sql.find(token[0], position)
            position = closing + len(token[0]) if closing >= 0 else -1
        text = sql[token.start() : position]
        depth += {"(": 1, ")": -1}.get(text, 0)
        is_unclosed = text in ("'", '"') or (kind == "placeholder" and text[-1] != "}")
        if position < 0 or depth < 0 or is_unclosed:
            raise invalid(f"{field} {UNMATCHED}", HINT)
        if kind in ("comment", "block", "space"):
            parts[-1].append(text)
        elif text == ";":
            ended = True
        elif ended:
            raise invalid(f"{field} holds more than one statement", HINT)
        elif kind == "positional":
            raise invalid(f"{field} uses a numbered parameter", HINT)
        elif kind == "placeholder":
            parts += [[text[2:-1]], []]
        elif kind in ("quoted", "dollar") and PLACEHOLDER_IN_QUOTES.search(text):
            hint = "Values are bound: write '%' || ${q} || '%'."
            raise invalid(f"{field} has a placeholder inside quotes", hint)
        else:
            parts[-1].append(text)
    if depth:
        raise invalid(f"{field} {UNMATCHED}", HINT)
    return ["".join(part) for part in parts]


def _end_of_comment(sql: str, position: int) -> int:
    """Return the position after a block comment, which may nest, or -1 if it is not closed."""
    depth = 1
    for edge in COMMENT_EDGE.finditer(sql, position):
        depth += 1 if edge[0] == "/*" else -1
        if not depth:
            return edge.end()
    return -1


def is_built_in(name: str) -> bool:
    """Return whether a placeholder needs no declaration."""
    return name in ("user.id", "user.roles") or bool(FILTER.fullmatch(name))


def statement(
    binding: Binding,
    template: Template,
    declarations: Declarations,
    arguments: Arguments | None,
    reader: RowReader | None = None,
) -> Statement:
    """Return a statement of the branch's keys, each with its `score`."""
    session, parameters, key = binding.host.session, BindParameters(), binding.key
    sql = substitute(session, parameters, template, declarations, arguments, reader)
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
    reader: RowReader | None = None,
) -> str:
    """Return the branch's SQL with its placeholders bound. Without `arguments`, it is only for parsing."""

    def sql_for(name: str) -> str:
        # A declared parameter named "filter" takes precedence over the built-in placeholder.
        if declared := declarations.get(name):
            value = next(iter(declared.values), None) if arguments is None else arguments[name]
            return _argument(session, parameters, declared.type, value)
        if match := FILTER.fullmatch(name):
            alias = match[1] and match[1].lower()
            if reader:
                return reader.condition(parameters, alias)
            # Referring to the alias makes a wrong one fail at registration.
            if alias and arguments is None:
                return f"(true OR {identifier(alias)}.* IS NULL)"
            return "(true)"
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
