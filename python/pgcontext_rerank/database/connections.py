"""Gets the psycopg connection from a pool or an ORM, without importing that framework."""

import sys
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager, nullcontext
from typing import Any

import psycopg

#: A provider supplies a connection for one round trip.
ConnectionProvider = Callable[[], AbstractContextManager[psycopg.Connection[Any]]]
AsyncProvider = Callable[[], AbstractAsyncContextManager[psycopg.AsyncConnection[Any]]]

WRONG_TYPE = """\
expected a psycopg 3 {0}Connection or {0}ConnectionPool, a SQLAlchemy {0}Session or {0}Connection, \
or a Django connection, but got {1}. {2}"""
OTHER_DRIVER_HINT = (
    "Other drivers do not work: open a psycopg 3 connection beside it. In SQLAlchemy, that is the "
    "dialect postgresql+psycopg://, and Django takes it once psycopg 3 is installed."
)
ASYNC_CLASSES = (
    "psycopg.AsyncConnection",
    "psycopg_pool.AsyncConnectionPool",
    "sqlalchemy.ext.asyncio.AsyncConnection",
    "sqlalchemy.ext.asyncio.AsyncSession",
    "sqlalchemy.ext.asyncio.async_scoped_session",
)
BLOCKING_CLASSES = (
    "psycopg.Connection",
    "psycopg_pool.ConnectionPool",
    "sqlalchemy.Connection",
    "sqlalchemy.orm.Session",
    "sqlalchemy.orm.scoped_session",
)


def provider(target: Any) -> ConnectionProvider:
    if _is_instance(target, "psycopg_pool.ConnectionPool"):
        return target.connection  # type: ignore[no-any-return]
    if _is_instance(target, "sqlalchemy.orm.Session", "sqlalchemy.orm.scoped_session"):
        target = target.connection()
    if _is_instance(target, "sqlalchemy.Connection"):
        target = target.connection.driver_connection
    elif is_django(target):
        target.cursor().close()  # This connects, and runs Django's own checks.
        target = target.connection
    if not isinstance(target, psycopg.Connection):
        raise _wrong_type(target, "")
    return lambda: nullcontext(target)


async def async_provider(target: Any) -> AsyncProvider:
    if _is_instance(target, "psycopg_pool.AsyncConnectionPool"):
        return target.connection  # type: ignore[no-any-return]
    if _is_instance(target, *ASYNC_CLASSES[-2:]):
        target = await target.connection()
    if _is_instance(target, "sqlalchemy.ext.asyncio.AsyncConnection"):
        target = (await target.get_raw_connection()).driver_connection
    if not isinstance(target, psycopg.AsyncConnection):
        raise _wrong_type(target, "Async")
    return lambda: nullcontext(target)


def is_django(target: object) -> bool:
    return _is_instance(
        target,
        "django.utils.connection.ConnectionProxy",
        "django.db.backends.base.base.BaseDatabaseWrapper",
    )


def is_async(target: object) -> bool:
    return _is_instance(target, *ASYNC_CLASSES)


def _is_instance(target: object, *classes: str) -> bool:
    """Check classes by dotted name. One whose module is not imported can have no instances."""
    paths = (each.rpartition(".") for each in classes)
    loaded = tuple(getattr(sys.modules.get(module), name, ()) for module, _, name in paths)
    return isinstance(target, loaded)


def _wrong_type(target: object, prefix: str) -> TypeError:
    if is_async(target):
        hint = "For that, await the async form, such as run_async()."
    elif _is_instance(target, *BLOCKING_CLASSES):
        hint = "For that, call the blocking form, such as run()."
    elif isinstance(target, str):
        hint = f"Connect first, with psycopg.{prefix}Connection.connect()."
    elif _is_instance(target, "sqlalchemy.Engine", "sqlalchemy.ext.asyncio.AsyncEngine"):
        hint = "Pass what its connect() gives."
    elif _is_instance(target, "psycopg.Cursor", "psycopg.AsyncCursor"):
        hint = "Pass its connection."
    else:
        hint = OTHER_DRIVER_HINT
    kind = f"{type(target).__module__.partition('.')[0]}.{type(target).__name__}"
    return TypeError(WRONG_TYPE.format(prefix, kind.removeprefix("builtins."), hint))
