"""The `score` command, which answers requests from standard input in order."""

import asyncio
import os
import sys
import threading
from collections.abc import AsyncIterator
from contextlib import suppress

from . import frames
from .errors import InvalidRequest
from .pending import PendingRequests
from .supervisor import Supervisor, encode_outcome, parse_and_check

READ_AHEAD_BYTES = 32 * 1024 * 1024


async def run(supervisor: Supervisor) -> None:
    async def answer(request: frames.Request, _: int) -> None:
        line = encode_outcome(request, await supervisor.score(request))
        try:
            sys.stdout.buffer.write(line)
            sys.stdout.buffer.flush()
        except OSError:
            os._exit(os.EX_IOERR)  # The reader has gone away.

    # The parent may have left them non-blocking, and then a pause would look like EOF.
    for descriptor in (0, 1):
        os.set_blocking(descriptor, True)
    pending = PendingRequests(answer, concurrency=1, read_ahead_bytes=READ_AHEAD_BYTES)
    line_number = 0
    try:
        async for raw in _input_lines():
            line_number += 1
            line = frames.trim(raw)
            if line == frames.SHUTDOWN:
                return
            if line:
                pending.add(parse_and_check(line, {supervisor.identity: supervisor}), len(line))
                await pending.wait_for_capacity()
        await pending.finish()
    except InvalidRequest as error:
        await pending.finish()
        raise InvalidRequest(f"line {line_number}: {error}") from None
    finally:
        await pending.cancel()
        await supervisor.adapter.close()


async def _input_lines() -> AsyncIterator[bytes]:
    """Yield the lines of standard input. A thread reads them, since asyncio cannot poll a file."""
    loop = asyncio.get_running_loop()
    lines: asyncio.Queue[bytes | OSError] = asyncio.Queue()
    slot = threading.Semaphore()  # The thread hands over one line at a time.

    def read() -> None:
        # Python locks sys.stdin at exit, when this thread may still be reading.
        stream = os.fdopen(0, "rb", closefd=False)
        with suppress(RuntimeError):  # The loop has ended.
            while True:
                try:
                    line: bytes | OSError = stream.readline(frames.MAX_READ_BYTES)
                except OSError as error:
                    line = error
                slot.acquire()
                loop.call_soon_threadsafe(lines.put_nowait, line)
                if not line or isinstance(line, OSError):
                    return

    threading.Thread(target=read, daemon=True).start()
    while line := await lines.get():
        slot.release()
        if isinstance(line, OSError):
            raise line
        yield line
