"""What the engine needs of a database connection, and the ways in which it uses one.

Statements run under the caller's search_path, on which a policy's helper functions may
depend. So they qualify every name, unless they run after `PIN_SEARCH_PATH`.
"""

import re
import time
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol

from . import limits

Rows = Sequence[Mapping[str, Any]]

# A fallback is rechecked after the worker has used up the call's time.
MIN_LOCK_WAIT_MILLIS = 100

LIMIT_LOCK_WAIT = """
    SELECT pg_catalog.set_config('lock_timeout', $1::pg_catalog.text, true)
    FROM pg_catalog.current_setting('lock_timeout') own
    WHERE own OPERATOR(pg_catalog.=) '0'
       OR own::pg_catalog.interval OPERATOR(pg_catalog.>) $1::pg_catalog.text::pg_catalog.interval"""
DEFAULT_LOCK_WAIT = f"""
    SELECT pg_catalog.set_config('lock_timeout', '{limits.DEFAULT_WAIT_MILLIS}ms', true)
    WHERE pg_catalog.current_setting('lock_timeout') OPERATOR(pg_catalog.=) '0'"""
SET_LOCAL = "SELECT pg_catalog.set_config($1::pg_catalog.text, $2::pg_catalog.text, true)"


class Statement(NamedTuple):
    """Its SQL casts each parameter, so a host that can send them untyped needs no `types`."""

    sql: str
    types: Sequence[str] = ()
    values: Sequence[object] = ()
    #: A fixed one may keep its plan. One that reads a source must be fresh, because a kept plan
    #: could miss a REVOKE. One that is only parsed has its names and types checked, and no rows.
    mode: Literal["prepared", "one_shot", "parse_only"] = "prepared"


#: For the rest of a step, names mean and print the same whoever calls.
PIN_SEARCH_PATH = Statement("""
    SELECT pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true),
           pg_catalog.set_config('quote_all_identifiers', 'off', true),
           pg_catalog.set_config('plan_cache_mode', 'force_generic_plan', true)""")


def prepared(sql: str, types: str = "", *values: object) -> Statement:
    """`types` are built-in ones, spaced."""
    return Statement(sql, [f"pg_catalog.{name}" for name in types.split()], values)


class BindParameters:
    """The values of a statement that is being composed."""

    def __init__(self) -> None:
        self._types: list[str] = []
        self._values: list[object] = []

    def bind(self, value: object, type_name: str = "pg_catalog.text") -> str:
        self._types.append(type_name)
        self._values.append(value)
        return f"${len(self._types)}::{type_name}"

    def bind_texts(self, texts: Sequence[str]) -> str:
        return self.bind(list(texts), "pg_catalog.text[]")

    def bind_vector(self, vector: list[float] | None) -> str:
        # PostgreSQL refuses a real that is much nearer to zero than this.
        reals = vector and [each if abs(each) > 1e-37 else 0.0 for each in vector]
        return self.bind(reals, "pg_catalog.float4[]")

    def statement(self, sql: str) -> Statement:
        return Statement(sql, self._types, self._values, "one_shot")


class Session(Protocol):
    """The database, as the caller. A statement that fails raises `DatabaseError`.

    Each call of it stands alone, so over a network it is one round trip, and it may use another
    connection than the last. Results hold only text, bytea, booleans, numbers and arrays of text,
    which every driver reads alike.
    """

    #: For what is true of any database, such as of a built-in type.
    cache: dict[object, Any]

    def run(self, statement: Statement) -> Rows:
        """Run a statement, and keep what it does."""

    def step(self, *statements: Statement) -> list[Rows]:
        """Run some statements read-only, then roll back, which gives up their locks and settings.

        The first that fails ends the step, and harms nothing outside it.
        """

    def warn(self, message: str, hint: str) -> None:
        """Tell the caller of something that is no error."""

    def check_for_interrupts(self) -> None:
        """Let a cancellation raise."""

    def query(self, sql: str, types: str = "", *values: object) -> Rows:
        return self.run(prepared(sql, types, *values))

    def read_catalog(self, statement: Statement) -> Rows:
        """Read only catalogs, after `PIN_SEARCH_PATH`. The answer may be as of the start of the call."""
        return self.step(PIN_SEARCH_PATH, statement)[1]

    def resolve_names(self, statement: Statement) -> Rows:
        """As `read_catalog`, but names mean what they do to the caller."""
        return self.step(statement)[0]


def only_value(rows: Rows) -> Any:
    (value,) = rows[0].values()
    return value


def identifier(*parts: str) -> str:
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts)


def set_local(settings: Mapping[str, str]) -> list[Statement]:
    return [prepared(SET_LOCAL, "text text", *each) for each in settings.items()]


def timed_step(session: Session, deadline: float | None, *statements: Statement) -> list[Rows]:
    """Run a step that waits for no lock past a deadline on the monotonic clock.

    With no deadline, the session's own lock_timeout applies, or else a default one.
    """
    if deadline is None:
        return session.step(prepared(DEFAULT_LOCK_WAIT), *statements)[1:]
    millis = max(int((deadline - time.monotonic()) * 1000), MIN_LOCK_WAIT_MILLIS)
    return session.step(prepared(LIMIT_LOCK_WAIT, "text", f"{millis}ms"), *statements)[1:]


def qualified(template: str) -> str:
    """Spell out the shorthand `pg.`, before a name or an operator, for pg_catalog's own.

    Operators written so have no precedence among them, so give each its brackets.
    """
    spelled = re.sub(r"\bpg\.([-+*/<>=@|~]+)", r"OPERATOR(pg_catalog.\1)", template)
    return re.sub(r"\bpg\.", "pg_catalog.", spelled)
