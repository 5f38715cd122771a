"""The engine's session, on psycopg."""

import logging
from collections.abc import Callable
from typing import Any

from pgcontext_engine.errors import CANCELLED
from pgcontext_engine.session import Rows, Session, Statement, set_local

from ..errors import PermissionDenied, from_statement
from . import connections, pipeline
from .identity import Identity
from .pipeline import Batch, BatchResult

logger = logging.getLogger("pgcontext_rerank")


class ClientSession(Session):
    """It holds a connection only during a round trip, and sets the identity anew in each."""

    def __init__(
        self, send: Callable[[Batch], BatchResult], identity: Identity | None = None
    ) -> None:
        if not isinstance(identity, Identity | None):
            raise TypeError('identity must be an Identity, such as Identity(role="customer")')
        self._send = send
        self._set_identity = set_local(identity.as_settings()) if identity else []
        self.cache: dict[object, Any] = {}

    @classmethod
    def on(cls, connection: object, identity: Identity | None = None) -> "ClientSession":
        acquire = connections.provider(connection)

        def send(batch: Batch) -> BatchResult:
            with acquire() as acquired, acquired.lock:
                return acquired.wait(pipeline.exchange(acquired, batch))

        return cls(send, identity)

    def run(self, statement: Statement) -> Rows:
        return self.commit(statement)[0]

    def commit(self, *statements: Statement) -> list[Rows]:
        """As `run`, for several that succeed or fail together."""
        return self._exchange(Batch(statements, commit=True))

    def step(self, *statements: Statement) -> list[Rows]:
        return self._exchange(Batch(statements, commit=False))

    def warn(self, message: str, hint: str) -> None:
        logger.warning("%s. %s", message, hint)

    def check_for_interrupts(self) -> None:
        """Python raises KeyboardInterrupt by itself."""

    def _exchange(self, batch: Batch) -> list[Rows]:
        row_sets, error = self._send(
            batch._replace(statements=[*self._set_identity, *batch.statements])
        )
        if error is None:
            return row_sets[len(self._set_identity) :]
        if error.sqlstate in (None, CANCELLED):
            raise error
        if len(row_sets) < len(self._set_identity):
            raise _cannot_become()
        raise from_statement(error) from error


def _cannot_become() -> PermissionDenied:
    return PermissionDenied(
        "the connection cannot act as that role, or take those settings",
        "The role must exist, and be granted to the one that logs in. A setting's name has a dot.",
    )
