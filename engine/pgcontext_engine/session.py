"""The engine's interface to a database connection, and helpers for building statements.

Statements run under the caller's search_path, on which a policy's helper functions may
depend. So they qualify every name, unless they run after `PIN_SEARCH_PATH`.
"""

import re
import time
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol

from . import limits

Rows = Sequence[Mapping[str, Any]]

# A fallback must still recheck its rows after the worker has used up the call's time.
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
    """SQL with its parameters. The SQL casts each one, so a host may ignore `types`."""

    sql: str
    types: Sequence[str] = ()
    values: Sequence[object] = ()
    #: A prepared statement's plan may be cached. One that reads a user's table must be one_shot,
    #: because a cached plan could miss a REVOKE. parse_only checks names and types, and returns no
    #: rows.
    mode: Literal["prepared", "one_shot", "parse_only"] = "prepared"
    #: Whether a parallel plan is worth extra work, in a host that does not get one by itself.
    is_parallel: bool = False


#: Makes names resolve and print the same for every caller, until the step ends.
PIN_SEARCH_PATH = Statement("""
    SELECT pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true),
           pg_catalog.set_config('quote_all_identifiers', 'off', true),
           pg_catalog.set_config('plan_cache_mode', 'force_generic_plan', true)""")


def prepared(sql: str, types: str = "", *values: object) -> Statement:
    """Return a cacheable statement. `types` is a space-separated list of pg_catalog type names."""
    return Statement(sql, [f"pg_catalog.{name}" for name in types.split()], values)


class BindParameters:
    """Collects a statement's parameters. Each `bind` method returns the placeholder's SQL."""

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
        # PostgreSQL raises an underflow error for a real much closer to zero than this.
        reals = vector and [each if abs(each) > 1e-37 else 0.0 for each in vector]
        return self.bind(reals, "pg_catalog.float4[]")

    def statement(self, sql: str) -> Statement:
        return Statement(sql, self._types, self._values, "one_shot")


class Session(Protocol):
    """Runs statements as the calling role. A statement that fails raises `DatabaseError`.

    Calls are independent: each is one round trip, and may use a different connection. Results hold
    only text, bytea, booleans, numbers and text arrays, which all drivers decode alike.
    """

    #: Caches facts that hold in every database, such as the properties of a built-in type.
    cache: dict[object, Any]

    def run(self, statement: Statement) -> Rows:
        """Run a statement and keep its effects."""

    def step(self, *statements: Statement) -> list[Rows]:
        """Run statements read-only, then roll back to release their locks and settings.

        The first failure ends the step, and does not abort the caller's transaction.
        """

    def warn(self, message: str, hint: str) -> None:
        """Send the caller a warning."""

    def check_for_interrupts(self) -> None:
        """Raise if the call has been cancelled."""

    def query(self, sql: str, types: str = "", *values: object) -> Rows:
        return self.run(prepared(sql, types, *values))

    def query_value(self, sql: str, types: str = "", *values: object) -> Any:
        return only_value(self.query(sql, types, *values))

    def read_catalog(self, statement: Statement) -> Rows:
        """Query the catalogs under `PIN_SEARCH_PATH`. The result may date from the start of the call."""
        return self.step(PIN_SEARCH_PATH, statement)[1]

    def forget_catalog(self) -> None:
        """Make later catalog queries see what has changed since the start of the call."""
        return

    def resolve_names(self, statement: Statement) -> Rows:
        """Query the catalogs like `read_catalog`, but under the caller's search_path."""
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
    """Expand the shorthand `pg.` before a name or an operator to pg_catalog.

    Apply it only to constant templates, since it would also rewrite a user's identifier. All
    qualified operators have the same precedence, so parenthesize each use.
    """
    spelled = re.sub(r"\bpg\.([-+*/<>=@|~]+)", r"OPERATOR(pg_catalog.\1)", template)
    return re.sub(r"\bpg\.", "pg_catalog.", spelled)
