"""One exception for each SQLSTATE of the extension. Others stay psycopg's."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import ClassVar

import psycopg

from pgcontext_engine.errors import DatabaseError, Refusal


class WorkerError(Exception):
    """A worker could not be started, or serves no single model that was asked for."""


class RerankError(Exception):
    sqlstate: ClassVar[str]

    def __init__(self, message: str, hint: str | None = None, *, by_reranker: bool = False) -> None:
        super().__init__(message)
        #: The reranker failed; the call itself was in order.
        self.by_reranker = by_reranker
        self.hint = hint
        if hint:
            self.add_note(hint)


class InvalidArgument(RerankError):
    sqlstate = "22023"


class PermissionDenied(RerankError):
    sqlstate = "42501"


class UnknownColumn(RerankError):
    sqlstate = "42703"


class NotFound(RerankError):
    sqlstate = "42704"


class LimitExceeded(RerankError):
    sqlstate = "54000"


class NotReady(RerankError):
    """The reranker failed, or a row, a table or a registration changed."""

    sqlstate = "55000"


class Cancelled(RerankError):
    sqlstate = "57014"


BY_SQLSTATE = {kind.sqlstate: kind for kind in RerankError.__subclasses__()}


def primary_message(error: psycopg.Error) -> str:
    return (error.diag.message_primary or str(error).strip()).removeprefix("pgcontext: ")


def describe(error: RerankError | psycopg.Error) -> str:
    """One line for people: the message, the SQLSTATE and the hint."""
    if isinstance(error, RerankError):
        message, hint = str(error), error.hint
    else:
        message, hint = primary_message(error), error.diag.message_hint
    return (
        f"{message} (SQLSTATE {error.sqlstate}). {hint or ''}".strip()
        if error.sqlstate
        else message
    )


@contextmanager
def translated() -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        kind = BY_SQLSTATE[refusal.sqlstate]
        raise kind(str(refusal), refusal.hint, by_reranker=refusal.by_reranker) from None
    except DatabaseError as error:  # From the engine, which found nothing to say of it.
        raise error.__cause__ or error from None
    except psycopg.Error as error:
        if error.sqlstate not in BY_SQLSTATE:
            raise
        kind, by_reranker = BY_SQLSTATE[error.sqlstate], error.diag.constraint_name == "reranker"
        raise kind(
            primary_message(error), error.diag.message_hint, by_reranker=by_reranker
        ) from error
