"""Logging one JSON object per event to standard error. Callers must pass no query or text."""

import os
import select
from datetime import UTC, datetime

from . import frames

STDERR = 2

quiet = False


def log_info(event: str, **fields: object) -> None:
    """Log a routine event, unless --quiet is set."""
    if not quiet:
        log(event, **fields)


def log(event: str, **fields: object) -> None:
    line = frames.encode({"time": datetime.now(UTC), "event": event, **fields})
    try:
        # Drop the line if the pipe is full, so that an unread log cannot block scoring.
        if select.select([], [STDERR], [], 0)[1]:
            os.write(STDERR, line)
    except OSError:
        pass
