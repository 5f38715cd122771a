"""The engine's Session protocol, implemented with psycopg."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

from pgcontext_engine.errors import CANCELLED, DatabaseError
from pgcontext_engine.session import Rows, Session, Statement, set_local

from ..errors import PermissionDenied
from . import connections, pipeline
from .identity import Identity
from .pipeline import Batch, BatchResult

logger = logging.getLogger("pgcontext_rerank")


class ClientSession(Session):
    """A session that holds a connection only for each round trip, and sets the identity in each."""

    def __init__(self, send: Callable[[Batch], BatchResult], identity: Identity | None) -> None:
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
        """Run several statements atomically, and keep their effects."""
        return self._exchange(statements, commit=True)

    def step(self, *statements: Statement) -> list[Rows]:
        return self._exchange(statements, commit=False)

    def warn(self, message: str, hint: str) -> None:
        logger.warning("%s. %s", message, hint)

    def check_for_interrupts(self) -> None:
        """Do nothing, because Python raises KeyboardInterrupt by itself."""

    def _exchange(self, statements: Sequence[Statement], commit: bool) -> list[Rows]:
        row_sets, error = self._send(Batch([*self._set_identity, *statements], commit))
        if error is None:
            return row_sets[len(self._set_identity) :]
        if error.sqlstate in (None, CANCELLED):
            raise error
        if len(row_sets) < len(self._set_identity):
            raise PermissionDenied(
                "the connection cannot act as that role, or take those settings",
                "The role must exist and be granted to the login role. A custom setting's name needs a dot.",
            )
        condition = type(error).__name__ if type(error).sqlstate else None
        message = error.diag.message_primary or ""
        raise DatabaseError(str(error.sqlstate), condition, message) from error
