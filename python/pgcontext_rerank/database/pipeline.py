"""Running a few statements in one round trip, in a transaction or a savepoint of their own.

This speaks to libpq through psycopg's lower layer. So one generator serves both kinds of
connection, and the caller's autocommit mode, factories and prepared statements play no part.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import psycopg
from psycopg import abc, generators
from psycopg.abc import Buffer, PQGen
from psycopg.adapt import AdaptersMap, PyFormat, Transformer
from psycopg.pq import ExecStatus, Format, TransactionStatus
from psycopg.pq.abc import PGconn, PGresult
from psycopg.types.string import TextBinaryLoader

from pgcontext_engine.session import Rows, Statement

from ..errors import InvalidArgument

AnyConnection = psycopg.Connection[Any] | psycopg.AsyncConnection[Any]
#: SQL and its values. With None in place of those, it is only parsed.
Message = tuple[bytes, Sequence[Buffer | None] | None]


class TransactionCommands(NamedTuple):
    begin: Sequence[str]
    on_success: Sequence[str]
    #: This runs in any case, and is sent with the rest, so nothing can leave the frame open.
    end: Sequence[str]


SAVE, RELEASE = "SAVEPOINT pgcontext", "RELEASE pgcontext"
ROLLBACK = ["ROLLBACK TO pgcontext", RELEASE]
#: By whether the caller has a transaction open, and whether what is done is kept.
TRANSACTION_COMMANDS = {
    (False, False): TransactionCommands(
        ["BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY"], [], ["ROLLBACK"]
    ),
    (False, True): TransactionCommands(["BEGIN"], [], ["COMMIT"]),
    (True, False): TransactionCommands(
        [SAVE, "SET LOCAL transaction_read_only = on"], [], ROLLBACK
    ),
    (True, True): TransactionCommands([SAVE], [RELEASE, SAVE], ROLLBACK),
}


class Batch(NamedTuple):
    statements: Sequence[Statement]
    #: Otherwise it is read-only, and is rolled back.
    commit: bool


class BatchResult(NamedTuple):
    """The rows of each statement, up to the first that failed."""

    row_sets: list[Rows]
    error: psycopg.Error | None


class TextLoader(TextBinaryLoader):
    def load(self, data: Buffer) -> str:
        text = super().load(data)  # With the client encoding SQL_ASCII, that is bytes.
        return text if isinstance(text, str) else bytes(text).decode()


class AdaptContext(NamedTuple):
    """Frameworks register loaders of their own on a connection. These are psycopg's."""

    connection: AnyConnection
    adapters: AdaptersMap


ADAPTERS = AdaptersMap(psycopg.adapters)
for _name in ("text", "name", "varchar"):
    ADAPTERS.register_loader(_name, TextLoader)


def exchange(connection: AnyConnection, batch: Batch) -> PQGen[BatchResult]:
    """For the connection's `wait`, under its lock."""
    pgconn = connection.pgconn
    if connection.closed:
        raise psycopg.OperationalError("the connection is closed")
    if pgconn.pipeline_status:
        raise psycopg.ProgrammingError("call this outside the connection's pipeline() block")
    transformer, encoding = (
        Transformer(AdaptContext(connection, ADAPTERS)),
        connection.info.encoding,
    )
    messages = [_message(each, transformer, encoding) for each in batch.statements]
    commands = TRANSACTION_COMMANDS[
        pgconn.transaction_status != TransactionStatus.IDLE, batch.commit
    ]

    try:
        pgconn.enter_pipeline_mode()
        _send(pgconn, commands, messages)
        results = yield from _receive(pgconn, encoding)
        pgconn.exit_pipeline_mode()
    except BaseException:
        # psycopg lets this finish after a cancellation. If it could not, the connection's next
        # user might be given these results.
        pgconn.finish()
        raise

    own = range(len(commands.begin), len(commands.begin) + len(messages))
    row_sets: list[Rows] = []
    for position, result in enumerate(results):
        if result.status == ExecStatus.FATAL_ERROR:
            error = psycopg.errors.error_from_result(result, encoding)
            if position not in own:
                raise error
            return BatchResult(row_sets, error)
        if position in own:
            row_sets.append(_rows(result, transformer))
    return BatchResult(row_sets, None)


def _message(statement: Statement, transformer: abc.Transformer, encoding: str) -> Message:
    """psycopg's own complaints would hold the text."""
    values = statement.values
    try:
        sql = statement.sql.encode("utf-8" if encoding == "ascii" else encoding)
        dumped = transformer.dump_sequence(values, [PyFormat.TEXT] * len(values))
    except UnicodeError:
        raise InvalidArgument("a text cannot be written in the connection's encoding") from None
    except psycopg.DataError:
        raise InvalidArgument("a text holds a NUL character") from None
    return sql, None if statement.use == "only_parsed" else dumped


def _send(pgconn: PGconn, commands: TransactionCommands, messages: list[Message]) -> None:
    for command in commands.begin:
        pgconn.send_query_params(command.encode(), None)
    for sql, values in messages:
        if values is None:
            pgconn.send_prepare(b"", sql)
        else:  # In binary, no setting of the session can round a number.
            pgconn.send_query_params(sql, values, result_format=Format.BINARY)
    for part in (commands.on_success, commands.end):
        for command in part:
            pgconn.send_query_params(command.encode(), None)
        pgconn.pipeline_sync()


def _receive(pgconn: PGconn, encoding: str) -> PQGen[list[PGresult]]:
    results: list[PGresult] = []
    try:
        yield from generators.send(pgconn)
        while sum(each.status == ExecStatus.PIPELINE_SYNC for each in results) < 2:
            results += yield from generators.fetch_many(pgconn)
            if pgconn.status == psycopg.pq.ConnStatus.BAD:
                raise psycopg.OperationalError("the connection is lost")
    except psycopg.OperationalError:
        for result in results:  # The server may have said why it hung up.
            if result.error_field(psycopg.pq.DiagnosticField.SEVERITY_NONLOCALIZED) == b"FATAL":
                raise psycopg.errors.error_from_result(result, encoding) from None
        raise
    return results


def _rows(result: PGresult, transformer: abc.Transformer) -> Rows:
    names = [(result.fname(index) or b"").decode() for index in range(result.nfields)]
    transformer.set_pgresult(result)
    return transformer.load_rows(0, result.ntuples, lambda row: dict(zip(names, row, strict=True)))
