"""`serve`: the wire, for many connections and several models."""

import asyncio
import signal
import socket
import ssl
import time
from collections.abc import Callable
from contextlib import suppress

from pgcontext_engine.host import trace_id
from pgcontext_engine.workers.addresses import Address

from . import frames
from .backlog import Backlog
from .errors import InvalidRequest
from .listeners import BACKLOG
from .logs import log, note
from .scheduler import Scheduler
from .supervisor import Supervisor, admit, answer_line

# One connection cannot fill a model's queue by itself.
REQUESTS_PER_CONNECTION = 8
# Below the usual limit of 1,024 open files.
MAX_CONNECTIONS = 900
SLOW_PEER_SECONDS = 10
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
# At SIGTERM, a client that was just greeted may have its envelope on the way.
DRAIN_GRACE_SECONDS = 0.25


# Is told each request's model, outcome and seconds.
Observer = Callable[[tuple[str, int], str, float], None]


class Service:
    def __init__(self, supervisors: list[Supervisor], queue_size: int) -> None:
        self.supervisors = {each.identity: each for each in supervisors}
        self.schedulers = {each.identity: Scheduler(each, queue_size) for each in supervisors}
        # Documents to embed have a queue of their own, so that no question waits behind a table.
        self._bulk = {each.identity: Scheduler(each, queue_size) for each in supervisors}
        self.observers: list[Observer] = []
        self._connections: dict[Connection, asyncio.Task[None]] = {}
        self._served: dict[str, list[dict[str, object]]] = {"models": []}
        for each in supervisors:
            self._served.setdefault("embedders" if each.manifest.embeds else "models", []).append(
                {"external": each.adapter.external}
                | {key: each.manifest[key] for key in frames.GREETING_FIELDS}
            )

    async def run(self, listeners: list[socket.socket], tls: ssl.SSLContext | None) -> None:
        stopping = asyncio.Event()
        for number in STOP_SIGNALS:
            asyncio.get_running_loop().add_signal_handler(number, stopping.set)
        servers = [await self._listen(listener, tls) for listener in listeners]
        await stopping.wait()
        note("draining", connections=len(self._connections))
        for number in STOP_SIGNALS:  # A second one means now.
            signal.signal(number, signal.SIG_DFL)
        for server in servers:
            server.close()
        if self._connections:
            await asyncio.wait(self._connections.values(), timeout=DRAIN_GRACE_SECONDS)
        for connection in self._connections:
            connection.stop_reading()
        await asyncio.gather(*self._connections.values())
        for supervisor in self.supervisors.values():
            await supervisor.adapter.close()
        note("stopped")

    def greeting(self) -> bytes:
        return frames.greeting(self._served)

    async def answer(self, request: frames.Request, write: Callable[[bytes], None]) -> None:
        model = request.model, request.model_revision
        started, word = time.monotonic(), "cancelled"
        try:
            is_bulk = isinstance(request, frames.EmbedRequest) and request.purpose == "document"
            outcome = await (self._bulk if is_bulk else self.schedulers)[model].score(request)
            word = outcome if isinstance(outcome, str) else "scored"
            write(answer_line(request, outcome))
        finally:
            seconds = time.monotonic() - started
            for observe in self.observers:
                observe(model, word, seconds)
            (note if word == "scored" else log)(
                "request",
                trace_id=trace_id(request.request_id),
                model=model[0],
                outcome=word,
                candidates=len(request.texts),
                millis=round(seconds * 1000, 1),
            )

    async def _listen(self, listener: socket.socket, tls: ssl.SSLContext | None) -> asyncio.Server:
        name = listener.getsockname()
        address = Address(name) if listener.family == socket.AF_UNIX else Address(*name[:2])
        tls = None if address.port is None else tls
        server = await asyncio.start_server(
            self._accept,
            sock=listener,
            limit=frames.READ_LIMIT,
            backlog=BACKLOG,
            ssl=tls,
            ssl_handshake_timeout=SLOW_PEER_SECONDS if tls else None,
        )
        note("listening", address=str(address), tls=bool(tls), **self._served)
        return server

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(self._connections) >= MAX_CONNECTIONS:
            # The oldest idle connection makes room, so that hoarding them locks nobody out.
            idle = next((each for each in self._connections if each.is_idle), None)
            if idle is None:
                writer.transport.abort()
                return
            idle.stop_reading()
        connection = Connection(self, reader, writer)
        task = self._connections[connection] = asyncio.create_task(connection.run())
        task.add_done_callback(lambda _: self._connections.pop(connection))


class Connection:
    def __init__(
        self, service: Service, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self._service = service
        self._writer = writer
        self._backlog = Backlog(self._answer, REQUESTS_PER_CONNECTION)
        writer.write(service.greeting())
        self._reading = asyncio.create_task(self._read(reader))

    @property
    def is_idle(self) -> bool:
        return not self._backlog and not self._reading.cancelling()

    def stop_reading(self) -> None:
        """Answer what was read, then close."""
        self._reading.cancel()

    async def run(self) -> None:
        await asyncio.wait([self._reading])
        await (self._backlog.finish() if self._reading.cancelled() else self._backlog.cancel())
        self._writer.close()
        if self._writer.transport.get_write_buffer_size():
            with suppress(OSError):  # TimeoutError is one.
                await asyncio.wait_for(self._writer.wait_closed(), SLOW_PEER_SECONDS)
            self._writer.transport.abort()

    async def _read(self, reader: asyncio.StreamReader) -> None:
        try:
            while line := await _next_line(reader):
                await self._backlog.add(admit(line, self._service.supervisors), len(line))
                await asyncio.sleep(0)  # A full buffer never waits, and would starve the others.
        except InvalidRequest as error:
            log("invalid_request", rule=str(error))
        except OSError:
            pass  # The client is gone.

    async def _answer(self, request: frames.Request) -> None:
        if self._writer.is_closing():
            return
        await self._service.answer(request, self._writer.write)
        try:
            async with asyncio.timeout(SLOW_PEER_SECONDS):
                await self._writer.drain()
        except OSError:
            self._writer.transport.abort()


async def _next_line(reader: asyncio.StreamReader) -> bytes | None:
    """The next line with something on it. None when the client is done."""
    while True:
        try:
            raw = await reader.readuntil()
        except asyncio.IncompleteReadError:
            return None
        except asyncio.LimitOverrunError:
            raise frames.line_too_long() from None
        if line := frames.trim(raw):
            return None if line == frames.SHUTDOWN else line
        await asyncio.sleep(0)
