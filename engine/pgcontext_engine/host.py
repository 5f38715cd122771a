"""What a host hands the engine."""

import os
from typing import NamedTuple

from . import limits
from .definitions import Definitions
from .session import Session


class Host(NamedTuple):
    """It is for one call. The definitions also hold the way to each worker: its addresses and TLS files."""

    session: Session
    definitions: Definitions
    #: All that one call asks of workers has this ID, so that their logs can be matched with it.
    request_id: int


def new_request_id() -> int:
    return int.from_bytes(os.urandom(8), "big") % (limits.JS_INTEGER_LIMIT - 1) + 1


def trace_id(request_id: int) -> str:
    """How answers and logs write it."""
    return f"{request_id:032x}"
