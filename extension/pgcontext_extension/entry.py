"""Where every PL/Python function of the extension comes in, and every error goes out."""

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
    """Run the function that a SQL declaration names, letting no user data into an error."""
    failure: BaseException
    try:
        return getattr(importlib.import_module(f".{module}", __package__), function)(
            Host(_session, _registry, new_request_id()), *arguments
        )
    except EngineError as error:
        failure = SqlError(error)
    except DatabaseError as error:  # Of a statement on the extension's own tables.
        failure = error.__cause__ or error
    except plpy.SPIError as cancellation:
        failure = cancellation
    except Exception as error:
        failure = SqlError(_internal_error(error))
    raise failure.with_traceback(None)


def _internal_error(error: Exception) -> EngineError:
    """Say where a bug struck. Python's own message could quote user data."""
    import traceback

    *_, (frame, line) = traceback.walk_tb(error.__traceback__)
    location = f"{frame.f_code.co_filename}:{line}"
    return EngineError(
        "XX000", f"{type(error).__name__} at {location}", "This is a bug; please report it."
    )
