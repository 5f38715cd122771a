"""Running a local model's blocking work on threads, cancellably."""

import asyncio
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

LOWEST_PRIORITY = 19


async def run_on_threads(
    pool: ThreadPoolExecutor, work: Callable[[], None], copies: int, stop: Callable[[], None]
) -> None:
    """Run `copies` of `work`. On an error or a cancellation, `stop` them and wait for that."""
    running = [asyncio.wrap_future(pool.submit(work)) for _ in range(copies)]
    try:
        done, _ = await asyncio.wait(running, return_when=asyncio.FIRST_EXCEPTION)
        for future in done:
            future.result()
    finally:
        stop()
        while not all(future.done() for future in running):
            with suppress(asyncio.CancelledError):  # Something is on its way out already.
                await asyncio.wait(running)
        for future in running:
            future.exception()  # Or asyncio would log it, content and all.


def lanes(threads: int) -> dict[str, ThreadPoolExecutor]:
    """An embedding model's threads, by purpose. A table's documents get only the processor time
    that searches leave over."""
    return {
        "query": ThreadPoolExecutor(threads, thread_name_prefix="embedder"),
        "document": ThreadPoolExecutor(threads, "bulk", initializer=_give_way),
    }


def _give_way() -> None:
    if sys.platform == "linux":  # Elsewhere a priority belongs to the whole process.
        with suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), LOWEST_PRIORITY)
