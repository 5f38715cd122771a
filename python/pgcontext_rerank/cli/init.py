"""The `init` command."""

from typing import Any

import click

from pgcontext_engine import limits

from .. import migration
from ..errors import translated
from ..migration.target import Target
from .shared import connect, dsn_option


@click.command()
@click.argument("table_name", metavar="TABLE")
@click.argument("more_columns", nargs=-1, metavar="")
@click.option(
    "--text", multiple=True, required=True, metavar="COLUMN...", help="The columns to search."
)
@click.option("--language", help="A text search configuration. By default, english.")
@click.option(
    "--dimensions",
    type=click.IntRange(1, limits.DIMENSIONS),
    help="Add a vector column with the embedding model's number of dimensions.",
)
@click.option("--vector-column", metavar="COLUMN", help="A column of your own for `embed` to fill.")
@click.option("--apply", is_flag=True, help="Run the migration as well as printing it.")
@dsn_option
def init(
    dsn: str, text: tuple[str, ...], more_columns: tuple[str, ...], apply: bool, **options: Any
) -> None:
    """Print the migration that prepares TABLE for search."""
    text_columns = list(dict.fromkeys(text + more_columns))
    with connect(dsn) as connection, translated():
        script = migration.script(Target(connection, text_columns=text_columns, **options))
        click.echo(script)
        if apply:
            connection.execute(script.encode())
            click.echo("Applied.", err=True)
