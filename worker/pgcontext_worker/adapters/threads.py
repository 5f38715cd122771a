"""A local model's threads, which the requests that are under way share pair by pair."""

import asyncio
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

LOWEST_PRIORITY = 19

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(eq=False)
class Share:
    """One request's work."""

    compute: Callable[[Any], Any]
    waiting: deque[tuple[int, Any]]
    size: int
    #: Its seconds so far times its size. The least goes next, so a small request gets most
    #: of the time, and a large one is never left with none.
    used: float = 0.0
    running: int = 0
    results: dict[int, Any] = field(default_factory=dict)
    error: Exception | None = None
    ended: Future[None] = field(default_factory=Future)


class Threads:
    def __init__(self, count: int, *, give_way: bool = False) -> None:
        """With `give_way`, they get only the processor time that all else leaves over."""
        self.count = count
        self._pool = ThreadPoolExecutor(count, "model", _give_way if give_way else None)
        self._lock = threading.Lock()
        self._shares: list[Share] = []
        self._working = 0

    async def map(
        self,
        compute: Callable[[Item], Result],
        items: Sequence[Item],
        size: int,
        interrupt: Callable[[], None] = lambda: None,
    ) -> list[Result]:
        """When cancelled, it calls `interrupt` and waits for the items that have begun."""
        share = Share(compute, deque(enumerate(items)), size)
        with self._lock:
            share.used = min((each.used for each in self._shares), default=0.0)
            self._shares.append(share)
            self._end_if_done(share)
            for _ in range(min(self.count - self._working, len(items))):
                self._pool.submit(self._work)
                self._working += 1
        ended = asyncio.wrap_future(share.ended)
        try:
            await asyncio.wait([ended])
        except asyncio.CancelledError:
            with self._lock:
                share.waiting.clear()
                self._end_if_done(share)
            interrupt()
            while not ended.done():
                with suppress(asyncio.CancelledError):
                    await asyncio.wait([ended])
            raise
        if share.error:
            raise share.error
        return [share.results[index] for index in range(len(items))]

    def close(self) -> None:
        self._pool.shutdown()

    def _work(self) -> None:
        while turn := self._next_turn():
            share, index, item = turn
            started = time.monotonic()
            try:
                share.results[index] = share.compute(item)
            except Exception as error:
                share.error = error
            except BaseException:  # A panic in a library that is written in Rust.
                share.error = RuntimeError()
            with self._lock:
                share.used += (time.monotonic() - started) * share.size
                share.running -= 1
                if share.error:
                    share.waiting.clear()
                self._end_if_done(share)

    def _next_turn(self) -> tuple[Share, int, Any] | None:
        with self._lock:
            ready = [each for each in self._shares if each.waiting]
            if not ready:
                self._working -= 1
                return None
            share = min(ready, key=lambda each: (each.used, each.size))
            share.running += 1
            return share, *share.waiting.popleft()

    def _end_if_done(self, share: Share) -> None:
        if not (share.waiting or share.running or share.ended.done()):
            self._shares.remove(share)
            share.ended.set_result(None)


def by_purpose(count: int) -> dict[str, Threads]:
    """For an embedding model. A table's documents must not slow searches, whatever their model."""
    return {"query": Threads(count), "document": Threads(count, give_way=True)}


def _give_way() -> None:
    if sys.platform == "linux":  # Elsewhere a priority belongs to the whole process.
        with suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), LOWEST_PRIORITY)
