"""Running a retriever's branches: as the caller, read-only, leaving no lock."""

from __future__ import annotations

import math
import time

import plpy

from . import db, limits, values
from .datatypes import DataType
from .definition import Branch, Definition
from .errors import CANCELLED, Refusal, bad_state, invalid, sqlstate_of, without_content
from .hints import Record
from .rollback import rolled_back

SQL_TYPES = {"STRING": "text", "INT": "int8", "NUMBER": "float8", "BOOL": "bool"}
VECTOR_TYPE = """
    SELECT pg_catalog.format('%s.vector', extnamespace::pg_catalog.regnamespace) AS name
    FROM pg_catalog.pg_extension WHERE extname OPERATOR(pg_catalog.=) 'vector'"""
ROLES = """
    SELECT ARRAY(SELECT rolname FROM pg_catalog.pg_roles WHERE pg_catalog.pg_has_role(oid, 'MEMBER'))"""
# Set by a statement of its own, it would end with that statement's subtransaction.
READ_ONLY = "SET LOCAL transaction_read_only = on; "


class Outcome:
    """What one branch did. `keys` maps each key, best first, to the branch's own score."""

    def __init__(self, branch: Branch) -> None:
        self.branch = branch
        self.status = "completed"
        self.reason: str | None = None
        self.keys: dict[str, float | None] = {}
        self.millis = 0.0

    def report(self) -> Record:
        fields = {"name": self.branch.name, "status": self.status, "reason": self.reason}
        return fields | {"candidates": len(self.keys), "millis": self.millis}


def run(definition: Definition, branch: Branch, arguments: Record, key_type: DataType) -> Outcome:
    outcome, started = Outcome(branch), time.monotonic()
    absent = [name for name in branch.placeholders if arguments.get(name, "") is None]
    if absent and branch.optional:
        outcome.status, outcome.reason = "skipped", f'no argument "{absent[0]}"'
        return outcome
    statement = db.Statement()
    sql = _compose(definition, branch, arguments, key_type, statement)
    try:
        outcome.keys = _fetch(branch, statement, sql, key_type)
    except Refusal as error:
        if not branch.optional or error.sqlstate == "42501" or error.sqlstate.startswith("28"):
            raise
        outcome.status, outcome.reason = "failed", f"{error} ({error.sqlstate})"
    outcome.millis = millis_since(started)
    return outcome


def check(definition: Definition, branch: Branch, key_type: DataType) -> None:
    """Have PostgreSQL parse a branch. Its messages can quote only the definition."""
    samples = {
        name: each.values[0] if each.values else None
        for name, each in definition.parameters.items()
    }
    statement = db.Statement()
    sql = _compose(definition, branch, samples, key_type, statement)
    try:
        db.prepare(sql, statement.types)
    except plpy.SPIError as error:
        if sqlstate_of(error) == CANCELLED:
            raise
        message = f'branch "{branch.name}" does not parse: {error}'
        hint = "It must be one SELECT that returns keys, and optionally a score."
        # Its callers may have rights that its editor lacks, and an optional one may fail.
        is_malformed = sqlstate_of(error) in ("42601", "0A000")
        if is_malformed or not (branch.optional or sqlstate_of(error) == "42501"):
            raise invalid(message, hint) from None
        plpy.warning(message, hint=hint)


def millis_since(started: float) -> float:
    return round((time.monotonic() - started) * 1000, 2)


def _fetch(
    branch: Branch, statement: db.Statement, sql: str, key_type: DataType
) -> dict[str, float | None]:
    try:
        rows = rolled_back(lambda: statement.run(READ_ONLY + sql))
    except plpy.SPIError as error:
        hint = "Run its SQL by hand, as this role, to see the cause."
        raise without_content(error, f'branch "{branch.name}"', hint) from None
    keys: dict[str, float | None] = {}
    for row in rows:
        if row["key"] is not None:
            is_finite = row["score"] is not None and math.isfinite(row["score"])
            keys.setdefault(row["key"], row["score"] if is_finite else None)
    try:
        key_type.check(list(keys), lambda _: f'a key from branch "{branch.name}"')
    except Refusal as error:
        raise bad_state(str(error), "Its first column must be the collection's key.") from None
    return keys


def _compose(
    definition: Definition,
    branch: Branch,
    arguments: Record,
    key_type: DataType,
    statement: db.Statement,
) -> str:
    bound = {
        name: _bind(definition, name, arguments, statement)
        for name in dict.fromkeys(branch.placeholders)
    }
    sql = "".join(bound[part] if index % 2 else part for index, part in enumerate(branch.parts))
    # The added NULL stands in for a score when the branch gives none.
    return (
        f"SELECT {key_type.as_text('b.key')} AS key, b.score::pg_catalog.float8"
        f" FROM (SELECT b.*, NULL FROM (\n{sql}\n) b) b(key, score) LIMIT {limits.BRANCH_ROWS}"
    )


def _bind(definition: Definition, name: str, arguments: Record, statement: db.Statement) -> str:
    if name == "user.id":
        return f"({statement.bind(_user_id())})"
    if name == "user.roles":
        return f"({statement.bind(db.value(ROLES), 'text[]')})"
    kind, argument = definition.parameters[name].type, arguments[name]
    if kind == "IDENT":
        return db.identifier(argument)
    if kind != "VECTOR":
        return f"({statement.bind(argument, SQL_TYPES[kind])})"
    # Where pgvector is absent, a vector is a real[].
    installed = db.query(VECTOR_TYPE)
    reals = [each if abs(each) > 1e-37 else 0 for each in argument] if argument else None
    return (
        f"({statement.bind(reals, 'float4[]')}{'::' + installed[0]['name'] if installed else ''})"
    )


def _user_id() -> str:
    (row,) = db.query(
        "SELECT pg_catalog.current_setting('request.jwt.claims', true) AS claims, current_user AS role"
    )
    claims = values.parse(row["claims"] or "{}", "request.jwt.claims", limits.LARGE_JSON)
    if not isinstance(claims, dict):
        raise invalid("request.jwt.claims must be a JSON object", "Set it to a token's claims.")
    subject = claims.get("sub")
    user = str(row["role"]) if subject is None else values.scalar_text(subject, "the sub claim")
    # PostgreSQL would cut the text at a NUL, and so make it another user's.
    if any(character == "\0" or "\ud800" <= character <= "\udfff" for character in user):
        raise invalid(
            "the sub claim is not valid text", "It may hold no NUL and no lone surrogate."
        )
    return user
