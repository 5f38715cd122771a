"""Helpers that call the extension's SQL functions."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pgcontext_engine.errors import DatabaseError
from pgcontext_engine.session import Statement, only_value

from ..errors import WITHOUT_EXTENSION, NotReady, translated
from .session import ClientSession

# The SQLSTATEs for a missing schema, function and view.
UNDEFINED = ("3F000", "42883", "42P01")


@contextmanager
def extension_errors() -> Iterator[None]:
    """Translate errors, and raise NotReady if they show that the extension is missing."""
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


def execute(session: ClientSession, sql: str, *values: object) -> Any:
    """Run a statement in its own transaction or savepoint, and return its value, if it has one."""
    with extension_errors():
        rows = session.run(Statement(sql, values=values))
    return only_value(rows) if rows else None


def read_json(session: ClientSession, sql: str, *values: object) -> str:
    """Run a read-only query that returns JSON text."""
    with extension_errors():
        return str(only_value(*session.step(Statement(sql, values=values))))


def read_catalog_json(session: ClientSession, sql: str, *values: object) -> str:
    """Run a catalog query that returns JSON text, with search_path pinned."""
    with extension_errors():
        return str(only_value(session.read_catalog(Statement(sql, values=values))))
