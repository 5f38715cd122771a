"""The `eval` command."""

from pathlib import Path
from typing import Any

import click

from ..database.identity import Identity
from .shared import FILE, config_option, dsn_option, identity_options, open_backend, read_config


@click.command("eval")
@click.argument("retriever")
@click.argument("judgments", type=click.Path(exists=True, path_type=Path))
@click.option("--queries", type=FILE, help="The queries, unless JUDGMENTS holds their text.")
@click.option("--split", default="test", help="Which split of a BEIR folder to use.")
@click.option("--encoding", default="utf-8-sig", show_default="UTF-8", help="The files' encoding.")
@click.option(
    "--key-column", metavar="NAME", help="The column of the judged keys, such as a document ID."
)
@click.option("--against", metavar="RETRIEVER", help="Compare with this, not stage by stage.")
@identity_options
@click.option("--args", default="{}", help="The retriever's other arguments, as JSON.")
@click.option("--query-args", type=FILE, help="JSON lines of arguments for each query, by _id.")
@click.option(
    "--depth",
    "depths",
    type=click.IntRange(1),
    multiple=True,
    help="How many candidates to rerank, up to the retriever's own depth. Repeatable.",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
@click.option(
    "--report", type=click.Path(dir_okay=False, path_type=Path), help="Write an HTML page."
)
@config_option
@dsn_option
def evaluate(
    dsn: str,
    role: str | None,
    tenant: str | None,
    settings: dict[str, str],
    config: Path | None,
    **options: Any,
) -> None:
    """Measure how much each stage of a retriever improves the ranking, on judged queries.

    JUDGMENTS is a CSV file with the columns query (or query_id), key and relevance, such as the
    console downloads. It may also be a BEIR folder, TREC qrels, or JSON.
    """
    from ..evaluation.command import EvalOptions, run

    identity = Identity(role, settings=settings, tenant=tenant)
    with open_backend(dsn, identity, read_config(config), options["retriever"]) as (
        _,
        session,
        backend,
    ):
        run(backend, session, EvalOptions(**options))
