"""How much a large call, or a table being embedded, slows someone else's search."""

import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import click
import psycopg

from pgcontext_rerank import Search
from tools import models
from tools.cluster import throwaway
from tools.front import COMMAND

from .data import Data, folder_argument
from .search import run_command

INIT = "init papers --text title body --dimensions 384 --apply"
LARGE_CALL = """
    SELECT count(*) FROM pgcontext.rerank('papers', 'text', %s, %s::bigint[], 'minilm', timeout_millis => 60000)"""
LONGEST = "SELECT id FROM papers WHERE id > 0 ORDER BY length(body) DESC LIMIT 512"
CREATE_SEARCHES = """
    SELECT pgcontext.create_search('found', 'papers', ARRAY['title', 'body'], words_column => 'words',
        reranker => 'minilm');
    SELECT pgcontext.create_search('filled', 'papers', ARRAY['title', 'body'], words_column => 'words',
        embedder => 'minilm')"""


def time_searches(reader: psycopg.Connection[Any], questions: list[str]) -> tuple[list[float], int]:
    """The seconds of each, and how many were not reranked."""
    search, seconds, refused = Search.registered("found"), [], 0
    for question in questions:
        started = time.perf_counter()
        refused += search.run(reader, question).status != "reranked"
        seconds.append(time.perf_counter() - started)
    return seconds, refused


@click.command(help=__doc__)
@folder_argument
@click.option("--queries", "count", default=40)
def main(folder: Path, count: int) -> None:
    data = Data(folder)
    questions = [query.text for query in data.queries[:count]]
    manifests = ["--manifest", models.imported(), "--manifest", models.imported(models.EMBEDDER)]
    with throwaway() as cluster, cluster.connect() as admin:
        data.create_table(admin)
        address, log = f"unix:{cluster.folder}/worker", cluster.folder / "worker.log"
        with models.serving(address, log, *manifests), cluster.connect(user="reader") as reader:
            for kind in ("reranker", "embedder"):
                admin.execute(f"SELECT pgcontext.register_{kind}('minilm', %s)", [address])
            run_command(cluster.dsn(), *INIT.split())
            admin.execute(CREATE_SEARCHES)
            keys = [key for (key,) in admin.execute(LONGEST)]
            time_searches(reader, questions[:3])
            alone, _ = time_searches(reader, questions)
            click.echo(f"Alone, a search takes {statistics.median(alone) * 1000:.0f} ms.")

            def report(what: str) -> None:
                seconds, refused = time_searches(reader, questions)
                ratios = [beside / own for beside, own in zip(seconds, alone, strict=True)]
                click.echo(
                    f"Beside {what}: {statistics.median(ratios):.2f}× (median), "
                    f"{max(ratios):.2f}× (worst), {refused} of {count} refused."
                )

            with ThreadPoolExecutor(1) as pool:
                large = pool.submit(admin.execute, LARGE_CALL, [questions[0], keys])
                time.sleep(1)
                report("a call of 512 long texts")
                if large.done():
                    raise click.ClickException("The large call ended too soon.")
                large.result()
            with subprocess.Popen([COMMAND, "embed", "filled", "--dsn", cluster.dsn()]) as filling:
                time.sleep(3)
                report("a table being embedded")
                if filling.poll() is not None:
                    raise click.ClickException("The embedding ended too soon.")
                filling.terminate()


if __name__ == "__main__":
    main()
