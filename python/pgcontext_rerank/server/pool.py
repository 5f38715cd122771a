"""The fronts' connections. They come back soon after an outage, and a full pool is called busy."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg_pool import AsyncConnectionPool, PoolTimeout

from pgcontext_worker import logs

from .http_errors import PoolExhausted

Connection = psycopg.AsyncConnection[Any]

WAIT_SECONDS = 5
# The pool's pauses between attempts double until it gives up. Then we have it start afresh.
RECONNECT_SECONDS = 2
# So that a server which has vanished without a word is noticed, unless the DSN says otherwise.
DEFAULT_TIMEOUTS = {
    "connect_timeout": 4,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 25_000,
}


class Pool:
    def __init__(self, dsn: str, min_size: int, size: int) -> None:
        self.size = size
        self.in_use = 0
        self._is_down = False
        self._pool: AsyncConnectionPool = AsyncConnectionPool(
            min_size=min_size,
            max_size=size,
            open=False,
            timeout=WAIT_SECONDS,
            check=self._check,
            configure=self._on_connect,
            reconnect_timeout=RECONNECT_SECONDS,
            reconnect_failed=self._on_reconnect_failed,
            kwargs={
                **DEFAULT_TIMEOUTS,
                **conninfo_to_dict(dsn),
                "autocommit": True,
                "client_encoding": "utf8",
            },
        )

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        async with self._pool:
            yield

    @asynccontextmanager
    async def acquire(self) -> AsyncIterator[Connection]:
        try:
            connection = await self._pool.getconn()
        except PoolTimeout:
            if self.in_use:
                raise PoolExhausted from None
            raise
        self.in_use += 1
        try:
            yield connection
        finally:
            self.in_use -= 1
            await self._pool.putconn(connection)

    @property
    def idle(self) -> int:
        return self._pool.get_stats()["pool_available"]

    @property
    def waiting(self) -> int:
        return self._pool.get_stats()["requests_waiting"]

    async def _check(self, connection: Connection) -> None:
        """A server that has hung up has left word, so this takes no round trip."""
        try:
            for _ in ("its last message", "the end of the stream"):
                connection.pgconn.consume_input()
        except psycopg.OperationalError:
            # After a restart they are all dead, and the pool would pause after each one.
            await self._pool.check()
            raise

    async def _on_connect(self, _: Connection) -> None:
        if self._is_down:
            logs.log("database_is_back")
        self._is_down = False

    async def _on_reconnect_failed(self, _: object) -> None:
        if not self._is_down:
            logs.log("database_refuses_connections", hint="Run `pgcontext-rerank doctor`.")
        self._is_down = True
        await self._pool.check()
