"""A non-blocking connection to one worker.

Methods that may wait are generators. They yield the selector's event that they need, or 0 to be resumed
after a short delay. This lets the same code run in a backend that must stay cancellable, in a
thread, and in an event loop.
"""

import errno
import os
import selectors
import socket
import time
from collections.abc import Callable, Generator, Sequence
from selectors import EVENT_READ, EVENT_WRITE
from typing import TYPE_CHECKING, Any, TypeVar

from .. import limits
from ..definitions import Tls, TlsFiles
from . import frames
from .addresses import Address, is_loopback
from .frames import Greeting

if TYPE_CHECKING:
    import ssl

T = TypeVar("T")
NonBlocking = Generator[int, None, T]
RETRY_SECONDS = 0.001


class ConnectionFailure(OSError):
    """A connection failed. The message never includes data that was sent or received."""


class WorkerConnection:
    """Any method may raise OSError. Closing the connection cancels the worker's work."""

    def __init__(self, address: Address, tls: Tls) -> None:
        self._address = address
        self._tls = None if address.port is None else tls
        self._socket: socket.socket | None = None
        self._received = b""
        self._tls_events: dict[type[OSError], int] = {}
        self.greeting: Greeting | None = None

    def fileno(self) -> int:
        return self._socket.fileno() if self._socket else -1

    def close(self) -> None:
        if self._socket:
            self._socket.close()

    def handshake(self) -> NonBlocking[Greeting]:
        """Connect, start TLS if it is configured, and read the worker's greeting."""
        yield from self._connect()
        if self._tls:
            yield from self._start_tls(self._tls)
        self.greeting = frames.read_greeting((yield from self._receive_line(limits.ANSWER_BYTES)))
        if self.greeting is None:
            raise ConnectionFailure("what answered is not a worker of this version")
        return self.greeting

    def round_trip(
        self, line: bytes, max_answer_bytes: int = limits.ANSWER_BYTES
    ) -> NonBlocking[bytes]:
        assert self._socket is not None
        unsent = memoryview(line + b"\n")
        while unsent:
            sent = yield from self._when_ready(EVENT_WRITE, self._socket.send, unsent)
            unsent = unsent[sent:]
        return (yield from self._receive_line(max_answer_bytes))

    def failure(self, error: OSError) -> frames.WorkerFailure:
        """Classify a socket error: a crash after the greeting, and unavailable before it."""
        reason = "unavailable" if self.greeting is None else "crash"
        return frames.WorkerFailure(reason, error.strerror or str(error))

    def _connect(self) -> NonBlocking[None]:
        place, port = self._address
        targets: list[tuple[int, Any]]
        if port is None:
            if not hasattr(socket, "AF_UNIX"):
                raise ConnectionFailure("this system has no Unix sockets, so use tcp:HOST:PORT")
            targets = [(socket.AF_UNIX, place)]
        else:
            targets = yield from _resolve(place, port)
            if not self._tls and not all(is_loopback(target[0]) for _, target in targets):
                raise ConnectionFailure("beyond loopback, TLS is required")
        for family, target in targets:
            self.close()
            self._socket = socket.socket(family)
            self._socket.setblocking(False)
            status = self._socket.connect_ex(target)
            if status in (errno.EINPROGRESS, getattr(errno, "WSAEWOULDBLOCK", None)):
                yield EVENT_WRITE
                status = self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
            if not status:
                if port is not None:
                    self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                return
        raise OSError(status, os.strerror(status))

    def _start_tls(self, tls: "TlsFiles | ssl.SSLContext") -> NonBlocking[None]:
        import ssl  # Imported lazily, since most connections do not use TLS.

        if isinstance(tls, TlsFiles):
            files, tls = tls, ssl.create_default_context(cafile=tls.authority)
            # With no password given, OpenSSL would ask the server's terminal for one.
            tls.load_cert_chain(files.certificate, files.key, password="")
        assert self._socket is not None
        self._socket = secured = tls.wrap_socket(
            self._socket, server_hostname=self._address.host_or_path, do_handshake_on_connect=False
        )
        self._tls_events = {
            ssl.SSLWantReadError: EVENT_READ,
            ssl.SSLWantWriteError: EVENT_WRITE,
        }
        yield from self._when_ready(EVENT_READ, secured.do_handshake)

    def _receive_line(self, max_bytes: int) -> NonBlocking[bytes]:
        """Read one line. A line over the limit is returned empty, so that it fails to parse."""
        assert self._socket is not None
        while b"\n" not in self._received and len(self._received) <= max_bytes:
            chunk = yield from self._when_ready(EVENT_READ, self._socket.recv, 65536)
            if not chunk:
                raise ConnectionFailure("the worker closed the connection")
            self._received += chunk
        line, ending, self._received = self._received.partition(b"\n")
        return line if ending and len(line) <= max_bytes else b""

    def _when_ready(
        self, event: int, operation: Callable[..., T], *arguments: object
    ) -> NonBlocking[T]:
        while True:
            try:
                return operation(*arguments)
            except OSError as error:
                if not isinstance(error, (BlockingIOError, *self._tls_events)):
                    raise
                event = self._tls_events.get(type(error), event)
            yield event


def wait(waiting: Sequence[tuple[WorkerConnection, int]], seconds: float) -> list[WorkerConnection]:
    """Poll until some connections are ready or the time is up, and return the ready ones."""
    if not all(event for _, event in waiting):
        seconds = min(seconds, RETRY_SECONDS)
    # Unlike epoll, these need no descriptor of their own. Windows has only the second.
    with getattr(selectors, "PollSelector", selectors.SelectSelector)() as selector:
        for connection, event in waiting:
            if event:
                selector.register(connection, event)
        if selector.get_map():
            ready = [key.fileobj for key, _ in selector.select(max(seconds, 0))]
        else:
            ready = []
            time.sleep(max(seconds, 0))
    return [each for each, event in waiting if not event or each in ready]


def _resolve(host: str, port: int) -> NonBlocking[list[tuple[int, Any]]]:
    found: list[tuple[int, Any]] = []

    def look_up(flags: int) -> None:
        try:
            entries = socket.getaddrinfo(host.encode(), port, type=socket.SOCK_STREAM, flags=flags)
        except OSError:
            return
        found.extend((entry[0], entry[4]) for entry in entries)

    look_up(0 if host == "localhost" else socket.AI_NUMERICHOST)
    if not found:
        import signal
        import threading
        from contextlib import ExitStack

        # A DNS lookup cannot be cancelled, so it runs in a thread. The thread inherits a mask that
        # blocks all signals, which leaves PostgreSQL's to the backend.
        thread = threading.Thread(target=look_up, args=[0], daemon=True)
        with ExitStack() as restore:
            if hasattr(signal, "pthread_sigmask"):
                mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
                restore.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
            thread.start()
        while thread.is_alive():
            yield 0
    if not found:
        raise ConnectionFailure("the host name does not resolve")
    return found
