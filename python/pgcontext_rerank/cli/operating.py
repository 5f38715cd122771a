"""`install`, `doctor` and `finalize`."""

import sys
from pathlib import Path

import click
import psycopg

from .. import doctor as checks
from .. import install as installer
from .. import lines
from ..database.identity import Identity
from ..database.session import ClientSession
from ..database.statements import fetch
from ..errors import RerankError, describe
from .shared import config_option, connect, dsn_option, read_config, role_option


@click.command()
@click.option("--pg-config", default="pg_config", envvar="PG_CONFIG", help="The server's own.")
def install(pg_config: str) -> None:
    """Copy the extension into PostgreSQL's folder."""
    click.echo(f"Installed in {installer.install(pg_config)}. Next, as a superuser:")
    click.echo("  CREATE EXTENSION pgcontext_rerank CASCADE;")


@click.command()
@config_option
@role_option
@dsn_option
def doctor(dsn: str, config: Path | None, role: str | None) -> None:
    """Check the server, each search and each model, and say how to mend what is wrong."""
    failed, backend = False, read_config(config)
    with connect(dsn) as connection:
        session = ClientSession.on(connection, Identity(role))
        for finding in checks.examine(session, backend):
            if finding.problem:
                failed = True
                click.secho(f"FAIL  {finding.subject}: {finding.problem}", fg="red")
                click.echo(f"      {finding.remedy}")
            else:
                click.echo(f"ok    {finding.subject}")
    sys.exit(int(failed))


@click.command()
@dsn_option
def finalize(dsn: str) -> None:
    """Finalize each worker line on standard input, and print its result.

    Connect as the role that prepared. A line that fails does not stop the others, but
    makes the exit status 1.
    """
    failed = False
    with connect(dsn) as connection:
        for number, line in lines.read_lines(sys.stdin.buffer):
            try:
                click.echo(fetch(ClientSession.on(connection), lines.finalize_line(line)).encode())
            except (RerankError, psycopg.DatabaseError) as error:
                failed = True
                click.echo(f"Line {number}: {describe(error)}", err=True)
                if connection.broken:
                    break
    sys.exit(int(failed))
