"""What a host hands the engine."""

from typing import NamedTuple

from .definitions import Definitions
from .session import Session


class Host(NamedTuple):
    """The definitions also hold the way to each worker: its addresses and TLS files."""

    session: Session
    definitions: Definitions
