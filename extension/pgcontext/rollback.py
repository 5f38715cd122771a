"""Running a step in a subtransaction that rolls back, which gives up the locks it took.

plpy.subtransaction() would do, but leaks an object each time. So the step runs inside
a statement that then fails on purpose, in the cheapest way.
"""

from __future__ import annotations

import plpy

from . import db
from .errors import denied, sqlstate_of
from .hints import Any, Callable

DIVISION_BY_ZERO = "22012"

_step: Callable[[], None] | None = None


def rolled_back(work: Callable[[], Any]) -> Any:
    """What `work` returns or raises."""
    global _step
    outcome: list[Any] = []

    def step() -> None:
        try:
            outcome.extend((work(), None))
        except Exception as error:  # Raised again below, cancellation included.
            outcome.extend((None, error))

    _step = step
    try:
        db.query("SELECT 1 OPERATOR(pg_catalog./) pgcontext._roll_back()")
    except plpy.SPIError as error:
        if sqlstate_of(error) != DIVISION_BY_ZERO:
            raise
    finally:
        _step = None
    if outcome[1]:
        raise outcome.pop()
    return outcome[0]


def enter() -> int:
    global _step
    step, _step = _step, None
    if step is None:
        raise denied("pgcontext._roll_back() is internal", "Call the extension's public functions.")
    step()
    return 0
