"""Running the two fronts."""

import asyncio

import click
import uvicorn

from ..database.identity import Identity
from ..library import Library
from . import api, tools
from .database import Database
from .tokens import BadKey, Caller, Verifier

STDIO_POOL_SIZE = 4
DRAIN_SECONDS = 10


def verifier(secret: str | None, jwks: str | None, audience: str | None) -> Verifier:
    try:
        return Verifier(secret, jwks, audience)
    except BadKey as error:
        raise click.UsageError(str(error)) from None


def serve_http(
    dsn: str, library: Library, tokens: Verifier, host: str, port: int, pool_size: int
) -> None:
    app = api.build(Database(dsn, library, pool_size), tokens)
    # An access log would hold each search's words.
    uvicorn.run(
        app,
        host=host,
        port=port,
        access_log=False,
        ws="none",
        timeout_graceful_shutdown=DRAIN_SECONDS,
    )


def serve_stdio(dsn: str, library: Library, role: str | None) -> None:
    async def run() -> None:
        database = Database(dsn, library, STDIO_POOL_SIZE)
        async with database.opened():
            await tools.build(database, lambda _: Caller(Identity(role))).run_stdio_async()

    asyncio.run(run())
