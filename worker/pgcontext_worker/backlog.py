"""The unanswered requests of one stream."""

import asyncio
from collections.abc import Awaitable, Callable

from .frames import Request

# Reading runs ahead of scoring, so that `shutdown` or a closed socket is seen in time.
READ_AHEAD_BYTES = 32 * 1024 * 1024
BYTES_PER_REQUEST = 8 * 1024


class Backlog:
    def __init__(self, answer: Callable[[Request], Awaitable[None]], at_once: int) -> None:
        self._answer = answer
        self._turn = asyncio.Semaphore(at_once)
        self._tasks: set[asyncio.Task[None]] = set()
        self._bytes = 0
        self._progress = asyncio.Event()

    def __len__(self) -> int:
        return len(self._tasks)

    async def add(self, request: Request, line_bytes: int) -> None:
        """Start on a request, then wait until there is room to read another."""
        weight = line_bytes + BYTES_PER_REQUEST

        def forget(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            self._bytes -= weight
            self._progress.set()

        task = asyncio.create_task(self._answer_in_turn(request))
        task.add_done_callback(forget)
        self._tasks.add(task)
        self._bytes += weight
        while self._bytes > READ_AHEAD_BYTES:
            self._progress.clear()
            await self._progress.wait()

    async def finish(self) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks)

    async def cancel(self) -> None:
        """Drop everything unanswered, and wait until the scorer has stopped."""
        for task in self._tasks:
            task.cancel()
        await self.finish()

    async def _answer_in_turn(self, request: Request) -> None:
        async with self._turn:
            await self._answer(request)
