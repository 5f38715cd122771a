"""`mcp` and `serve`."""

import importlib.util
import os
from pathlib import Path

import click

from .shared import config_option, dsn_option, opened, read_config, role_option


def _require_server_extra() -> None:
    if not all(map(importlib.util.find_spec, ("fastapi", "jwt", "mcp", "psycopg_pool", "uvicorn"))):
        raise click.ClickException("This needs the package's extra, as in: pip install '.[server]'")


@click.command()
@role_option
@config_option
@dsn_option
def mcp(dsn: str, role: str | None, config: Path | None) -> None:
    """Offer the retrievers as MCP tools, on standard input and output."""
    _require_server_extra()
    from ..server import commands

    with opened(dsn, None, read_config(config)) as (_, _, library):
        pass
    commands.serve_stdio(dsn, library, role)


@click.command()
@click.option("--host", default="127.0.0.1", help="Beyond loopback, put TLS in front.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000)
@click.option("--pool-size", type=click.IntRange(1), default=10, help="Database connections.")
@click.option("--jwks", metavar="FILE_OR_URL", help="Public keys, instead of PGCONTEXT_JWT_SECRET.")
@click.option("--jwt-audience", help="Accept only tokens with this aud claim.")
@config_option
@dsn_option
def serve(
    dsn: str,
    host: str,
    port: int,
    pool_size: int,
    jwks: str | None,
    jwt_audience: str | None,
    config: Path | None,
) -> None:
    """Serve the HTTP API, MCP at /mcp, and the console at /.

    Each request needs a JWT whose role claim names a role granted to the one that logs in.
    """
    _require_server_extra()
    from ..server import commands

    tokens = commands.verifier(os.environ.get("PGCONTEXT_JWT_SECRET"), jwks, jwt_audience)
    with opened(dsn, None, read_config(config)) as (_, _, library):
        pass
    commands.serve_http(dsn, library, tokens, host, port, pool_size)
