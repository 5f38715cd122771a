"""One JSON object per event, on standard error. Callers pass no content."""

import os
import select
from datetime import UTC, datetime

from . import frames

STDERR = 2

quiet = False


def note(event: str, **fields: object) -> None:
    """Log something that is no fault."""
    if not quiet:
        log(event, **fields)


def log(event: str, **fields: object) -> None:
    line = frames.encode({"time": datetime.now(UTC), "event": event, **fields})
    try:
        # A log that nobody reads must not stop the scoring, so its lines are dropped.
        if select.select([], [STDERR], [], 0)[1]:
            os.write(STDERR, line)
    except OSError:
        pass
