"""What the engine needs of a database connection, and the ways in which it uses one.

Statements run under the caller's search_path, on which a policy's helper functions may
depend. So they qualify every name, unless they run after `pin_names`.
"""

import re
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeVar

Result = TypeVar("Result")
Rows = Sequence[Mapping[str, Any]]

# A fallback is rechecked after the worker has used up the call's time.
SHORTEST_LOCK_WAIT_MILLIS = 100

LIMIT_LOCK_WAIT = """
    SELECT pg_catalog.set_config('lock_timeout', $1::pg_catalog.text, true)
    FROM pg_catalog.current_setting('lock_timeout') own
    WHERE own OPERATOR(pg_catalog.=) '0'
       OR own::pg_catalog.interval OPERATOR(pg_catalog.>) $1::pg_catalog.text::pg_catalog.interval"""
PIN_NAMES = """
    SELECT pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true),
           pg_catalog.set_config('quote_all_identifiers', 'off', true),
           pg_catalog.set_config('plan_cache_mode', 'force_generic_plan', true)"""


class Parameters:
    """The values of a statement that is being composed."""

    def __init__(self) -> None:
        self.types: list[str] = []
        self.values: list[object] = []

    def bind(self, value: object, type_name: str = "pg_catalog.text") -> str:
        self.types.append(type_name)
        self.values.append(value)
        return f"${len(self.types)}::{type_name}"

    def bind_texts(self, texts: Sequence[str]) -> str:
        return self.bind(list(texts), "pg_catalog.text[]")


class Session(Protocol):
    """One connection, as the caller. A statement that fails raises `DatabaseError`.

    Results hold only text, bytea, booleans, numbers and arrays of text, which every driver
    reads alike.
    """

    #: For what stays true as long as the connection lasts.
    cache: dict[object, Any]

    def query(self, sql: str, types: str = "", *values: object) -> Rows:
        """Run a fixed statement, whose plan may be kept. `types` are built-in ones, spaced."""

    def run(self, sql: str, parameters: Parameters) -> Rows:
        """Run a statement that is parsed afresh. A kept plan could miss a REVOKE."""

    def parse(self, sql: str, parameters: Parameters) -> None:
        """Have a statement's names and types checked, but plan and run nothing."""

    def step(self, work: Callable[[], Result]) -> Result:
        """Do some work read-only, then roll it back, which gives up its locks and settings.

        Only a step can outlive a failed statement, and the step itself ends there.
        """

    def warn(self, message: str, hint: str) -> None:
        """Tell the caller of something that is no error."""

    def check_for_interrupts(self) -> None:
        """Let a cancellation raise."""


def only_value(rows: Rows) -> Any:
    (value,) = rows[0].values()
    return value


def identifier(*parts: str) -> str:
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts)


def pin_names(session: Session) -> None:
    """For the rest of this step, let names mean and print the same whoever calls."""
    session.query(PIN_NAMES)


def catalog_step(session: Session, work: Callable[[], Result]) -> Result:
    """A step that reads only catalogs and definitions."""

    def pinned() -> Result:
        pin_names(session)
        return work()

    return session.step(pinned)


def timed_step(session: Session, deadline: float | None, work: Callable[[], Result]) -> Result:
    """A step that waits for no lock past a deadline, which is on the monotonic clock."""

    def timed() -> Result:
        if deadline is not None:
            millis = max(int((deadline - time.monotonic()) * 1000), SHORTEST_LOCK_WAIT_MILLIS)
            session.query(LIMIT_LOCK_WAIT, "text", f"{millis}ms")
        return work()

    return session.step(timed)


def qualified(template: str) -> str:
    """Spell out the shorthand `pg.`, before a name or an operator, for pg_catalog's own.

    Operators written so have no precedence among them, so give each its brackets.
    """
    spelled = re.sub(r"\bpg\.([-+*/<>=@|]+)", r"OPERATOR(pg_catalog.\1)", template)
    return re.sub(r"\bpg\.", "pg_catalog.", spelled)
