"""Waiting on the engine's link to a worker, in a thread or in an event loop."""

import asyncio
import select
import time
from collections.abc import Iterator
from contextlib import contextmanager

from pgcontext_engine.workers import link as links
from pgcontext_engine.workers.addresses import Address
from pgcontext_engine.workers.failover import TIMED_OUT
from pgcontext_engine.workers.frames import WorkerFailure
from pgcontext_engine.workers.link import Link, Result, Waiting

from .worker import Worker


class Conversation:
    """One connection, within one deadline. A failure is noted, for finalize to judge."""

    def __init__(self, worker: Worker, seconds: float) -> None:
        self.link = Link(Address.parse(worker.address), worker.tls)
        self.failure: WorkerFailure = TIMED_OUT
        self._deadline = time.monotonic() + seconds

    def close(self) -> None:
        self.link.close()

    def wait(self, steps: Waiting[Result]) -> Result | None:
        """What the steps return, or None if they failed."""
        with self._noting_failure():
            while (seconds := self._deadline - time.monotonic()) > 0:
                try:
                    event = next(steps)
                except StopIteration as end:
                    return end.value  # type: ignore[no-any-return]
                links.wait([(self.link, event)], seconds)
        return None

    async def wait_async(self, steps: Waiting[Result]) -> Result | None:
        with self._noting_failure():
            while (seconds := self._deadline - time.monotonic()) > 0:
                try:
                    event = next(steps)
                except StopIteration as end:
                    return end.value  # type: ignore[no-any-return]
                await _until(self.link.fileno(), event, seconds)
        return None

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.failure = self.link.failure(error)


async def _until(descriptor: int, event: int, seconds: float) -> None:
    if not event:
        await asyncio.sleep(links.SHORTLY_SECONDS)
        return
    loop, woken = asyncio.get_running_loop(), asyncio.Event()
    is_read = event == select.POLLIN
    (loop.add_reader if is_read else loop.add_writer)(descriptor, woken.set)
    timer = loop.call_later(seconds, woken.set)
    try:
        await woken.wait()
    finally:
        timer.cancel()
        (loop.remove_reader if is_read else loop.remove_writer)(descriptor)
