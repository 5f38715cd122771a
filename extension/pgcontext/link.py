"""One connection to a worker, which never blocks the backend.

Methods that may wait are generators. They yield the poll event that they need, or 0 to be
called again shortly, and `race` drives them.
"""

from __future__ import annotations

import _socket as socket  # The module around it costs each connection 2 ms.
import errno
import os
import select

from . import limits
from .errors import invalid
from .hints import Any, Callable, Record, Waiting

MAX_LINE_BYTES = limits.RESPONSE_JSON[0]
MAX_SOCKET_PATH_BYTES = 103
TLS_FILES = ("tls_ca_file", "tls_cert_file", "tls_key_file")


class LinkFailure(Exception):
    """The connection failed. The message holds nothing that was sent or received."""


def split_address(address: str) -> tuple[str, int | None]:
    """A path and None, or a host and a port."""
    scheme, _, place = address.partition(":")
    if scheme == "unix" and place.startswith("/") and len(place.encode()) <= MAX_SOCKET_PATH_BYTES:
        return place, None
    host, _, port = place.rpartition(":")
    host = host.removeprefix("[").removesuffix("]")
    if scheme == "tcp" and host and port.isdecimal() and len(port) < 6 and 0 < int(port) < 65536:
        return host, int(port)
    raise invalid(
        "address is neither unix:/PATH nor tcp:HOST:PORT",
        f"A socket's path is absolute, and at most {MAX_SOCKET_PATH_BYTES} bytes.",
    )


def is_loopback(host: str) -> bool:
    is_ipv4 = host.count(".") == 3 and host.replace(".", "").isdigit()
    return host in ("localhost", "::1") or (is_ipv4 and host.startswith("127."))


class Link:
    def __init__(self, address: str, tls: Record) -> None:
        self._place, self._port = split_address(address)
        self._tls = tls if tls["tls_ca_file"] and self._port else None
        self._socket: Any = None
        self._received = b""
        self._wants: dict[type, int] = {}

    def fileno(self) -> int:
        return int(self._socket.fileno())

    def close(self) -> None:
        if self._socket:
            self._socket.close()

    def open(self) -> Waiting[None]:
        targets = [(socket.AF_UNIX, self._place)]
        if self._port:
            targets = yield from _resolve(self._place, self._port)
            if not self._tls and not all(is_loopback(place[0]) for _, place in targets):
                raise LinkFailure("beyond loopback, TLS is required")
        for family, place in targets:
            self.close()
            self._socket = socket.socket(family)
            self._socket.setblocking(False)
            status = self._socket.connect_ex(place)
            if status == errno.EINPROGRESS:
                yield select.POLLOUT
                status = self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
            if not status:
                break
        else:
            raise OSError(status, os.strerror(status))
        if self._port:
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self._tls:
            yield from self._start_tls(self._tls)

    def send(self, data: bytes) -> Waiting[None]:
        unsent = memoryview(data)
        while unsent:
            unsent = unsent[(yield from self._try(select.POLLOUT, self._socket.send, unsent)) :]

    def receive_line(self) -> Waiting[bytes]:
        """One line. It is cut short, and so malformed, once it passes the limit."""
        while b"\n" not in self._received and len(self._received) <= MAX_LINE_BYTES:
            chunk = yield from self._try(select.POLLIN, self._socket.recv, 65536)
            if not chunk:
                raise LinkFailure("the worker closed the connection")
            self._received += chunk
        line, ending, self._received = self._received.partition(b"\n")
        return line if ending and len(line) <= MAX_LINE_BYTES else b""

    def _start_tls(self, files: Record) -> Waiting[None]:
        import ssl
        from socket import socket as full_socket

        context = ssl.create_default_context(cafile=files["tls_ca_file"])
        # With no password given, OpenSSL would ask the server's terminal for one.
        context.load_cert_chain(files["tls_cert_file"], files["tls_key_file"], password="")
        self._socket = context.wrap_socket(
            full_socket(fileno=self._socket.detach()),
            server_hostname=self._place,
            do_handshake_on_connect=False,
        )
        self._socket.setblocking(False)
        self._wants = {ssl.SSLWantReadError: select.POLLIN, ssl.SSLWantWriteError: select.POLLOUT}
        yield from self._try(select.POLLIN, self._socket.do_handshake)

    def _try(self, event: int, operation: Callable[..., Any], *arguments: object) -> Waiting[Any]:
        while True:
            try:
                return operation(*arguments)
            except (BlockingIOError, *self._wants) as error:  # type: ignore[misc]
                event = self._wants.get(type(error), event)
            yield event


def _resolve(host: str, port: int) -> Waiting[list[Any]]:
    found: list[Any] = []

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

        # A name server can stall past any cancellation, so a thread waits for it. The
        # thread inherits a mask that leaves PostgreSQL's signals to the backend.
        thread = threading.Thread(target=look_up, args=[0], daemon=True)
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            thread.start()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        while thread.is_alive():
            yield 0
    if not found:
        raise LinkFailure("the host name does not resolve")
    return found
