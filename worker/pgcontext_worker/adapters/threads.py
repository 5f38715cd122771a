"""Running a local model's blocking work on threads, cancellably."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress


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
