"""The engine's session, on PL/Python's access to its own backend."""

from collections.abc import Callable
from typing import Any

import plpy
from pgcontext_engine.errors import CANCELLED, DatabaseError, Refusal, denied
from pgcontext_engine.host import Host
from pgcontext_engine.session import Parameters, Result, Rows

# plpy.subtransaction() leaks an object at each use, and would forget that it is read-only after
# each statement. So a step runs within one statement, which then raises this to be rolled back.
STEP_IS_DONE = "UX000"
RUN_STEP = """
    SELECT pgcontext._roll_back() FROM pg_catalog.set_config('transaction_read_only', 'on', true)"""


class ServerSession:
    def __init__(self) -> None:
        self.cache: dict[object, Any] = {}
        self.next_step: Callable[[], None] | None = None
        self._plans: dict[str, plpy.Plan] = {}

    def query(self, sql: str, types: str = "", *values: object) -> Rows:
        if sql not in self._plans:
            qualified = [f"pg_catalog.{name}" for name in types.split()]
            self._plans[sql] = _translating(lambda: plpy.prepare(sql, qualified))
        return _translating(lambda: self._plans[sql].execute(values))

    def run(self, sql: str, parameters: Parameters) -> Rows:
        return _translating(lambda: plpy.prepare(sql, parameters.types).execute(parameters.values))

    def parse(self, sql: str, parameters: Parameters) -> None:
        _translating(lambda: plpy.prepare(sql, parameters.types))

    def step(self, work: Callable[[], Result]) -> Result:
        results: list[Result] = []
        errors: list[Exception] = []

        def keep_outcome() -> None:
            try:
                results.append(work())
            except Exception as error:  # Raised again below, cancellation included.
                errors.append(error)

        self.next_step = keep_outcome
        try:
            self.query(RUN_STEP)
        except DatabaseError as error:
            if error.sqlstate != STEP_IS_DONE:
                raise
        finally:
            self.next_step = None
        if errors:
            raise errors.pop()
        return results[0]

    def warn(self, message: str, hint: str) -> None:
        plpy.warning(message, hint=hint)

    def check_for_interrupts(self) -> None:
        self.query("SELECT 1")


def run_step(host: Host) -> None:
    """The body of pgcontext._roll_back()."""
    assert isinstance(host.session, ServerSession)
    step, host.session.next_step = host.session.next_step, None
    if step is None:
        raise denied("pgcontext._roll_back() is internal", "Call the extension's public functions.")
    step()
    raise Refusal(STEP_IS_DONE, "the step is done", "It is being rolled back.")


def _translating(action: Callable[[], Result]) -> Result:
    try:
        return action()
    except plpy.SPIError as error:
        # Only the codes that PostgreSQL itself defines get an attribute, so it is unpacked.
        packed = error.spidata[0]
        sqlstate = "".join(chr(ord("0") + (packed >> shift & 63)) for shift in range(0, 30, 6))
        if sqlstate == CANCELLED:
            raise
        condition = None if type(error) is plpy.SPIError else type(error).__name__
        raise DatabaseError(sqlstate, condition, str(error)) from error
