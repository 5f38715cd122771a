"""Runs several statements in one round trip, in their own transaction or savepoint.

It uses psycopg's low-level libpq interface, so that one generator serves sync and async
connections, whatever their autocommit mode, factories and prepared statements.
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
#: SQL and its parameters. If the parameters are None, the SQL is only parsed.
Message = tuple[bytes, Sequence[Buffer | None] | None]


class TransactionCommands(NamedTuple):
    begin: Sequence[str]
    on_success: Sequence[str]
    #: These always run, and are sent with the rest, so the transaction cannot be left open.
    end: Sequence[str]


BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED"
SET_READ_ONLY = "SET LOCAL transaction_read_only = on"
SAVE, RELEASE = "SAVEPOINT pgcontext", "RELEASE pgcontext"
ROLLBACK = ["ROLLBACK TO pgcontext", RELEASE]
#: The key is (the caller has a transaction open, the batch commits).
TRANSACTION_COMMANDS = {
    (False, False): TransactionCommands([f"{BEGIN} READ ONLY"], [], ["ROLLBACK"]),
    (False, True): TransactionCommands([BEGIN], [], ["COMMIT"]),
    (True, False): TransactionCommands([SAVE, SET_READ_ONLY], [], ROLLBACK),
    (True, True): TransactionCommands([SAVE], [RELEASE, SAVE], ROLLBACK),
}


class Batch(NamedTuple):
    statements: Sequence[Statement]
    #: If false, the batch is read-only and is rolled back.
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
    """Selects psycopg's default loaders over any that a framework registered on the connection."""

    connection: AnyConnection
    adapters: AdaptersMap


ADAPTERS = AdaptersMap(psycopg.adapters)
for _name in ("text", "name", "varchar"):
    ADAPTERS.register_loader(_name, TextLoader)


def exchange(connection: AnyConnection, batch: Batch) -> PQGen[BatchResult]:
    """Run a batch. Pass this generator to the connection's `wait`, while holding its lock."""
    pgconn = connection.pgconn
    if connection.closed:
        raise psycopg.OperationalError("the connection is closed")
    if pgconn.pipeline_status:
        raise psycopg.ProgrammingError("call this outside the connection's pipeline() block")
    transformer = Transformer(AdaptContext(connection, ADAPTERS))
    encoding = connection.info.encoding
    messages = [_message(each, transformer, encoding) for each in batch.statements]
    in_transaction = pgconn.transaction_status != TransactionStatus.IDLE
    commands = TRANSACTION_COMMANDS[in_transaction, batch.commit]

    try:
        pgconn.enter_pipeline_mode()
        _send(pgconn, commands, messages)
        results = yield from _receive(pgconn, encoding)
        pgconn.exit_pipeline_mode()
    except BaseException:
        # Close the connection, or its next user could receive these unread results.
        pgconn.finish()
        raise

    batch_positions = range(len(commands.begin), len(commands.begin) + len(messages))
    row_sets: list[Rows] = []
    for position, result in enumerate(results):
        if result.status == ExecStatus.FATAL_ERROR:
            error = psycopg.errors.error_from_result(result, encoding)
            if position not in batch_positions:
                raise error
            return BatchResult(row_sets, error)
        if position in batch_positions:
            row_sets.append(_rows(result, transformer))
    return BatchResult(row_sets, None)


def _message(statement: Statement, transformer: abc.Transformer, encoding: str) -> Message:
    """Encode a statement. psycopg's errors are replaced, because they would quote the text."""
    values = statement.values
    try:
        sql = statement.sql.encode("utf-8" if encoding == "ascii" else encoding)
        dumped = transformer.dump_sequence(values, [PyFormat.TEXT] * len(values))
    except UnicodeError:
        raise InvalidArgument("a text cannot be written in the connection's encoding") from None
    except psycopg.DataError:
        raise InvalidArgument("a text holds a NUL character") from None
    return sql, None if statement.mode == "parse_only" else dumped


def _send(pgconn: PGconn, commands: TransactionCommands, messages: list[Message]) -> None:
    for command in commands.begin:
        pgconn.send_query_params(command.encode(), None)
    for sql, values in messages:
        if values is None:
            pgconn.send_prepare(b"", sql)
        else:  # In binary format, no session setting can round a number.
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
        for result in results:  # The server may have said why it disconnected.
            if result.error_field(psycopg.pq.DiagnosticField.SEVERITY_NONLOCALIZED) == b"FATAL":
                raise psycopg.errors.error_from_result(result, encoding) from None
        raise
    return results


def _rows(result: PGresult, transformer: abc.Transformer) -> Rows:
    names = [(result.fname(index) or b"").decode() for index in range(result.nfields)]
    transformer.set_pgresult(result)
    return transformer.load_rows(0, result.ntuples, lambda row: dict(zip(names, row, strict=True)))
