"""One client connection of `serve`, with limits on its memory use and on slow peers."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress

from . import frames
from .errors import InvalidRequest
from .logs import log
from .pending import PendingRequests
from .supervisor import Supervisor, parse_and_check

# This keeps one connection from filling a model's queue.
MAX_CONCURRENT_REQUESTS = 8
READ_AHEAD_BYTES = 512 * 1024
#: Reading a longer line takes one of a few slots, which all connections share.
MAX_SHORT_LINE_BYTES = 128 * 1024
LONG_LINE_SLOTS = 8
IO_TIMEOUT_SECONDS = 10


class Connection:
    def __init__(
        self,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        supervisors: Mapping[tuple[str, int], Supervisor],
        respond: Callable[[frames.Request, int, Callable[[bytes], None]], Awaitable[None]],
        long_line_slots: asyncio.Semaphore,
    ) -> None:
        self._reader, self._writer = reader, writer
        self._supervisors, self._respond = supervisors, respond
        self._long_line_slots = long_line_slots
        self._pending = PendingRequests(self._answer, MAX_CONCURRENT_REQUESTS, READ_AHEAD_BYTES)
        self._reading = asyncio.create_task(self._read())

    @property
    def is_idle(self) -> bool:
        return not self._pending and not self._reading.cancelling()

    def stop_reading(self) -> None:
        """Stop taking requests. The connection closes once those already read are answered."""
        self._reading.cancel()

    async def run(self) -> None:
        await asyncio.wait([self._reading])
        if self._reading.cancelled():
            waiters = map(asyncio.create_task, (self._pending.finish(), self._wait_for_eof()))
            _, unfinished = await asyncio.wait(list(waiters), return_when=asyncio.FIRST_COMPLETED)
            for task in unfinished:
                task.cancel()
        await self._pending.cancel()
        self._writer.close()
        if self._writer.transport.get_write_buffer_size():
            with suppress(OSError):  # This includes TimeoutError.
                await asyncio.wait_for(self._writer.wait_closed(), IO_TIMEOUT_SECONDS)
            self._writer.transport.abort()

    async def _wait_for_eof(self) -> None:
        with suppress(OSError):
            while await self._reader.read(MAX_SHORT_LINE_BYTES):
                await asyncio.sleep(0)

    async def _read(self) -> None:
        try:
            # No variable holds the line, so that a large one is freed before these waits.
            while self._enqueue(await self._next_line()):
                await self._pending.wait_for_capacity()
                await self._drain()
                await asyncio.sleep(0)  # Buffered reads never yield to other connections.
        except InvalidRequest as error:
            log("invalid_request", rule=str(error))
        except asyncio.IncompleteReadError:
            pass  # The client is done.
        except OSError:  # The client disconnected, or is too slow.
            self._writer.transport.abort()

    def _enqueue(self, line: bytes) -> bool:
        """Queue the line's request, and return whether to keep reading."""
        if line == frames.SHUTDOWN:
            return False
        if line:
            self._pending.add(parse_and_check(line, self._supervisors), len(line))
        return True

    async def _next_line(self) -> bytes:
        with suppress(asyncio.LimitOverrunError):
            return frames.trim(await self._reader.readuntil())
        parts: list[bytes] = []
        async with self._long_line_slots, asyncio.timeout(IO_TIMEOUT_SECONDS):
            while sum(map(len, parts)) <= frames.MAX_READ_BYTES:
                try:
                    return frames.trim(b"".join([*parts, await self._reader.readuntil()]))
                except asyncio.LimitOverrunError as overrun:
                    parts.append(await self._reader.readexactly(overrun.consumed))
        raise frames.line_too_long()

    async def _answer(self, request: frames.Request, line_bytes: int) -> None:
        if not self._writer.is_closing():
            await self._respond(request, line_bytes, self._writer.write)
            await self._drain()

    async def _drain(self) -> None:
        try:
            async with asyncio.timeout(IO_TIMEOUT_SECONDS):
                await self._writer.drain()
        except OSError:
            self._writer.transport.abort()
