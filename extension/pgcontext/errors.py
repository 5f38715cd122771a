"""Errors, by SQLSTATE. A message names the field at fault and never quotes its value."""

from __future__ import annotations

import plpy


class Refusal(plpy.Error):
    def __init__(self, sqlstate: str, message: str, hint: str) -> None:
        super().__init__(message)
        self.sqlstate = sqlstate
        self.hint = hint

    def by_reranker(self) -> Refusal:
        """Let clients tell the reranker's failures from others with the same SQLSTATE."""
        self.constraint_name = "reranker"
        return self


# PL/Python starts a message with the exception's name, and its module unless built in.
Refusal.__name__ = "pgcontext"
Refusal.__module__ = "builtins"

CANCELLED = "57014"


def invalid(message: str, hint: str) -> Refusal:
    return Refusal("22023", message, hint)


def too_large(message: str, hint: str) -> Refusal:
    return Refusal("54000", message, hint)


def denied(message: str, hint: str) -> Refusal:
    return Refusal("42501", message, hint)


def not_found(message: str, hint: str) -> Refusal:
    return Refusal("42704", message, hint)


def bad_column(message: str, hint: str) -> Refusal:
    return Refusal("42703", message, hint)


def bad_state(message: str, hint: str) -> Refusal:
    return Refusal("55000", message, hint)


def sqlstate_of(error: plpy.SPIError) -> str:
    """Only the codes that PostgreSQL itself defines get an attribute, so it is unpacked."""
    return "".join(chr(ord("0") + (error.spidata[0] >> shift & 63)) for shift in range(0, 30, 6))


def without_content(error: plpy.SPIError, doing: str, hint: str) -> Exception:
    """The same SQLSTATE without PostgreSQL's message, which may quote a row or a value."""
    if sqlstate_of(error) == CANCELLED:
        return error
    cause = "".join(f" {c.lower()}" if c.isupper() else c for c in type(error).__name__)
    if type(error) is plpy.SPIError:
        cause = f" SQLSTATE {sqlstate_of(error)}"
    return Refusal(sqlstate_of(error), f"{doing} failed:{cause}", hint)


def internal_error(error: Exception) -> Refusal:
    """Say where a bug struck. Python's own message could quote user data."""
    place = ""
    traceback = error.__traceback__
    while traceback:
        place = f"{traceback.tb_frame.f_code.co_filename}:{traceback.tb_lineno}"
        traceback = traceback.tb_next
    return Refusal(
        "XX000", f"{type(error).__name__} at {place}", "This is a bug; please report it."
    )
