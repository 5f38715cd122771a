"""The `pgcontext-rerank` command."""

import sys
from pathlib import Path
from typing import Any

import click
import psycopg

from . import install as installer
from . import lines
from .doctor import examine
from .errors import RerankError, describe
from .statements import fetch

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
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


@main.command("eval")
@click.argument("retriever")
@click.argument("judgments", type=click.Path(exists=True, path_type=Path))
@click.option("--queries", type=FILE, help="The queries, unless JUDGMENTS holds their text.")
@click.option("--split", default="test", help="Which judgments of a BEIR folder.")
@click.option("--encoding", default="utf-8-sig", show_default="UTF-8", help="Of the files.")
@click.option("--role", help="Search as this role.")
@click.option("--args", default="{}", help="The retriever's other arguments, as JSON.")
@click.option("--query-args", type=FILE, help="JSON lines of arguments for each query, by _id.")
@click.option(
    "--depth",
    "depths",
    type=click.IntRange(1),
    multiple=True,
    help="Candidates to rerank. Repeatable.",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
@click.option(
    "--report", type=click.Path(dir_okay=False, path_type=Path), help="Write an HTML page."
)
@dsn_option
def evaluate(dsn: str, **options: Any) -> None:
    """Compare a retriever with reranking off and on.

    JUDGMENTS is a BEIR folder, a TREC qrels file, or a CSV file with the columns query (or
    query_id), key and relevance.
    """
    from .evaluation.command import run

    with connect(dsn) as connection:
        run(connection, **options)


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
