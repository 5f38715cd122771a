"""One connection to a worker, blocking or not. A failure is noted, for finalize to judge."""

import asyncio
import socket
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass

import msgspec

from .errors import WorkerError
from .lines import MAX_LINE_BYTES
from .worker import Worker


@dataclass(frozen=True)
class ServedModel:
    model: str
    model_revision: int
    external: bool
    max_candidates: int
    max_request_bytes: int


@dataclass(frozen=True)
class Greeting:
    models: list[ServedModel]


class Link:
    def __init__(self, worker: Worker, seconds: float) -> None:
        self.worker = worker
        self.model: ServedModel | None = None
        self.answer = b""
        self.failure: str | None = None
        self._deadline = time.monotonic() + seconds

    def _seconds_left(self) -> float:
        return max(self._deadline - time.monotonic(), 1e-6)

    def _read_greeting(self, line: bytes) -> None:
        try:
            models = msgspec.json.decode(line, type=Greeting).models
        except (ValueError, RecursionError):
            raise ConnectionError from None
        matches = [
            each
            for each in models
            if self.worker.model in (None, each.model)
            and self.worker.model_revision in (None, each.model_revision)
        ]
        if len(matches) != 1:
            raise WorkerError(f"{len(matches)} of the worker's models match; name exactly one")
        self.model = matches[0]

    @contextmanager
    def _noting(self, failure: str) -> Iterator[None]:
        try:
            yield
        except TimeoutError:
            self.failure = "timeout"
        except (OSError, EOFError):
            self.failure = failure


class BlockingLink(Link):
    _socket: socket.socket | None = None

    @contextmanager
    def greeted(self) -> Iterator[None]:
        try:
            with self._noting("unavailable"):
                self._read_greeting(self._receive(self._connect()))
            yield
        finally:
            if self._socket:
                self._socket.close()

    def ask(self, envelope: bytes) -> None:
        if self._socket and self.model:
            with self._noting("crash"):
                self._socket.settimeout(self._seconds_left())
                self._socket.sendall(envelope + b"\n")
                self.answer = self._receive(self._socket)

    def _connect(self) -> socket.socket:
        place = self.worker.place
        if isinstance(place, str):
            self._socket = socket.socket(socket.AF_UNIX)
            self._socket.settimeout(self._seconds_left())
            self._socket.connect(place)
        else:
            self._socket = socket.create_connection(place, self._seconds_left())
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self.worker.tls:
                self._socket = self.worker.tls.wrap_socket(self._socket, server_hostname=place[0])
        return self._socket

    def _receive(self, connection: socket.socket) -> bytes:
        line = b""
        while b"\n" not in line and len(line) <= MAX_LINE_BYTES:
            connection.settimeout(self._seconds_left())
            if not (chunk := connection.recv(65536)):
                raise EOFError
            line += chunk
        return line


class AsyncLink(Link):
    _writer: asyncio.StreamWriter | None = None

    @asynccontextmanager
    async def greeted(self) -> AsyncIterator[None]:
        try:
            with self._noting("unavailable"):
                async with asyncio.timeout(self._seconds_left()):
                    await self._connect()
                    self._read_greeting(await self._receive())
            yield
        finally:
            if self._writer:
                self._writer.transport.abort()

    async def ask(self, envelope: bytes) -> None:
        if self._writer and self.model:
            with self._noting("crash"):
                async with asyncio.timeout(self._seconds_left()):
                    self._writer.write(envelope + b"\n")
                    self.answer = await self._receive()

    async def _connect(self) -> None:
        place = self.worker.place
        if isinstance(place, str):
            opening = asyncio.open_unix_connection(place, limit=MAX_LINE_BYTES)
        else:
            opening = asyncio.open_connection(*place, ssl=self.worker.tls, limit=MAX_LINE_BYTES)
        self._reader, self._writer = await opening

    async def _receive(self) -> bytes:
        try:
            return await self._reader.readuntil()
        except asyncio.LimitOverrunError:
            return b""  # Malformed, as the caller will find.
