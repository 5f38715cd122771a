"""Calling one of the extension's functions."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pgcontext_engine.errors import DatabaseError
from pgcontext_engine.session import Rows, Statement, only_value

from ..errors import WITHOUT_EXTENSION, NotReady, translated
from .session import ClientSession

# The schema, a function or a view does not exist.
UNDEFINED = ("3F000", "42883", "42P01")


def bound(sql: str, *values: object) -> Statement:
    return Statement(sql, values=values)


@contextmanager
def in_extension() -> Iterator[None]:
    with translated():
        try:
            yield
        except DatabaseError as error:
            # An error has a position only if it is in the statement's own text.
            diagnostic = getattr(error.__cause__, "diag", None)
            if error.sqlstate in UNDEFINED and diagnostic and diagnostic.statement_position:
                problem = "the database lacks the extension pgcontext_rerank, or has an older one"
                raise NotReady(problem, WITHOUT_EXTENSION) from None
            raise


def first_value(rows: Rows) -> Any:
    return only_value(rows) if rows else None


def fetch(session: ClientSession, statement: Statement) -> Any:
    """Outside a transaction, it commits. Inside one, its failure aborts nothing else."""
    with in_extension():
        return first_value(session.run(statement))
