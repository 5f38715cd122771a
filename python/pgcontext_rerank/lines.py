"""Finalizing the lines that a worker wrote."""

import json
from collections.abc import Iterator
from typing import Any, BinaryIO

import msgspec
import psycopg

MAX_LINE_BYTES = 256 * 1024
FINALIZE_LINE = "SELECT pgcontext.finalize_worker_line(%s::pg_catalog.jsonb)::pg_catalog.text"


class BadLine(ValueError):
    """Not something that a worker writes. The message does not quote it."""


def read_lines(stream: BinaryIO) -> Iterator[tuple[int, bytes]]:
    """Numbered lines that are not blank. One that is too long is the last."""
    for number, line in enumerate(iter(lambda: stream.readline(MAX_LINE_BYTES + 1), b""), 1):
        if len(line) > MAX_LINE_BYTES:
            yield number, line
            return
        if line.strip():
            yield number, line


def as_jsonb_text(line: bytes) -> str:
    """The line, if PostgreSQL can read it. Its own complaint would log the content."""
    if len(line) > MAX_LINE_BYTES:
        raise BadLine(f"it is longer than {MAX_LINE_BYTES} bytes")
    try:
        document = msgspec.json.decode(line.decode("utf-8-sig"), type=dict)
        text = json.dumps(document)
    except (ValueError, RecursionError):
        raise BadLine("it is not one JSON object in UTF-8") from None
    if "\\u0000" in text.replace("\\\\", ""):
        raise BadLine("it holds a NUL character")
    return text


def finalize_line(connection: psycopg.Connection[Any], line: bytes) -> str:
    return str(connection.execute(FINALIZE_LINE, [as_jsonb_text(line)]).fetchall()[0][0])
