"""`init`, `embed` and `search`."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from pgcontext_engine import limits
from pgcontext_engine.sources.filters import CLAUSES

from .. import arguments, migration
from ..backends.standalone import StandaloneBackend, entries
from ..errors import PermissionDenied, translated
from ..filling import Filling
from ..migration.target import Target, Wishes
from ..results import Retrieved, decode
from . import hits
from .shared import config_option, connect, console, dsn_option, opened, read_config, role_option

MODEL = "A worker's address, or a manifest's path."


@click.command()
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
@click.option("--vector-column", metavar="COLUMN", help="A column of your own for `embed` to fill.")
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
    with connect(dsn) as connection, translated():
        wishes = Wishes(table, list(dict.fromkeys(text + more_columns)), **options)
        script = migration.text(Target(connection, wishes))
        click.echo(script)
        if apply:
            connection.execute(script.encode())
            click.echo("Applied.", err=True)


@click.command()
@click.argument("search")
@click.option("--follow", is_flag=True, help="Keep running, and embed rows as they change.")
@config_option
@role_option
@dsn_option
def embed(dsn: str, search: str, follow: bool, config: Path | None, role: str | None) -> None:
    """Give a vector to each row of SEARCH that waits for one.

    The exit status is 1 if any still waits at the end.
    """
    with opened(dsn, role, read_config(config)) as (connection, session, backend):
        filling = Filling(backend, session, connection.transaction, search, console(stderr=True))
        if follow:
            filling.follow()
        still_waiting = filling.run()
    click.echo(filling.report())
    if others := max(still_waiting - len(filling.failed), 0):
        click.echo(
            f"{others} still wait: they are locked, keep changing, or this role may not update them."
        )
    sys.exit(int(bool(still_waiting or filling.failed)))


@click.command()
@click.argument("search")
@click.argument("question")
@click.option(
    "--top-n", type=click.IntRange(1, limits.BRANCH_ROWS), help="How many rows. By default, 10."
)
@click.option("--filter", "filter_json", metavar="JSON", help="Which rows to search.")
@click.option(
    "--json", "as_json", is_flag=True, help="Print the whole answer, as retrieve() gives it."
)
@click.option(
    "--text",
    "text_columns",
    multiple=True,
    metavar="COLUMN",
    help="A column to search. Repeatable.",
)
@click.option("--reranker", metavar="MODEL", help=MODEL)
@click.option("--embedder", metavar="MODEL", help=MODEL)
@click.option(
    "--key", "key_columns", multiple=True, metavar="COLUMN", help="By default, the primary key."
)
@click.option("--column", "columns", multiple=True, metavar="COLUMN", help="A column to show too.")
@click.option("--language", help="A text search configuration.")
@click.option("--vector-column", metavar="COLUMN", help="By default, the one that init adds.")
@click.option("--allow-external", is_flag=True, help="Let text go to a hosted model.")
@config_option
@role_option
@dsn_option
def search(
    dsn: str,
    search: str,
    question: str,
    top_n: int | None,
    filter_json: str | None,
    as_json: bool,
    config: Path | None,
    role: str | None,
    **table_options: Any,
) -> None:
    """Ask SEARCH a QUESTION, and show the best rows.

    SEARCH is a search in the extension, or in the file that --config names. With --text it is a
    table or a view, and nothing needs to be set up. The options from --text to --allow-external
    are for that.
    """
    row_filter = _read_filter(filter_json)
    settings = arguments.json_round_trip(
        {name: value for name, value in table_options.items() if value}, "an option"
    )
    if settings and (config or "text_columns" not in settings):
        raise click.UsageError("To search a table as it is, give --text, and no --config.")
    backend = read_config(config)
    if settings:
        settings |= {
            "source_table": search,
            "filter_columns": sorted(set(_filter_keys(row_filter))),
        }
        backend = StandaloneBackend(
            [entries.search(None, settings, Path.cwd())], limits.BRANCH_ROWS
        )
    request = arguments.request(search, question=question, max_rows=top_n)
    request = request._replace(filter_json=filter_json)
    with opened(dsn, role, backend) as (_, session, opened_library):
        try:
            answer = opened_library.retrieve(session, request._replace(require_row_security=True))
        except PermissionDenied as error:
            answer = opened_library.retrieve(session, request)  # Any other refusal comes again.
            if not as_json:
                click.echo(f"Warning: {error}, so every row was searched. {error.hint}", err=True)
    if as_json:
        click.echo(answer.encode())
    else:
        hits.show(decode(answer, Retrieved), console())


def _read_filter(text: str | None) -> dict[str, Any] | None:
    if text is None:
        return None
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        document = None
    if not isinstance(document, dict):
        raise click.BadParameter("it must be a JSON object", param_hint="--filter")
    arguments.as_json(document, "--filter")
    return document


def _filter_keys(condition: object) -> Iterator[str]:
    """Those that a filter names. Whoever may search a table as it is may filter by any column."""
    if isinstance(condition, dict):
        if isinstance(key := condition.get("key"), str):
            yield key
        for members in (condition.get(clause) for clause in CLAUSES):
            for member in members if isinstance(members, list) else []:
                yield from _filter_keys(member)
