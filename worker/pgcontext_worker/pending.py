"""The unanswered requests of one stream."""

import asyncio
from collections.abc import Awaitable, Callable

from .frames import Request

REQUEST_OVERHEAD_BYTES = 8 * 1024

#: It is called with a request and the length of its line.
RequestHandler = Callable[[Request, int], Awaitable[None]]


class PendingRequests:
    def __init__(self, answer: RequestHandler, concurrency: int, read_ahead_bytes: int) -> None:
        """Reading runs ahead of scoring, so that `shutdown` or a disconnect is noticed early."""
        self._answer = answer
        self._slots = asyncio.Semaphore(concurrency)
        self._read_ahead_bytes = read_ahead_bytes
        self._tasks: set[asyncio.Task[None]] = set()
        self._queued_bytes = 0
        self._dequeued = asyncio.Event()

    def __len__(self) -> int:
        return len(self._tasks)

    def add(self, request: Request, line_bytes: int) -> None:
        self._queued_bytes += line_bytes + REQUEST_OVERHEAD_BYTES
        task = asyncio.create_task(self._run(request, line_bytes))
        task.add_done_callback(self._tasks.discard)
        self._tasks.add(task)

    async def wait_for_capacity(self) -> None:
        while self._queued_bytes > self._read_ahead_bytes:
            self._dequeued.clear()
            await self._dequeued.wait()

    async def finish(self) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks)

    async def cancel(self) -> None:
        """Cancel every unanswered request, and wait until the model has stopped working on it."""
        for task in self._tasks:
            task.cancel()
        await self.finish()

    async def _run(self, request: Request, line_bytes: int) -> None:
        async with self._slots:
            self._queued_bytes -= line_bytes + REQUEST_OVERHEAD_BYTES
            self._dequeued.set()
            await self._answer(request, line_bytes)
