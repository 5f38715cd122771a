"""The `mcp` and `serve` commands."""

import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import click
from psycopg import Connection

from pgcontext_engine import limits
from pgcontext_engine.retrievers import lookup
from pgcontext_engine.sources import catalog
from pgcontext_engine.workers.addresses import Address, is_loopback

from ..backends import Backend
from ..errors import translated
from ..server import origin
from .shared import (
    backend_for_tables,
    config_option,
    dsn_option,
    identity_options,
    open_backend,
    read_config,
)

table_option = click.option(
    "--table",
    "tables",
    multiple=True,
    metavar="TABLE",
    help="Offer a table that has an index, under its name. Repeatable.",
)
timeout_option = click.option(
    "--statement-timeout",
    type=click.FloatRange(0, 86400),
    metavar="SECONDS",
    help="The longest that a statement may take. By default, the statement_timeout of the caller's "
    "role, or of the login role, or else 30. With 0, only the caller's role's applies.",
)


def _require_server_extra() -> None:
    if sys.platform == "win32":
        raise click.ClickException(
            "This needs Linux or macOS. On Windows, run it in WSL or in a container."
        )
    if not all(map(importlib.util.find_spec, ("fastapi", "jwt", "mcp", "psycopg_pool", "uvicorn"))):
        raise click.ClickException("This needs the package's extra, as in: pip install '.[server]'")


@contextmanager
def _started(
    dsn: str, config: Path | None, tables: tuple[str, ...]
) -> Iterator[tuple[Connection[Any], Backend]]:
    """Start any private workers now, so that a bad model or table fails at start-up and not in a request."""
    if config and tables:
        raise click.UsageError(
            "Give --config or --table. In a file, a search may name only its source_table."
        )
    standalone = (
        backend_for_tables(tables, max_rows=limits.DEFAULT_MAX_ROWS)
        if tables
        else read_config(config)
    )
    with open_backend(dsn, None, standalone) as (connection, session, backend):
        for name in tables:
            with translated():
                lookup.check_name(name, "--table")
                catalog.find_table(session, name)
        if standalone:
            standalone.start_workers(session)
        yield connection, backend


def _url(text: str) -> str:
    parts = urlsplit(text)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.query or parts.fragment:
        raise ValueError("it must be a URL, such as https://search.example.com")
    return text


def _tcp_address(text: str) -> Address:
    return Address.parse(f"tcp:{text.removeprefix('tcp:')}")


@click.command()
@identity_options
@timeout_option
@table_option
@config_option
@dsn_option
def mcp(
    dsn: str,
    role: str | None,
    tenant: str | None,
    settings: dict[str, str],
    tables: tuple[str, ...],
    config: Path | None,
    statement_timeout: float | None,
) -> None:
    """Offer the retrievers as MCP tools, on standard input and output."""
    _require_server_extra()
    from ..server import startup, timeouts, tokens

    with _started(dsn, config, tables) as (connection, backend):
        timeout = timeouts.StatementTimeout(connection, statement_timeout)
    principal = tokens.Principal([role] if role else [], tenant=tenant, settings=settings)
    startup.serve_stdio(dsn, backend, timeout, principal)


@click.command()
@click.option("--host", default="127.0.0.1", help="Use a TLS proxy unless this is loopback.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000)
@click.option(
    "--public-url", type=_url, metavar="URL", help="The URL that clients use, behind a proxy."
)
@click.option(
    "--allow-origin",
    multiple=True,
    type=origin,
    metavar="ORIGIN",
    help="Another origin whose pages may call /mcp and the API.",
)
@click.option(
    "--metrics", type=_tcp_address, metavar="HOST:PORT", help="Serve Prometheus metrics there."
)
@click.option("--pool-size", type=click.IntRange(1), default=10, help="Database connections.")
@timeout_option
@click.option("--jwks", metavar="FILE_OR_URL", help="Public keys, instead of PGCONTEXT_JWT_SECRET.")
@click.option(
    "--jwt-issuer",
    type=_url,
    metavar="URL",
    help="Accept only this issuer's tokens. Without --jwks, its keys are discovered.",
)
@click.option("--jwt-audience", multiple=True, help="Accept only tokens with this aud. Repeatable.")
@click.option(
    "--jwt-role-claim", default="role", metavar="PATH", help="Such as realm_access.roles."
)
@click.option(
    "--jwt-tenant-claim", metavar="PATH", help="The claim that names the caller's tenant."
)
@table_option
@config_option
@dsn_option
def serve(
    dsn: str,
    tables: tuple[str, ...],
    config: Path | None,
    statement_timeout: float | None,
    **given: Any,
) -> None:
    """Serve the HTTP API, MCP at /mcp, and the console at /.

    Each request needs a JWT whose role claim names a role granted to the login role.
    """
    _require_server_extra()
    from ..server import startup, timeouts

    options = startup.HttpOptions(config=config, **given)
    if options.jwt_issuer and not (options.public_url or is_loopback(options.host)):
        raise click.UsageError(
            "With --jwt-issuer, give --public-url. MCP hosts ask for a token for it."
        )
    verifier = startup.verifier(options)
    with _started(dsn, config, tables) as (connection, backend):
        startup.require_no_superuser(connection)
        timeout = timeouts.StatementTimeout(connection, statement_timeout)
    startup.serve_http(dsn, backend, timeout, verifier, options)
