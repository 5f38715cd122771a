"""The entry point of every PL/Python function, which also converts errors for PostgreSQL."""

import importlib

import plpy
from pgcontext_engine.errors import DatabaseError, EngineError
from pgcontext_engine.host import Host, new_request_id

from .registry import Registry
from .session import ServerSession

_session = ServerSession()
_registry = Registry(_session)


class SqlError(plpy.Error):
    """PL/Python takes an error's fields from these attributes."""

    def __init__(self, error: EngineError) -> None:
        super().__init__(str(error))
        self.sqlstate = error.sqlstate
        self.hint = error.hint
        if error.by_reranker:
            self.constraint_name = "reranker"


# PL/Python starts a message with the exception's name, and its module unless built in.
SqlError.__name__ = "pgcontext"
SqlError.__module__ = "builtins"


def call(module: str, function: str, arguments: list[object]) -> object:
    """Run the function that a SQL declaration names, and keep user data out of its errors."""
    failure: BaseException
    try:
        target = getattr(importlib.import_module(f".{module}", __package__), function)
        return target(Host(_session, _registry, new_request_id()), *arguments)
    except EngineError as error:
        failure = SqlError(error)
    except DatabaseError as error:  # A statement on the extension's own tables failed.
        failure = error.__cause__ or error
    except plpy.SPIError as cancellation:
        failure = cancellation
    except Exception as error:
        failure = SqlError(_internal_error(error))
    raise failure.with_traceback(None)


def _internal_error(error: Exception) -> EngineError:
    """Report a bug by its type and location only, since Python's message could quote user data."""
    import traceback

    *_, (frame, line) = traceback.walk_tb(error.__traceback__)
    message = f"{type(error).__name__} at {frame.f_code.co_filename}:{line}"
    return EngineError("XX000", message, "This is a bug; please report it.")
