"""Running the engine for an event loop. It works in a thread, and the loop does its round trips."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from ..errors import Cancelled
from . import connections, pipeline
from .connections import AsyncConnectionProvider
from .identity import Identity
from .pipeline import Batch, BatchResult
from .session import ClientSession

Result = TypeVar("Result")

# A request to cancel could land on the SAVEPOINT of a quick round trip, and abort the caller's
# transaction. So it is sent only for one that lasts.
GRACE_SECONDS = 0.1


class EventLoopSession(ClientSession):
    def __init__(self, acquire: AsyncConnectionProvider, identity: Identity | None) -> None:
        super().__init__(self._send_from_thread, identity)
        self._acquire, self._loop = acquire, asyncio.get_running_loop()
        self._is_cancelled = False
        self._acquiring: asyncio.Task[BatchResult] | None = None
        self._round_trip: asyncio.Task[BatchResult] | None = None

    def check_for_interrupts(self) -> None:
        if self._is_cancelled:
            raise Cancelled("the call was cancelled")

    def cancel(self) -> None:
        """Only the wait for a connection or the round trip is cancelled, and only once. psycopg
        then needs a moment, and a pool loses a connection if it is cancelled as it takes one back."""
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
            self._round_trip = asyncio.create_task(
                acquired.wait(pipeline.exchange(acquired, batch))
            )
            return await self._round_trip


async def run(
    connection: object, identity: Identity | None, work: Callable[[ClientSession], Result]
) -> Result:
    """Cancelling this cancels the query, and hangs up on the worker, except under Django."""
    if connections.is_django(connection):  # Its connections belong to threads.
        from asgiref.sync import sync_to_async

        return await sync_to_async(lambda: work(ClientSession.on(connection, identity)))()
    return await run_with(await connections.async_provider(connection), identity, work)


async def run_with(
    acquire: AsyncConnectionProvider,
    identity: Identity | None,
    work: Callable[[ClientSession], Result],
) -> Result:
    session = EventLoopSession(acquire, identity)
    # A thread of its own, because the loop's few would all come to wait for models.
    executor = ThreadPoolExecutor(1, "pgcontext")
    future = asyncio.wrap_future(executor.submit(work, session))
    executor.shutdown(wait=False)
    future.add_done_callback(lambda done: done.exception())  # Or asyncio would log it.
    try:
        await asyncio.wait([future])
    except asyncio.CancelledError:
        session.cancel()
        await asyncio.wait([future])  # The connection is then fit for use again.
        raise
    return future.result()
