"""The `pgcontext-rerank` command."""

import importlib.util
import json
import os
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

import click
import msgspec
import psycopg
from psycopg import sql
from rich.console import Console

from pgcontext_engine import limits

from . import install as installer
from . import lines, retrievers
from .doctor import examine
from .errors import RerankError, describe, translated
from .results import Retrieved
from .statements import fetch, role_name

QUERY_PARAM = "SELECT pgcontext.describe_retriever(%(name)s) #>> '{definition,query_param}'"
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
role_option = click.option(
    "--role", type=role_name, metavar="ROLE", help="Act as this role, not the one that logs in."
)
dsn_option = click.option(
    "--dsn", default="", help="A connection string. By default, libpq's PG* variables apply."
)


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (RerankError, psycopg.Error) as error:
            raise click.ClickException(describe(error)) from None


def connect(dsn: str, role: str | None = None) -> psycopg.Connection[Any]:
    try:
        connection = psycopg.connect(dsn, autocommit=True, client_encoding="utf8")
    except psycopg.ProgrammingError:  # Its message quotes the string, password and all.
        raise click.BadParameter("it is not a connection string", param_hint="--dsn") from None
    if role:
        connection.execute(sql.SQL("SET ROLE {}").format(sql.Identifier(role)))
    return connection


def _console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, highlight=False, soft_wrap=stderr)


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
@click.argument("table")
@click.argument("more_columns", nargs=-1, metavar="")
@click.option(
    "--text", multiple=True, required=True, metavar="COLUMN...", help="The columns to search."
)
@click.option("--language", help="A text search configuration. By default, english.")
@click.option(
    "--dimensions",
    type=click.IntRange(1, limits.DIMENSIONS),
    help="The embedding model's, to add a column for its vectors.",
)
@click.option("--vector-column", default="search_vector", help="To keep up a column of your own.")
@click.option("--apply", is_flag=True, help="Run the migration, besides printing it.")
@dsn_option
def init(
    dsn: str,
    table: str,
    text: tuple[str, ...],
    more_columns: tuple[str, ...],
    apply: bool,
    **options: Any,
) -> None:
    """Print the migration that prepares TABLE for search."""
    from .migration import Migration, Wishes

    with connect(dsn) as connection, translated():
        wishes = Wishes(table, list(dict.fromkeys(text + more_columns)), **options)
        migration = Migration(connection, wishes).text()
        click.echo(migration)
        if apply:
            connection.execute(migration.encode())
            click.echo("Applied.", err=True)


@main.command()
@click.argument("search")
@click.option("--follow", is_flag=True, help="Keep running, and embed rows as they change.")
@role_option
@dsn_option
def embed(dsn: str, search: str, follow: bool, role: str | None) -> None:
    """Give a vector to each row of SEARCH that waits for one.

    The exit status is 1 if any still waits at the end.
    """
    from .filling import Filling

    _require_extension(dsn)
    with connect(dsn, role) as connection:
        filling = Filling(connection, search, _console(stderr=True))
        if follow:
            filling.follow()
        still_waiting = filling.run()
    click.echo(filling.report())
    if others := max(still_waiting - len(filling.failed), 0):
        click.echo(
            f"{others} still wait: they are locked, keep changing, or this role may not update them."
        )
    sys.exit(int(bool(still_waiting or filling.failed)))


@main.command()
@click.argument("search")
@click.argument("question")
@click.option(
    "--top-n", type=click.IntRange(1, limits.BRANCH_ROWS), help="How many rows. By default, 10."
)
@click.option("--filter", "filter_json", metavar="JSON", help="Which rows to search.")
@click.option(
    "--json", "as_json", is_flag=True, help="Print the whole answer, as retrieve() gives it."
)
@role_option
@dsn_option
def search(
    dsn: str,
    search: str,
    question: str,
    top_n: int | None,
    filter_json: str | None,
    as_json: bool,
    role: str | None,
) -> None:
    """Ask SEARCH a QUESTION, and show the best rows."""
    from . import hits

    try:
        row_filter = None if filter_json is None else json.loads(filter_json)
    except ValueError:
        row_filter = None
    if filter_json is not None and not isinstance(row_filter, dict):
        raise click.BadParameter("it must be a JSON object", param_hint="--filter")
    _require_extension(dsn)
    with connect(dsn, role) as connection:
        parameter = fetch(connection, (QUERY_PARAM, {"name": search})) or "q"
        options: retrievers.Options = {"max_rows": top_n, "filter": row_filter}
        answer = fetch(connection, retrievers.statement(search, {parameter: question}, options))
    if as_json:
        click.echo(answer.encode())
    else:
        hits.show(msgspec.json.decode(answer, type=Retrieved), _console())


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
@role_option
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
def evaluate(dsn: str, role: str | None, **options: Any) -> None:
    """Compare a retriever with reranking off and on.

    JUDGMENTS is a BEIR folder, a TREC qrels file, or a CSV file with the columns query (or
    query_id), key and relevance.
    """
    from .evaluation.command import run

    _require_extension(dsn)
    with connect(dsn, role) as connection:
        run(connection, **options)


@main.command()
@dsn_option
def doctor(dsn: str) -> None:
    """Check the server, the extension, each registration and each model."""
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


def _require_server_extra() -> None:
    if not all(map(importlib.util.find_spec, ("fastapi", "jwt", "mcp", "psycopg_pool", "uvicorn"))):
        raise click.ClickException("This needs the package's extra, as in: pip install '.[server]'")


def _require_extension(dsn: str) -> None:
    asked = "SELECT extversion FROM pg_catalog.pg_extension WHERE extname = 'pgcontext_rerank'"
    with connect(dsn) as connection:
        installed = fetch(connection, (asked, {}))
    if installed != (ours := version("pgcontext-rerank")):
        problem = f"has extension {installed}, not {ours}" if installed else "lacks the extension"
        raise click.ClickException(f"The database {problem}. Run `pgcontext-rerank doctor`.")


@main.command()
@role_option
@dsn_option
def mcp(dsn: str, role: str | None) -> None:
    """Offer the retrievers as MCP tools, on standard input and output."""
    _require_server_extra()
    from .server import commands

    _require_extension(dsn)
    commands.serve_stdio(dsn, role)


@main.command()
@click.option("--host", default="127.0.0.1", help="Beyond loopback, put TLS in front.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000)
@click.option("--pool-size", type=click.IntRange(1), default=10, help="Database connections.")
@click.option("--jwks", metavar="FILE_OR_URL", help="Public keys, instead of PGCONTEXT_JWT_SECRET.")
@click.option("--jwt-audience", help="Accept only tokens with this aud claim.")
@dsn_option
def serve(
    dsn: str, host: str, port: int, pool_size: int, jwks: str | None, jwt_audience: str | None
) -> None:
    """Serve the HTTP API, MCP at /mcp, and the console at /.

    Each request needs a JWT whose role claim names a role granted to the one that logs in.
    """
    _require_server_extra()
    from .server import commands

    tokens = commands.verifier(os.environ.get("PGCONTEXT_JWT_SECRET"), jwks, jwt_audience)
    _require_extension(dsn)
    commands.serve_http(dsn, tokens, host, port, pool_size)
