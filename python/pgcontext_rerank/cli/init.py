"""The `init` command, which makes and changes a table's index."""

import sys
from typing import Any

import click

from pgcontext_engine import limits
from pgcontext_engine.errors import not_found

from .. import presets
from ..errors import translated
from ..index.backfill import Backfill
from ..index.target import Target
from .embed import embed_once
from .shared import backend_for_tables, connect, dsn_option, progress_bar

ROW_SECURITY_WARNING = (
    "The index is not complete: row-level security applies to this role, so only the rows that it may "
    "read were indexed. A search reads the text of the others. To index them all, connect as a role "
    "that bypasses it."
)


@click.command()
@click.argument("table_name", metavar="TABLE")
@click.argument("more_columns", nargs=-1, metavar="")
@click.option(
    "--text",
    multiple=True,
    metavar="COLUMN...",
    help="The columns to search. All but the last are the title.",
)
@click.option("--language", help="A text search configuration. By default, english.")
@click.option(
    "--tenant-column",
    metavar="COLUMN",
    help="Make each search require a tenant, and show only its rows.",
)
@click.option(
    "--dimensions",
    type=click.IntRange(1, limits.DIMENSIONS),
    help="The embedder's number of dimensions, for an HNSW index where no policy applies.",
)
@click.option(
    "--models",
    type=click.Choice([*presets.PRESETS, presets.NONE]),
    help="Download this pair of models, for searches by the table's name. With --apply, also embed.",
)
@click.option("--schema", help="An existing schema for the index. By default, it gets its own.")
@click.option(
    "--allow-published", is_flag=True, help="Go on though a publication will take in the index."
)
@click.option("--drop", is_flag=True, help="Remove the index, with its vectors and its triggers.")
@click.option("--apply", is_flag=True, help="Run the migration too, and index the rows.")
@dsn_option
def init(
    dsn: str,
    table_name: str,
    text: tuple[str, ...],
    more_columns: tuple[str, ...],
    drop: bool,
    apply: bool,
    **options: Any,
) -> None:
    """Print the migration that gives TABLE a search index. With --apply, also build or repair it."""
    from ..index import legacy_columns, script  # No other command needs its templates.

    text_columns = list(dict.fromkeys(text + more_columns))
    if drop and (text_columns or any(options.values())):
        raise click.UsageError("--drop takes no columns and no options of the index.")
    with connect(dsn) as connection, translated():
        target = Target(connection, table_name)
        text_columns = text_columns or (target.index.text_columns if target.index else [])
        if not (drop or text_columns) or (more_columns and not text):
            raise click.UsageError("Name the columns to search, with --text.")
        migration = (
            script.drop(target)
            if drop
            else script.create(target, script.IndexOptions(text_columns, **options))
        )
        # A failed download should leave the database as it is.
        if (name := options["models"]) in presets.PRESETS:
            presets.manifest(presets.get(name).embedder)
            presets.manifest(presets.get(name).reranker)
        # Hundreds of lines that need no reading would push the progress off the screen.
        is_watched = apply and not drop and sys.stdout.isatty()
        for part in legacy_columns.advice(target) if is_watched else [migration]:
            click.echo(part)
        if not apply:
            return
        with connection.transaction():
            for statement in script.statements(migration):
                connection.execute(statement.encode())
        click.echo("Applied.", err=True)
        if drop:
            return
        target = Target(connection, table_name)
        _build(backfill_of(target))
        for statement in script.missing_indexes(target):
            click.echo(statement, err=True)
            connection.execute(statement.encode())
    if target.index and target.index.preset:
        embed_once(dsn, None, backend_for_tables([table_name]), table_name)


def backfill_of(target: Target) -> Backfill:
    if target.index is None:
        raise not_found(f"{target.table.title} has no index", "`pgcontext-rerank init` makes one.")
    return Backfill(target.session, target.index)


def _build(backfill: Backfill) -> None:
    with progress_bar("Indexing") as progress:
        backfill.run(progress, verify=True)
    click.echo(f"Indexed {backfill.indexed} rows.", err=True)
    if backfill.locked:
        click.echo(
            f"{backfill.locked} were being written, and are left to their triggers.", err=True
        )
    if backfill.is_under_policies:
        click.echo(ROW_SECURITY_WARNING, err=True)
