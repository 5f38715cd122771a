"""The `finalize` command."""

import sys
from collections.abc import Iterator
from typing import BinaryIO

import click
import msgspec
import psycopg

from pgcontext_engine.limits import ANSWER_BYTES

from ..arguments import as_json
from ..backends.extension import execute
from ..database.session import ClientSession
from ..errors import InvalidArgument, RerankError, describe
from .shared import connect, dsn_option

FINALIZE = "SELECT pgcontext.finalize_worker_line($1)::pg_catalog.text"


@click.command()
@dsn_option
def finalize(dsn: str) -> None:
    """Finalize each worker line on standard input, and print its result.

    Connect as the role that prepared the requests. A line that fails does not stop the others,
    but makes the exit status 1.
    """
    failed = False
    with connect(dsn) as connection:
        for number, line in _numbered_lines(sys.stdin.buffer):
            try:
                click.echo(execute(ClientSession.on(connection), FINALIZE, _as_json(line)).encode())
            except (RerankError, psycopg.DatabaseError) as error:
                failed = True
                click.echo(f"Line {number}: {describe(error)}", err=True)
                if connection.broken:
                    break
    sys.exit(int(failed))


def _numbered_lines(stream: BinaryIO) -> Iterator[tuple[int, bytes]]:
    """Yield the lines that are not blank, and stop after one that is too long."""
    for number, line in enumerate(iter(lambda: stream.readline(ANSWER_BYTES + 1), b""), 1):
        if len(line) > ANSWER_BYTES:
            yield number, line
            return
        if line.decode("utf-8-sig", errors="replace").strip():
            yield number, line


def _as_json(line: bytes) -> str | None:
    if len(line) > ANSWER_BYTES:
        raise InvalidArgument(f"the worker's line is longer than {ANSWER_BYTES} bytes")
    try:
        document = msgspec.json.decode(line.decode("utf-8-sig"), type=dict)
    except (ValueError, RecursionError):
        raise InvalidArgument("the worker's line is not one JSON object in UTF-8") from None
    return as_json(document, "the worker's line")
