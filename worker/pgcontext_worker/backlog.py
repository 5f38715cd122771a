"""The unanswered requests of one stream."""

import asyncio
from collections.abc import Awaitable, Callable

from .frames import Request

BYTES_PER_REQUEST = 8 * 1024

#: Is given a request, and the length of its line.
Answer = Callable[[Request, int], Awaitable[None]]


class Backlog:
    def __init__(self, answer: Answer, at_once: int, read_ahead_bytes: int) -> None:
        """Reading runs ahead of scoring, so that `shutdown` or a closed socket is seen in time."""
        self._answer = answer
        self._turn = asyncio.Semaphore(at_once)
        self._read_ahead_bytes = read_ahead_bytes
        self._tasks: set[asyncio.Task[None]] = set()
        self._bytes_ahead = 0
        self._progress = asyncio.Event()

    def __len__(self) -> int:
        return len(self._tasks)

    def add(self, request: Request, line_bytes: int) -> None:
        self._bytes_ahead += line_bytes + BYTES_PER_REQUEST
        task = asyncio.create_task(self._answer_in_turn(request, line_bytes))
        task.add_done_callback(self._tasks.discard)
        self._tasks.add(task)

    async def wait_for_room(self) -> None:
        while self._bytes_ahead > self._read_ahead_bytes:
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

    async def _answer_in_turn(self, request: Request, line_bytes: int) -> None:
        async with self._turn:
            self._bytes_ahead -= line_bytes + BYTES_PER_REQUEST
            self._progress.set()
            await self._answer(request, line_bytes)
