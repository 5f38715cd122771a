"""`score`: envelopes on standard input, answers on standard output, in order."""

import asyncio
import os
import sys
import threading
from collections.abc import AsyncIterator
from contextlib import suppress

from . import frames
from .backlog import Backlog
from .errors import InvalidRequest
from .supervisor import Supervisor, admit, answer_line

READ_AHEAD_BYTES = 32 * 1024 * 1024


async def run(supervisor: Supervisor) -> None:
    async def answer(request: frames.Request, _: int) -> None:
        line = answer_line(request, await supervisor.score(request))
        try:
            sys.stdout.buffer.write(line)
            sys.stdout.buffer.flush()
        except OSError:
            os._exit(os.EX_IOERR)  # Nobody is left to answer.

    # A parent may leave them otherwise, and a pause would look like the end.
    for descriptor in (0, 1):
        os.set_blocking(descriptor, True)
    backlog = Backlog(answer, at_once=1, read_ahead_bytes=READ_AHEAD_BYTES)
    number = 0
    try:
        async for raw in _input_lines():
            number += 1
            line = frames.trim(raw)
            if line == frames.SHUTDOWN:
                return
            if line:
                backlog.add(admit(line, {supervisor.identity: supervisor}), len(line))
                await backlog.wait_for_room()
        await backlog.finish()
    except InvalidRequest as error:
        await backlog.finish()
        raise InvalidRequest(f"line {number}: {error}") from None
    finally:
        await backlog.cancel()
        await supervisor.adapter.close()


async def _input_lines() -> AsyncIterator[bytes]:
    """Standard input may be a file, which asyncio cannot watch, so a thread reads it."""
    loop = asyncio.get_running_loop()
    lines: asyncio.Queue[bytes | OSError] = asyncio.Queue()
    room = threading.Semaphore()  # For one line at a time.

    def read() -> None:
        # Python takes the lock of sys.stdin at exit, when this thread may still be reading.
        stream = os.fdopen(0, "rb", closefd=False)
        with suppress(RuntimeError):  # The loop has ended.
            while True:
                try:
                    line: bytes | OSError = stream.readline(frames.READ_LIMIT)
                except OSError as error:
                    line = error
                room.acquire()
                loop.call_soon_threadsafe(lines.put_nowait, line)
                if not line or isinstance(line, OSError):
                    return

    threading.Thread(target=read, daemon=True).start()
    while line := await lines.get():
        room.release()
        if isinstance(line, OSError):
            raise line
        yield line
