"""Finalizing the lines that a worker wrote."""

from collections.abc import Iterator
from typing import BinaryIO

import msgspec

from pgcontext_engine.limits import ANSWER_BYTES
from pgcontext_engine.session import Statement

from .arguments import as_json
from .database.statements import bound
from .errors import InvalidArgument


def read_lines(stream: BinaryIO) -> Iterator[tuple[int, bytes]]:
    """Numbered lines that are not blank. One that is too long is the last."""
    for number, line in enumerate(iter(lambda: stream.readline(ANSWER_BYTES + 1), b""), 1):
        if len(line) > ANSWER_BYTES:
            yield number, line
            return
        if line.decode("utf-8-sig", errors="replace").strip():
            yield number, line


def finalize_line(line: bytes) -> Statement:
    if len(line) > ANSWER_BYTES:
        raise InvalidArgument(
            f"the worker's line is longer than {ANSWER_BYTES} bytes", by_reranker=True
        )
    try:
        document = msgspec.json.decode(line.decode("utf-8-sig"), type=dict)
    except (ValueError, RecursionError):
        raise InvalidArgument(
            "the worker's line is not one JSON object in UTF-8", by_reranker=True
        ) from None
    sql = "SELECT pgcontext.finalize_worker_line($1)::pg_catalog.text"
    return bound(sql, as_json(document, "the worker's line"))
