"""The `search` command."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import click
from rich.console import Console

from pgcontext_engine import limits
from pgcontext_engine.sources.filters import CLAUSES

from .. import arguments
from ..database.identity import Identity
from ..errors import PermissionDenied
from ..results import Retrieved, decode
from .answers import print_answer
from .shared import (
    backend_for_tables,
    config_option,
    dsn_option,
    identity_options,
    json_object,
    open_backend,
    read_config,
)

MODEL = "A worker's address, or a manifest's path."


@click.command()
@click.argument("search")
@click.argument("question")
@click.argument("more_columns", nargs=-1, metavar="")
@click.option(
    "--top-n", type=click.IntRange(1, limits.BRANCH_ROWS), help="How many rows. By default, 10."
)
@click.option("--filter", "filter_json", metavar="JSON", help="Which rows to search.")
@click.option("--json", "as_json", is_flag=True, help="Print the JSON that retrieve() returns.")
@click.option(
    "--text",
    "text_columns",
    multiple=True,
    metavar="COLUMN...",
    help="The columns to search. All but the last are the title.",
)
@click.option("--reranker", metavar="MODEL", help=MODEL)
@click.option("--embedder", metavar="MODEL", help=MODEL)
@click.option(
    "--key", "key_columns", multiple=True, metavar="COLUMN", help="By default, the primary key."
)
@click.option("--column", "columns", multiple=True, metavar="COLUMN", help="A column to show too.")
@click.option("--tenant-column", metavar="COLUMN", help="By default, the index's.")
@click.option("--language", help="A text search configuration.")
@click.option("--vector-column", metavar="COLUMN", help="A column of your own vectors.")
@click.option("--allow-external", is_flag=True, help="Let text go to a hosted model.")
@config_option
@identity_options
@dsn_option
def search(
    dsn: str,
    search: str,
    question: str,
    more_columns: tuple[str, ...],
    top_n: int | None,
    filter_json: str | None,
    as_json: bool,
    config: Path | None,
    role: str | None,
    tenant: str | None,
    settings: dict[str, str],
    **table_options: Any,
) -> None:
    """Ask SEARCH a QUESTION, and show the best rows.

    SEARCH is a table that has an index, a search in the extension, or one in the file that --config
    names. With --text it is any table or view, and nothing needs to be set up. The options from
    --text to --allow-external make it a table.
    """
    identity = Identity(role, settings=settings, tenant=tenant)
    row_filter = _read_filter(filter_json)
    if more_columns and not table_options["text_columns"]:
        raise click.UsageError("Put the question in quotes.")
    table_options["text_columns"] += more_columns
    given = {name: value for name, value in table_options.items() if value}
    table_settings = arguments.json_round_trip(given, "an option")
    if table_settings and config:
        raise click.UsageError("With --config, put the search's settings in that file.")
    filter_columns = sorted(set(_filter_keys(row_filter)))
    as_table = partial(
        backend_for_tables, settings=table_settings | {"filter_columns": filter_columns}
    )
    standalone = as_table([search]) if table_settings else read_config(config)
    request = arguments.request(search, question=question, max_rows=top_n)
    request = request._replace(filter_json=filter_json)
    with open_backend(dsn, identity, standalone, search, as_table) as (_, session, backend):
        try:
            answer = backend.retrieve(session, request._replace(require_row_security=None))
        except PermissionDenied as error:
            answer = backend.retrieve(session, request)  # Any other denial is raised again here.
            if not as_json:
                click.echo(f"Warning: {error}, so no policy applied. {error.hint}", err=True)
    if as_json:
        click.echo(answer.encode())
    else:
        print_answer(decode(answer, Retrieved), Console(markup=False, highlight=False))


def _read_filter(text: str | None) -> dict[str, Any] | None:
    if text is None:
        return None
    document = json_object(text, "--filter")
    arguments.as_json(document, "--filter")
    return document


def _filter_keys(condition: object) -> Iterator[str]:
    """Yield the keys that a filter uses. A search of a table may filter on any column."""
    if isinstance(condition, dict):
        if isinstance(key := condition.get("key"), str):
            yield key
        for members in (condition.get(clause) for clause in CLAUSES):
            for member in members if isinstance(members, list) else []:
                yield from _filter_keys(member)
