"""A thread pool that concurrent requests share fairly, one item at a time."""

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
class PoolJob:
    """One request's items, and its progress through them."""

    compute: Callable[[Any], Any]
    waiting: deque[tuple[int, Any]]
    size: int
    #: This is its time used times its size. The lowest goes next, so a small request gets most
    #: of the time and a large one never starves.
    virtual_time: float = 0.0
    running: int = 0
    results: dict[int, Any] = field(default_factory=dict)
    error: Exception | None = None
    finished: Future[None] = field(default_factory=Future)


class FairThreadPool:
    def __init__(self, count: int, *, low_priority: bool = False) -> None:
        """With `low_priority`, the threads get only the CPU time that nothing else wants."""
        self.count = count
        self._pool = ThreadPoolExecutor(count, "model", _lower_priority if low_priority else None)
        self._lock = threading.Lock()
        self._jobs: list[PoolJob] = []
        self._active = 0

    async def map(
        self,
        compute: Callable[[Item], Result],
        items: Sequence[Item],
        size: int,
        interrupt: Callable[[], None] = lambda: None,
    ) -> list[Result]:
        """Compute every item. If cancelled, call `interrupt` and wait for the running items."""
        job = PoolJob(compute, deque(enumerate(items)), size)
        with self._lock:
            job.virtual_time = min((each.virtual_time for each in self._jobs), default=0.0)
            self._jobs.append(job)
            self._finish_if_done(job)
            for _ in range(min(self.count - self._active, len(items))):
                self._pool.submit(self._work)
                self._active += 1
        finished = asyncio.wrap_future(job.finished)
        try:
            await asyncio.wait([finished])
        except asyncio.CancelledError:
            with self._lock:
                job.waiting.clear()
                self._finish_if_done(job)
            interrupt()
            while not finished.done():
                with suppress(asyncio.CancelledError):
                    await asyncio.wait([finished])
            raise
        if job.error:
            raise job.error
        return [job.results[index] for index in range(len(items))]

    def close(self) -> None:
        self._pool.shutdown()

    def _work(self) -> None:
        while task := self._next_task():
            job, index, item = task
            started = time.monotonic()
            try:
                job.results[index] = job.compute(item)
            except Exception as error:
                job.error = error
            except BaseException:  # Rust libraries raise their panics as BaseException.
                job.error = RuntimeError()
            with self._lock:
                job.virtual_time += (time.monotonic() - started) * job.size
                job.running -= 1
                if job.error:
                    job.waiting.clear()
                self._finish_if_done(job)

    def _next_task(self) -> tuple[PoolJob, int, Any] | None:
        with self._lock:
            ready = [each for each in self._jobs if each.waiting]
            if not ready:
                self._active -= 1
                return None
            job = min(ready, key=lambda each: (each.virtual_time, each.size))
            job.running += 1
            return job, *job.waiting.popleft()

    def _finish_if_done(self, job: PoolJob) -> None:
        if not (job.waiting or job.running or job.finished.done()):
            self._jobs.remove(job)
            job.finished.set_result(None)


def pools_by_purpose(count: int) -> dict[str, FairThreadPool]:
    """Return an embedding model's pools. Documents have low priority, so searches stay fast."""
    return {"query": FairThreadPool(count), "document": FairThreadPool(count, low_priority=True)}


def _lower_priority() -> None:
    if sys.platform == "linux":  # Elsewhere a priority belongs to the whole process.
        with suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), LOWEST_PRIORITY)
