"""Errors, by SQLSTATE. A message names the field at fault and never quotes its value."""

import re

CANCELLED = "57014"
DENIED = "42501"
READ_ONLY = "25006"
LOCK_TIMEOUT = "55P03"

_HINTS = {
    READ_ONLY: "Rows are read in a read-only step, so a policy, a view or a branch cannot write.",
    "42704": "A policy, a view or a branch may read a setting that the caller has not set.",
    LOCK_TIMEOUT: "Another transaction holds a lock. Try again once it has ended.",
}


class EngineError(Exception):
    """What a caller is told. Each host raises it as an error of its own kind."""

    def __init__(self, sqlstate: str, message: str, hint: str) -> None:
        super().__init__(message)
        self.sqlstate = sqlstate
        self.hint = hint
        self.by_reranker = False

    def as_worker_error(self) -> "EngineError":
        """Let clients tell the reranker's failures from others with the same SQLSTATE."""
        self.by_reranker = True
        return self


class DatabaseError(Exception):
    """A statement failed. Its message is PostgreSQL's, and may quote a row or a value.

    A session never turns a cancellation into one of these, so no handler can swallow it.
    """

    def __init__(self, sqlstate: str, condition: str | None, message: str) -> None:
        """`condition` is the SQLSTATE's name, such as DivisionByZero, if it has one."""
        super().__init__(message)
        self.sqlstate = sqlstate
        self.condition = condition

    def without_content(self, doing: str, hint: str) -> EngineError:
        """The same SQLSTATE, with a message that is safe to show and to log."""
        cause = f"SQLSTATE {self.sqlstate}"
        if self.condition:
            cause = " ".join(re.findall("[A-Z][a-z]*", self.condition)).lower()
        return EngineError(
            self.sqlstate, f"{doing} failed: {cause}", _HINTS.get(self.sqlstate, hint)
        )


def invalid(message: str, hint: str) -> EngineError:
    return EngineError("22023", message, hint)


def too_large(message: str, hint: str) -> EngineError:
    return EngineError("54000", message, hint)


def denied(message: str, hint: str) -> EngineError:
    return EngineError(DENIED, message, hint)


def not_found(message: str, hint: str) -> EngineError:
    return EngineError("42704", message, hint)


def bad_column(message: str, hint: str) -> EngineError:
    return EngineError("42703", message, hint)


def bad_state(message: str, hint: str) -> EngineError:
    return EngineError("55000", message, hint)


def every_row_changed() -> EngineError:
    return EngineError(
        "40001", "every row found changed while it was ranked", "Run the search again."
    )
