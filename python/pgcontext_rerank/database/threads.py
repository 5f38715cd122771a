"""Async support: the engine runs in a thread, and the event loop does its database I/O."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from ..errors import Cancelled
from . import connections, pipeline
from .connections import AsyncProvider
from .identity import Identity
from .pipeline import Batch, BatchResult
from .session import ClientSession

Result = TypeVar("Result")

# A cancel request could hit the SAVEPOINT of a quick round trip, and abort the caller's
# transaction. So it is sent only if the round trip is still running after this long.
GRACE_SECONDS = 0.1


class EventLoopSession(ClientSession):
    def __init__(self, acquire: AsyncProvider, identity: Identity | None) -> None:
        super().__init__(self._send_from_thread, identity)
        self._acquire, self._loop = acquire, asyncio.get_running_loop()
        self._is_cancelled = False
        self._acquiring: asyncio.Task[BatchResult] | None = None
        self._round_trip: asyncio.Task[BatchResult] | None = None

    def check_for_interrupts(self) -> None:
        if self._is_cancelled:
            raise Cancelled("the call was cancelled")

    def cancel(self) -> None:
        """Cancel only the wait for a connection or the round trip, and only once.

        psycopg needs time to clean up, and a pool leaks a connection if its return is cancelled.
        """
        self._is_cancelled = True
        if self._acquiring:
            self._acquiring.cancel()
        elif self._round_trip:
            self._loop.call_later(GRACE_SECONDS, self._round_trip.cancel)

    def _send_from_thread(self, batch: Batch) -> BatchResult:
        self.check_for_interrupts()
        return asyncio.run_coroutine_threadsafe(self._send_in_loop(batch), self._loop).result()

    async def _send_in_loop(self, batch: Batch) -> BatchResult:
        self.check_for_interrupts()
        self._acquiring = asyncio.current_task()
        async with self._acquire() as acquired, acquired.lock:
            self._acquiring = None
            self.check_for_interrupts()
            exchange = pipeline.exchange(acquired, batch)
            self._round_trip = asyncio.create_task(acquired.wait(exchange))
            return await self._round_trip


async def run(
    connection: object, identity: Identity | None, work: Callable[..., Result], *args: Any
) -> Result:
    """Run `work(session, *args)`. Except under Django, cancelling stops the query and the worker."""
    if connections.is_django(connection):  # Django's connections are thread-local.
        from asgiref.sync import sync_to_async

        return await sync_to_async(lambda: work(ClientSession.on(connection, identity), *args))()
    return await run_with(await connections.async_provider(connection), identity, work, *args)


async def run_with(
    acquire: AsyncProvider, identity: Identity | None, work: Callable[..., Result], *args: Any
) -> Result:
    session = EventLoopSession(acquire, identity)
    # Calls that wait for a model would exhaust the loop's small default executor.
    executor = ThreadPoolExecutor(1, "pgcontext")
    future = asyncio.wrap_future(executor.submit(work, session, *args))
    executor.shutdown(wait=False)
    future.add_done_callback(lambda done: done.exception())  # This stops asyncio logging it.
    try:
        await asyncio.wait([future])
    except asyncio.CancelledError:
        session.cancel()
        await asyncio.wait([future])  # Wait until the connection is usable again.
        raise
    return future.result()
