"""Stops idle and slow clients from using up the server's file descriptors.

uvicorn limits neither the time to send a request's headers nor the number of open connections.
"""

import asyncio
import resource
import socket
import time
from typing import Any

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

#: The longest that a client may take over its headers, or may leave an answer unread.
SLOW_CLIENT_SECONDS = 10
MAX_CONNECTIONS = 1000
# asyncio accepts this many at a time, and a few batches arrive before any can be closed.
ACCEPT_BATCH = 32
SPARE_FILES = 64 + 5 * ACCEPT_BATCH
LISTEN_BACKLOG = 2048


def limited_protocol(pool_size: int) -> type[H11Protocol]:
    """Return an HTTP protocol that keeps only as many connections as the file limit allows."""
    limit, files = MAX_CONNECTIONS, resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if files != resource.RLIM_INFINITY:
        # A call may also connect to a worker, and cancel a query.
        limit = max(min((files - SPARE_FILES - 2 * pool_size) // 2, limit), 8)

    class LimitedProtocol(H11Protocol):
        _timer: asyncio.TimerHandle | None = None

        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            self._restart_timer()
            if len(self.connections) > limit:
                self._evict_idle()

        def on_response_complete(self) -> None:
            self._restart_timer()
            super().on_response_complete()

        def connection_lost(self, exc: Exception | None) -> None:
            if self._timer:
                self._timer.cancel()
            super().connection_lost(exc)

        @property
        def waits_for_client(self) -> bool:
            return self.cycle is None or self.cycle.response_complete or self.flow.write_paused

        def _restart_timer(self) -> None:
            if self._timer:
                self._timer.cancel()
            self.timer_started = time.monotonic()
            self._timer = self.loop.call_later(SLOW_CLIENT_SECONDS, self._close_if_idle)

        def _close_if_idle(self) -> None:
            if self.waits_for_client:
                self.transport.abort()
            else:
                self._restart_timer()

        def _evict_idle(self) -> None:
            """Close the oldest idle connection, preferring unused ones, and this one only if no other."""
            idle: list[Any] = [each for each in self.connections if each.waits_for_client]  # type: ignore[union-attr]
            victim = min(idle, key=lambda c: (c is self, bool(c.cycle), c.timer_started))
            self.connections.discard(victim)
            victim.transport.abort()

    return LimitedProtocol


class BacklogServer(uvicorn.Server):
    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        for each in sockets or []:  # asyncio has set the backlog to its accept batch size.
            each.listen(LISTEN_BACKLOG)
