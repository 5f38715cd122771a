"""What both fronts ask of PostgreSQL. A call holds a connection only during each round trip."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

import psycopg
from psycopg_pool import AsyncConnectionPool

from .. import arguments, processes
from ..database import threads
from ..database.session import ClientSession
from ..errors import Cancelled, PermissionDenied
from ..library import Library
from ..registered import Registered
from .tokens import Caller

WAIT_SECONDS = 15


class Database:
    def __init__(self, dsn: str, library: Library, pool_size: int) -> None:
        self._library = library
        self._pool: AsyncConnectionPool = AsyncConnectionPool(
            dsn,
            min_size=1,
            max_size=pool_size,
            open=False,
            check=self._check,
            timeout=WAIT_SECONDS,
            # Without prepared statements, any pooler may stand in between.
            kwargs={"autocommit": True, "client_encoding": "utf8", "prepare_threshold": None},
        )

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        async with self._pool:
            try:
                yield
            finally:
                processes.shared.stop()

    async def search(self, who: Caller, query: str | None, skip: int) -> str:
        return await self._run(who, lambda session: self._library.page(session, query, skip))

    async def describe(self, who: Caller, name: str) -> str:
        return await self._run(who, lambda session: self._library.describe(session, name))

    async def invoke(self, who: Caller, name: str, args: object, **options: object) -> str:
        request = arguments.request(name, args, **options, require_row_security=True)
        return await self._run(who, lambda session: self._library.ask(session, request))

    async def change(self, who: Caller, change: Callable[[Registered, ClientSession], Any]) -> Any:
        library = self._library
        if not isinstance(library, Registered):
            raise PermissionDenied("these retrievers are defined in a file", "Edit it there.")
        return await self._run(who, lambda session: change(library, session))

    async def _check(self, connection: psycopg.AsyncConnection[Any]) -> None:
        """A server that has hung up has left word, so this takes no round trip."""
        try:
            for _ in ("its last message", "the end of the stream"):
                connection.pgconn.consume_input()
        except psycopg.OperationalError:
            # After a restart they are all dead, and the pool backs off after each one.
            await self._pool.check()
            raise

    async def _run(self, who: Caller, work: Callable[[ClientSession], str]) -> str:
        task = asyncio.create_task(threads.run_lent(self._pool.connection, who.identity, work))
        try:
            endings = [task, who.left] if who.left else [task]
            await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
            if not task.done():
                raise Cancelled("the client left")
            return task.result()
        finally:
            task.cancel()
