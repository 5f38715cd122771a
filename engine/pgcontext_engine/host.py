"""The context that a host passes to the engine for one call."""

import os
from typing import NamedTuple

from . import limits
from .definitions import Definitions
from .session import Session


class Host(NamedTuple):
    session: Session
    definitions: Definitions
    #: Every worker request of the call carries this ID, so that the logs can be correlated.
    request_id: int


def new_request_id() -> int:
    return int.from_bytes(os.urandom(8), "big") % (limits.JS_INTEGER_LIMIT - 1) + 1


def trace_id(request_id: int) -> str:
    """Format a request ID as it appears in results and logs."""
    return f"{request_id:032x}"
