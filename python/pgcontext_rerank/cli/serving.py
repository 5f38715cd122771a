"""`mcp` and `serve`."""

import importlib.util
import os
from pathlib import Path
from urllib.parse import urlsplit

import click

from pgcontext_engine.workers.addresses import Address, is_loopback

from ..backends.standalone import StandaloneBackend
from .shared import config_option, dsn_option, opened, read_config, role_option

timeout_option = click.option(
    "--statement-timeout",
    type=click.FloatRange(0, 86400),
    metavar="SECONDS",
    help="By default the login role's own, or else 30. With 0 there is no limit.",
)


def _require_server_extra() -> None:
    if not all(map(importlib.util.find_spec, ("fastapi", "jwt", "mcp", "psycopg_pool", "uvicorn"))):
        raise click.ClickException("This needs the package's extra, as in: pip install '.[server]'")


def _started(config: Path | None) -> StandaloneBackend | None:
    """A model that does not load should stop the server, and not its first caller."""
    backend = read_config(config)
    if backend:
        backend.start_workers()
    return backend


def _url(text: str) -> str:
    parts = urlsplit(text)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.query or parts.fragment:
        raise ValueError("it must be a URL, such as https://search.example.com")
    return text


def _origin(text: str) -> str:
    """As a browser sends it, with no path."""
    parts = urlsplit(text.lower())
    if not (parts.scheme and parts.netloc):
        raise ValueError("it must be an origin, such as https://app.example.com")
    return f"{parts.scheme}://{parts.netloc}"


def _tcp_address(text: str) -> Address:
    return Address.parse(f"tcp:{text.removeprefix('tcp:')}")


@click.command()
@role_option
@timeout_option
@config_option
@dsn_option
def mcp(dsn: str, role: str | None, config: Path | None, statement_timeout: float | None) -> None:
    """Offer the retrievers as MCP tools, on standard input and output."""
    _require_server_extra()
    from ..server import startup

    with opened(dsn, None, _started(config)) as (connection, _, backend):
        timeout = startup.statement_timeout(connection, statement_timeout)
    startup.serve_stdio(dsn, backend, timeout, role)


@click.command()
@click.option("--host", default="127.0.0.1", help="Beyond loopback, put TLS in front.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000)
@click.option(
    "--public-url", type=_url, metavar="URL", help="Where clients reach it, through a proxy."
)
@click.option(
    "--allow-origin",
    multiple=True,
    type=_origin,
    metavar="ORIGIN",
    help="Another whose pages may call /mcp and the API.",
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
    help="Accept only its tokens. It can stand in for --jwks.",
)
@click.option("--jwt-audience", multiple=True, help="Accept only tokens with this aud. Repeatable.")
@click.option(
    "--jwt-role-claim", default="role", metavar="PATH", help="Such as realm_access.roles."
)
@config_option
@dsn_option
def serve(
    dsn: str,
    config: Path | None,
    host: str,
    port: int,
    public_url: str | None,
    allow_origin: tuple[str, ...],
    metrics: Address | None,
    pool_size: int,
    statement_timeout: float | None,
    jwks: str | None,
    jwt_issuer: str | None,
    jwt_audience: tuple[str, ...],
    jwt_role_claim: str,
) -> None:
    """Serve the HTTP API, MCP at /mcp, and the console at /.

    Each request needs a JWT whose role claim names a role granted to the one that logs in.
    """
    _require_server_extra()
    from ..server import startup

    secret = os.environ.get("PGCONTEXT_JWT_SECRET")
    if jwt_issuer and not (public_url or is_loopback(host)):
        raise click.UsageError(
            "With --jwt-issuer, give --public-url. MCP hosts ask for a token for it."
        )
    verifier = startup.verifier(secret, jwks, jwt_issuer, jwt_audience, jwt_role_claim)
    with opened(dsn, None, _started(config)) as (connection, _, backend):
        startup.require_no_superuser(connection)
        timeout = startup.statement_timeout(connection, statement_timeout)
    site = startup.Site(host, port, public_url and public_url.rstrip("/"), allow_origin, metrics)
    startup.serve_http(dsn, backend, timeout, pool_size, verifier, site)
