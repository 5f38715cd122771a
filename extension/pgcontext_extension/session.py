"""The engine's session, implemented with PL/Python's SPI interface."""

from collections.abc import Callable
from typing import Any, TypeVar

import plpy
from pgcontext_engine.errors import CANCELLED, DatabaseError, EngineError, denied
from pgcontext_engine.host import Host
from pgcontext_engine.session import Rows, Session, Statement

T = TypeVar("T")

# plpy.subtransaction() leaks an object at each use, and does not stay read-only between statements.
# So a step runs inside one statement, which raises this SQLSTATE to roll back.
STEP_IS_DONE = "UX000"
RUN_STEP = """
    SELECT pgcontext._roll_back() FROM pg_catalog.set_config('transaction_read_only', 'on', true)"""
PREPARED = "pgcontext_parallel"
IS_PREPARED = (
    f"SELECT FROM pg_catalog.pg_prepared_statements WHERE name OPERATOR(pg_catalog.=) '{PREPARED}'"
)
SET_ARGUMENT = (
    "SELECT pg_catalog.set_config('pgcontext.argument{}', $1::{}::pg_catalog.text, true) IS NULL"
)
GET_ARGUMENT = "pg_catalog.current_setting('pgcontext.argument{}')::{}"


class ServerSession(Session):
    def __init__(self) -> None:
        self.cache: dict[object, Any] = {}
        self.next_step: Callable[[], None] | None = None
        self._plans: dict[str, plpy.Plan] = {}

    def run(self, statement: Statement) -> Rows:
        sql, types, values, mode, is_parallel = statement
        if is_parallel:
            return self._run_in_parallel(statement)
        plan = self._plans.get(sql) if mode == "prepared" else None
        if plan is None:
            plan = _translate_errors(lambda: plpy.prepare(sql, types))
            if mode == "prepared":
                self._plans[sql] = plan
        return [] if mode == "parse_only" else _translate_errors(lambda: plan.execute(values))

    def _run_in_parallel(self, statement: Statement) -> Rows:
        """Use PREPARE, since plpy.prepare() rules out parallel plans. This must be within a step.

        The arguments travel as settings, because PostgreSQL may log the text of EXECUTE.
        """
        arguments = []
        for number, (kind, value) in enumerate(zip(statement.types, statement.values, strict=True)):
            # As its own type, a date would be printed in a form that may not read back.
            as_text = "pg_catalog.text[]" if isinstance(value, list) else "pg_catalog.text"
            self.run(Statement(SET_ARGUMENT.format(number, as_text), [as_text], [value]))
            arguments.append("NULL" if value is None else GET_ARGUMENT.format(number, kind))
        if self.query(IS_PREPARED):  # An earlier one failed, or was cancelled.
            _execute(f"DEALLOCATE {PREPARED}")
        types, given = (
            f"({', '.join(each)})" if each else "" for each in (statement.types, arguments)
        )
        _execute(f"PREPARE {PREPARED}{types} AS {statement.sql}")
        rows = _execute(f"EXECUTE {PREPARED}{given}")
        _execute(f"DEALLOCATE {PREPARED}")
        return rows

    def step(self, *statements: Statement) -> list[Rows]:
        results: list[Rows] = []
        errors: list[Exception] = []

        def run_statements() -> None:
            try:
                results.extend(map(self.run, statements))
            except Exception as error:  # Raised again below, cancellation included.
                errors.append(error)

        self.next_step = run_statements
        try:
            self.query(RUN_STEP)
        except DatabaseError as error:
            if error.sqlstate != STEP_IS_DONE:
                raise
        finally:
            self.next_step = None
        if errors:
            raise errors.pop()
        return results

    def warn(self, message: str, hint: str) -> None:
        plpy.warning(message, hint=hint)

    def check_for_interrupts(self) -> None:
        self.query("SELECT 1")


def run_step(host: Host) -> None:
    """Run the pending step as the body of pgcontext._roll_back(), then raise to roll it back."""
    assert isinstance(host.session, ServerSession)
    step, host.session.next_step = host.session.next_step, None
    if step is None:
        raise denied("pgcontext._roll_back() is internal", "Call the extension's public functions.")
    step()
    raise EngineError(STEP_IS_DONE, "the step is done", "It is being rolled back.")


def _execute(sql: str) -> Rows:
    return _translate_errors(lambda: plpy.execute(sql))


def _translate_errors(action: Callable[[], T]) -> T:
    try:
        return action()
    except plpy.SPIError as error:
        # plpy has a sqlstate attribute only for built-in codes, so decode the packed one.
        packed = error.spidata[0]
        sqlstate = "".join(chr(ord("0") + (packed >> shift & 63)) for shift in range(0, 30, 6))
        if sqlstate == CANCELLED:
            raise
        condition = None if type(error) is plpy.SPIError else type(error).__name__
        raise DatabaseError(sqlstate, condition, str(error)) from error
