"""A link to a cluster that delays what crosses it, and counts round trips."""

import queue
import socket
import socketserver
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .cluster import private_folder

SOCKET = ".s.PGSQL.5432"


class SlowLink:
    def __init__(self, folder: Path, server: Path, seconds: float) -> None:
        #: The `host` to connect to.
        self.folder = folder
        #: How often a client has sent something after it was given an answer.
        self.round_trips = 0
        self._server, self._one_way = server, seconds / 2
        self._has_answered = True

    def carry(self, client: socket.socket) -> None:
        with socket.socket(socket.AF_UNIX) as server:
            server.connect(str(self._server / SOCKET))
            back = threading.Thread(target=self._relay, args=[server, client, self._note_answer])
            back.start()
            self._relay(client, server, self._note_question)
            back.join()

    def _note_question(self, is_delivered: bool) -> None:
        if not is_delivered:
            self.round_trips += self._has_answered
            self._has_answered = False

    def _note_answer(self, is_delivered: bool) -> None:
        self._has_answered |= is_delivered

    def _relay(
        self, source: socket.socket, target: socket.socket, note: Callable[[bool], None]
    ) -> None:
        under_way: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()

        def deliver() -> None:
            with suppress(OSError):
                for due, chunk in iter(under_way.get, (0, b"")):
                    time.sleep(max(due - time.monotonic(), 0))
                    note(True)
                    target.sendall(chunk)
                target.shutdown(socket.SHUT_WR)

        delivery = threading.Thread(target=deliver)
        delivery.start()
        with suppress(OSError):
            while chunk := source.recv(1 << 20):
                note(False)
                under_way.put((time.monotonic() + self._one_way, chunk))
        under_way.put((0, b""))
        delivery.join()


@contextmanager
def slow_link(server: Path, seconds: float) -> Iterator[SlowLink]:
    """`server` is a cluster's folder, and each round trip to it takes `seconds` longer."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            link.carry(self.request)

    with (
        private_folder() as folder,
        socketserver.ThreadingUnixStreamServer(str(folder / SOCKET), Handler) as listener,
    ):
        link, listener.daemon_threads = SlowLink(folder, server, seconds), True
        threading.Thread(target=listener.serve_forever, args=[0.01]).start()
        try:
            yield link
        finally:
            listener.shutdown()
