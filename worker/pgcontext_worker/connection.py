"""One client of `serve`: reading its lines within bounds, and writing its answers."""

import asyncio
from contextlib import suppress
from typing import TYPE_CHECKING

from . import frames
from .backlog import Backlog
from .errors import InvalidRequest
from .logs import log
from .supervisor import admit

if TYPE_CHECKING:
    from .service import Service

# One connection cannot fill a model's queue by itself.
REQUESTS_AT_ONCE = 8
READ_AHEAD_BYTES = 512 * 1024
#: A longer line is read only in one of a few turns, which all connections share.
SHORT_LINE_BYTES = 128 * 1024
LONG_LINES_AT_ONCE = 8
SLOW_PEER_SECONDS = 10


class Connection:
    def __init__(
        self, service: "Service", reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self._service, self._reader, self._writer = service, reader, writer
        self._backlog = Backlog(self._answer, REQUESTS_AT_ONCE, READ_AHEAD_BYTES)
        self._reading = asyncio.create_task(self._read())

    @property
    def is_idle(self) -> bool:
        return not self._backlog and not self._reading.cancelling()

    def stop_reading(self) -> None:
        """Answer what was read, then close."""
        self._reading.cancel()

    async def run(self) -> None:
        await asyncio.wait([self._reading])
        if self._reading.cancelled():
            endings = map(asyncio.create_task, (self._backlog.finish(), self._until_gone()))
            _, pending = await asyncio.wait(list(endings), return_when=asyncio.FIRST_COMPLETED)
            for task in pending:
                task.cancel()
        await self._backlog.cancel()
        self._writer.close()
        if self._writer.transport.get_write_buffer_size():
            with suppress(OSError):  # TimeoutError is one.
                await asyncio.wait_for(self._writer.wait_closed(), SLOW_PEER_SECONDS)
            self._writer.transport.abort()

    async def _until_gone(self) -> None:
        with suppress(OSError):
            while await self._reader.read(SHORT_LINE_BYTES):
                await asyncio.sleep(0)

    async def _read(self) -> None:
        try:
            while self._take(await self._next_line()):
                await self._backlog.wait_for_room()
                await self._until_it_reads()
                await asyncio.sleep(0)  # A full buffer never waits, and would starve the others.
        except InvalidRequest as error:
            log("invalid_request", rule=str(error))
        except asyncio.IncompleteReadError:
            pass  # The client is done.
        except OSError:  # It is gone, or too slow.
            self._writer.transport.abort()

    def _take(self, line: bytes) -> bool:
        """Says whether to read on."""
        if line == frames.SHUTDOWN:
            return False
        if line:
            self._backlog.add(admit(line, self._service.supervisors), len(line))
        return True

    async def _next_line(self) -> bytes:
        with suppress(asyncio.LimitOverrunError):
            return frames.trim(await self._reader.readuntil())
        parts: list[bytes] = []
        async with self._service.long_lines, asyncio.timeout(SLOW_PEER_SECONDS):
            while sum(map(len, parts)) <= frames.READ_LIMIT:
                try:
                    return frames.trim(b"".join([*parts, await self._reader.readuntil()]))
                except asyncio.LimitOverrunError as overrun:
                    parts.append(await self._reader.readexactly(overrun.consumed))
        raise frames.line_too_long()

    async def _answer(self, request: frames.Request, line_bytes: int) -> None:
        if not self._writer.is_closing():
            await self._service.answer(request, line_bytes, self._writer.write)
            await self._until_it_reads()

    async def _until_it_reads(self) -> None:
        try:
            async with asyncio.timeout(SLOW_PEER_SECONDS):
                await self._writer.drain()
        except OSError:
            self._writer.transport.abort()
