"""The `pgcontext-rerank` command."""

import sys
from typing import Any

import click
import psycopg

from . import install as installer
from . import lines

dsn_option = click.option(
    "--dsn", default="", help="A connection string. By default, libpq's PG* variables apply."
)


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except psycopg.Error as error:
            raise click.ClickException(describe(error)) from None


def describe(error: psycopg.Error) -> str:
    if not error.sqlstate:
        return str(error).strip()
    hint = f" {error.diag.message_hint}" if error.diag.message_hint else ""
    return f"{error.diag.message_primary} (SQLSTATE {error.sqlstate}).{hint}"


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
                click.echo(lines.finalize_line(connection, line).encode())
            except (lines.BadLine, psycopg.DatabaseError) as error:
                failed = True
                reason = describe(error) if isinstance(error, psycopg.Error) else error
                click.echo(f"Line {number}: {reason}", err=True)
                if connection.broken:
                    break
    sys.exit(failed)
