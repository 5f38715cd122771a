"""The engine's session, on a psycopg connection."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg.pq import ExecStatus
from psycopg.rows import dict_row

from pgcontext_engine.errors import CANCELLED, DatabaseError
from pgcontext_engine.session import Parameters, Result, Rows

logger = logging.getLogger("pgcontext_rerank")


class ClientSession:
    """The connection is in autocommit mode, or within a transaction."""

    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self._connection = connection
        self.cache: dict[object, Any] = {}

    def query(self, sql: str, types: str = "", *values: object) -> Rows:
        return self._execute(sql, values)

    def run(self, sql: str, parameters: Parameters) -> Rows:
        return self._execute(sql, parameters.values)

    def parse(self, sql: str, parameters: Parameters) -> None:
        encoding = self._connection.info.encoding
        with _translated(), self._connection.lock:
            result = self._connection.pgconn.prepare(b"", sql.encode(encoding))
            if result.status != ExecStatus.COMMAND_OK:
                raise psycopg.errors.error_from_result(result, encoding)

    def step(self, work: Callable[[], Result]) -> Result:
        with self._connection.transaction(force_rollback=True):
            self._execute("SET LOCAL transaction_read_only = on", ())
            return work()

    def warn(self, message: str, hint: str) -> None:
        logger.warning("%s. %s", message, hint)

    def check_for_interrupts(self) -> None:
        """Python raises KeyboardInterrupt by itself."""

    def _execute(self, sql: str, values: Sequence[object]) -> Rows:
        # In binary, no setting of the session can round a number.
        with _translated(), psycopg.RawCursor(self._connection, row_factory=dict_row) as cursor:
            cursor.execute(sql, values, prepare=False, binary=True)
            return cursor.fetchall() if cursor.description else []


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except psycopg.Error as error:
        if error.sqlstate in (None, CANCELLED):
            raise
        condition = type(error).__name__ if type(error).sqlstate else None
        message = error.diag.message_primary or ""
        raise DatabaseError(str(error.sqlstate), condition, message) from error
