"""The `pgcontext-rerank` command."""

import sys
from typing import Any

import click
import psycopg

from . import install as installer
from . import lines
from .doctor import examine
from .errors import RerankError, describe
from .statements import fetch

dsn_option = click.option(
    "--dsn", default="", help="A connection string. By default, libpq's PG* variables apply."
)


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (RerankError, psycopg.Error) as error:
            raise click.ClickException(describe(error)) from None


def connect(dsn: str) -> psycopg.Connection[Any]:
    try:
        return psycopg.connect(dsn, autocommit=True, client_encoding="utf8")
    except psycopg.ProgrammingError:  # Its message quotes the string, password and all.
        raise click.BadParameter("it is not a connection string", param_hint="--dsn") from None


@click.group(
    cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True}
)
@click.version_option(package_name="pgcontext-rerank")
def main() -> None:
    """Install and use the pgcontext_rerank extension."""


@main.command()
@click.option("--pg-config", default="pg_config", envvar="PG_CONFIG", help="The server's own.")
def install(pg_config: str) -> None:
    """Copy the extension into PostgreSQL's folder."""
    click.echo(f"Installed in {installer.install(pg_config)}. Next, as a superuser:")
    click.echo("  CREATE EXTENSION pgcontext_rerank CASCADE;")


@main.command()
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
                click.echo(fetch(connection, lines.finalize_line(line)).encode())
            except (RerankError, psycopg.DatabaseError) as error:
                failed = True
                click.echo(f"Line {number}: {describe(error)}", err=True)
                if connection.broken:
                    break
    sys.exit(int(failed))


@main.command()
@dsn_option
def doctor(dsn: str) -> None:
    """Check the server, the extension, each registration and each reranker."""
    failed = False
    with connect(dsn) as connection:
        for finding in examine(connection):
            if finding.problem:
                failed = True
                click.secho(f"FAIL  {finding.subject}: {finding.problem}", fg="red")
                click.echo(f"      {finding.remedy}")
            else:
                click.echo(f"ok    {finding.subject}")
    sys.exit(int(failed))
