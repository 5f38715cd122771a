"""Searches without the extension, against the same through it, over a link with 2 ms of delay.

The one database has no PL/Python, and its owner is no superuser. It fails if any answer differs.
"""

import statistics
import time
from pathlib import Path

import click
import psycopg

from pgcontext_rerank import Search
from tools.cluster import Cluster
from tools.slow_link import slow_link

from .data import Data, folder_argument
from .search import INIT, PAPERS, SEARCHES, fill, run_command, searches

DELAY_SECONDS = 0.002


def prepare_bare_database(cluster: Cluster, data: Data, config: Path) -> None:
    with cluster.connect() as admin:
        admin.execute("CREATE ROLE keeper LOGIN")
        admin.execute("CREATE DATABASE bare OWNER keeper TEMPLATE template0")
    if cluster.installation.has_pgvector:  # A managed host lets any owner add it.
        with cluster.connect("bare") as admin:
            admin.execute("CREATE EXTENSION vector")
    dsn = cluster.dsn("bare", "keeper")
    with psycopg.connect(dsn, autocommit=True) as keeper, cluster.connect() as admin:
        keeper.execute(PAPERS)
        fill(keeper, data)
        run_command(dsn, "init", "papers", *INIT)
        run_command(dsn, "embed", "s3", "--config", str(config))
        with (
            keeper.cursor().copy("COPY pgcontext_papers.vectors TO STDOUT") as source,
            admin.cursor().copy("COPY pgcontext_papers.vectors FROM STDIN") as target,
        ):
            for part in source:
                target.write(part)
        for each in (keeper, admin):
            each.execute("VACUUM ANALYZE papers, pgcontext_papers.chunks, pgcontext_papers.vectors")


def write_config(cluster: Cluster) -> Path:
    lines = []
    for number, models in enumerate(SEARCHES.values()):
        lines += [
            f"[searches.s{number}]",
            'source_table = "papers"',
            'text_columns = ["title", "body"]',
        ]
        for kind, model in zip(("embedder", "reranker"), models, strict=True):
            lines += [f'{kind} = "unix:{cluster.folder}/worker"'] if model else []
    path = cluster.folder / "searches.toml"
    path.write_text("\n".join(lines))
    return path


@click.command(help=__doc__)
@folder_argument
@click.option("--queries", "count", default=50, help="How many of the first queries.")
def main(folder: Path, count: int) -> None:
    data = Data(folder)
    data.queries = data.queries[:count]
    with searches(data) as cluster, slow_link(cluster.folder, DELAY_SECONDS) as link:
        config = write_config(cluster)
        prepare_bare_database(cluster, data, config)
        with (
            psycopg.connect(cluster.dsn(user="reader"), host=str(link.folder)) as with_extension,
            psycopg.connect(cluster.dsn("bare", "reader"), host=str(link.folder)) as bare,
        ):
            for number, title in enumerate(SEARCHES):
                hosts = [
                    (Search.registered(f"s{number}"), with_extension),
                    (Search.from_config(config, f"s{number}"), bare),
                ]
                millis: tuple[list[float], list[float]] = [], []
                trips, same = [], 0
                for query in data.queries:
                    answers = []
                    for (search, connection), times in zip(hosts, millis, strict=True):
                        started, before = time.perf_counter(), link.round_trips
                        hits = search.run(connection, query.text)
                        times.append((time.perf_counter() - started) * 1000)
                        answers.append([(each.key, each.score, each.passage) for each in hits])
                    trips.append(link.round_trips - before)
                    same += answers[0] == answers[1] != []
                inside, outside = map(statistics.median, millis)
                click.echo(
                    f"{title:32} same: {same} of {len(data.queries)}   {inside:.0f} ms with, {outside:.0f} ms "
                    f"without ({outside / inside:.2f}x)   round trips: {statistics.median(trips):.0f}, "
                    f"first {trips[0]}"
                )
                if same < len(data.queries):
                    raise click.ClickException("The two hosts disagree.")


if __name__ == "__main__":
    main()
