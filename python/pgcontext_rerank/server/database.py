"""What both fronts ask of PostgreSQL. Each answer is JSON text, just as it gave it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, Unpack

import psycopg
from psycopg_pool import AsyncConnectionPool

from .. import retrievers
from ..errors import Cancelled, InvalidArgument, NotFound, PermissionDenied
from ..statements import Statement, as_json, fetch_async
from .tokens import Identity

WAIT_SECONDS = 15
BECOME = """
    SELECT pg_catalog.set_config('role', %(role)s, true),
           pg_catalog.set_config('request.jwt.claims', %(claims)s, true)"""
PAGE_SIZE = 100
# One more than a page tells whether there is a next.
SEARCH = f"""
    SELECT pg_catalog.jsonb_build_object(
        'retrievers', found[:{PAGE_SIZE}],
        'next_skip', CASE WHEN found[{PAGE_SIZE + 1}] IS NOT NULL
                          THEN %(skip)s::pg_catalog.int8 OPERATOR(pg_catalog.+) {PAGE_SIZE} END)::pg_catalog.text
    FROM (SELECT ARRAY(
        SELECT pg_catalog.to_jsonb(r) OPERATOR(pg_catalog.-) 'definition'
        FROM pgcontext.list_retrievers(%(query)s, {PAGE_SIZE + 1}, %(skip)s) r) OFFSET 0) page (found)"""
DESCRIBE = "SELECT pgcontext.describe_retriever(%(name)s)::pg_catalog.text"


class Database:
    def __init__(self, dsn: str, pool_size: int) -> None:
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
        self._unfinished: set[asyncio.Task[Any]] = set()

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        async with self._pool:
            yield

    async def search(self, who: Identity | None, query: str | None, skip: int) -> str:
        return str(await self._run(who, (SEARCH, {"query": query, "skip": skip})))

    async def describe(self, who: Identity | None, name: str) -> str:
        return str(await self._run(who, (DESCRIBE, {"name": name})))

    async def invoke(
        self, who: Identity | None, name: str, args: object, **options: Unpack[retrievers.Options]
    ) -> str:
        statement = retrievers.statement(name, args, options | {"require_row_security": True})
        return str(await self._run(who, statement))

    async def register(self, who: Identity, name: str, definition: object) -> str:
        sql = "SELECT pgcontext.register_retriever(%(name)s, %(definition)s)"
        arguments = {"name": name, "definition": as_json(definition, "definition")}
        return await self._change(who, name, (sql, arguments))

    async def certify(self, who: Identity, name: str, status: str, revision: int | None) -> str:
        sql = "SELECT pgcontext.certify_retriever(%(name)s, %(status)s, %(revision)s)"
        return await self._change(
            who, name, (sql, {"name": name, "status": status, "revision": revision})
        )

    async def decertify(self, who: Identity, name: str) -> str:
        return await self._change(
            who, name, ("SELECT pgcontext.decertify_retriever(%(name)s)", {"name": name})
        )

    async def drop(self, who: Identity, name: str) -> None:
        if not await self._run(who, ("SELECT pgcontext.drop_retriever(%(name)s)", {"name": name})):
            raise NotFound("the retriever does not exist")

    async def _check(self, connection: psycopg.AsyncConnection[Any]) -> None:
        try:
            await self._pool.check_connection(connection)
        except psycopg.OperationalError:
            # After a restart they are all dead, and the pool backs off after each one.
            await self._pool.check()
            raise

    async def _change(self, who: Identity, name: str, statement: Statement) -> str:
        """Answers with the new state, or just the name if the caller may no longer see it."""
        after = """
            SELECT coalesce(
                (SELECT pg_catalog.to_jsonb(r) FROM pgcontext.retrievers r WHERE name OPERATOR(pg_catalog.=) %(name)s),
                pg_catalog.jsonb_build_object('name', %(name)s::pg_catalog.text))::pg_catalog.text"""
        return str(await self._run(who, statement, (after, {"name": name})))

    async def _run(self, who: Identity | None, *statements: Statement) -> Any:
        # psycopg needs a moment after a cancellation, to cancel the query. The frameworks
        # keep on cancelling, so the work has a task of its own that is cancelled once.
        task = asyncio.create_task(self._transact(who, statements))
        self._unfinished.add(task)
        task.add_done_callback(self._unfinished.discard)
        try:
            endings = [task, who.left] if who and who.left else [task]
            await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
            if not task.done():
                raise Cancelled("the client left")
            return task.result()
        finally:
            task.cancel()

    async def _transact(self, who: Identity | None, statements: tuple[Statement, ...]) -> Any:
        """One transaction as `who`, or else as the connection's own role."""
        async with self._pool.connection() as connection, connection.transaction():
            if who:
                try:
                    await fetch_async(
                        connection, (BECOME, {"role": who.role, "claims": who.claims})
                    )
                except (InvalidArgument, PermissionDenied):
                    hint = "It must exist, and be granted to the role that the server logs in as."
                    raise PermissionDenied("this server cannot act as that role", hint) from None
            return [await fetch_async(connection, statement) for statement in statements][-1]
