"""Running the two fronts."""

import asyncio
import logging
import signal
import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any

import click
import psycopg
import uvicorn
from prometheus_client import start_http_server

from pgcontext_engine.workers.addresses import Address
from pgcontext_worker import logs

from .. import processes
from ..backends import Backend
from . import app, connection_limits, tokens, tools
from .calls import Journal
from .metrics import ServerMetrics
from .middleware import MCP_PATH
from .pool import Pool
from .service import RetrieverService
from .tokens import Principal, Verifier

STDIO_POOL_SIZE = 4
DEFAULT_STATEMENT_TIMEOUT = 30
DRAIN_SECONDS = 30
CAN_BECOME_SUPERUSER = """
    SELECT EXISTS (SELECT FROM pg_catalog.pg_roles
                   WHERE rolsuper AND pg_catalog.pg_has_role(session_user, oid, 'MEMBER'))"""
SUPERUSER_LOGIN = """\
The role that logs in is a superuser, or can become one, so a token could name any role.
Log in as one that has no rights of its own, and is granted the roles that tokens name:
  CREATE ROLE front LOGIN NOINHERIT PASSWORD '...' IN ROLE customer, editor;"""


@dataclass(frozen=True)
class Site:
    """Where `serve` listens, and how others reach it."""

    host: str
    port: int
    public_url: str | None
    origins: Sequence[str]
    metrics: Address | None


def verifier(*settings: Any) -> Verifier:
    try:
        return asyncio.run(tokens.verifier(*settings))
    except tokens.JwtSettingsError as error:
        raise click.UsageError(str(error)) from None


def require_no_superuser(connection: psycopg.Connection[Any]) -> None:
    if connection.execute(CAN_BECOME_SUPERUSER).fetchall()[0][0]:
        raise click.ClickException(SUPERUSER_LOGIN)


def statement_timeout(connection: psycopg.Connection[Any], seconds: float | None) -> str | None:
    """What to set for each call. By default, a limit that the login role has is left alone."""
    if seconds is None and connection.execute("SHOW statement_timeout").fetchall()[0][0] != "0":
        return None
    return f"{round((DEFAULT_STATEMENT_TIMEOUT if seconds is None else seconds) * 1000)}ms"


def serve_http(
    dsn: str, backend: Backend, timeout: str | None, pool_size: int, verifier: Verifier, site: Site
) -> None:
    pool, journal = Pool(dsn, pool_size, pool_size), Journal()
    try:
        family = socket.AF_INET6 if ":" in site.host else socket.AF_INET
        listener = socket.create_server((site.host, site.port), family=family)
        if site.metrics:
            journal.observers.append(ServerMetrics(pool).observe)
            server, _ = start_http_server(site.metrics.port or 0, site.metrics.place)
            logs.log("metrics", port=server.server_port)
    except OSError as error:
        raise click.ClickException(f"Cannot listen there: {error.strerror}.") from None
    url = str(Address(site.host, listener.getsockname()[1])).replace("tcp:", "http://", 1)

    @asynccontextmanager
    async def running() -> AsyncIterator[None]:
        async with _running(pool):
            logs.log("listening", url=url)
            yield
        logs.log("stopped")

    public_url = site.public_url or url
    if verifier.issuer:
        verifier = replace(verifier, resource=public_url + MCP_PATH)
    service = RetrieverService(pool, backend, timeout)
    config = uvicorn.Config(
        app.build(service, verifier, journal, running, public_url, site.origins),
        http=connection_limits.limited_protocol(connection_limits.max_connections(pool_size)),
        backlog=connection_limits.ACCEPT_BATCH,
        ws="none",
        access_log=False,  # It would hold the words of each search for a retriever.
        log_level="error",
        timeout_graceful_shutdown=DRAIN_SECONDS,
    )
    connection_limits.BacklogServer(config).run([listener])


def serve_stdio(dsn: str, backend: Backend, timeout: str | None, role: str | None) -> None:
    async def run() -> None:
        pool, journal = Pool(dsn, 1, STDIO_POOL_SIZE), Journal()
        server = tools.build(
            RetrieverService(pool, backend, timeout), journal, Principal([role] if role else [])
        )
        async with _running(pool):
            await server.run_stdio_async()

    def end(number: int, _: object) -> None:
        processes.shared.stop()  # An exception would wait for the thread that reads our input.
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, end)
    asyncio.run(run())


@asynccontextmanager
async def _running(pool: Pool) -> AsyncIterator[None]:
    # During an outage it would warn of each attempt to connect or cancel, and not in JSON.
    logging.getLogger("psycopg").setLevel(logging.ERROR)
    try:
        async with pool.opened():
            yield
    finally:
        processes.shared.stop()  # A signal may end this process without running atexit.
