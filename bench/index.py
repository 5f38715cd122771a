"""What an index costs a live table: waits during `init`, writes against 0.2.0, and chunks embedded again."""

import random
import re
import statistics
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import click
import psycopg

from tools import releases
from tools.cluster import Cluster, throwaway

from .data import Data, folder_argument
from .search import INIT, run_command

Connection = psycopg.Connection[Any]
Rows = list[tuple[str, str]]

TABLE = "CREATE TABLE {} (id serial PRIMARY KEY, title text, body text, views int DEFAULT 0)"
LIVE_ROWS = 100_000
ROUNDS = 5


def workloads(data: Data) -> dict[str, Rows]:
    papers = list(data.corpus.values())
    long = [
        (papers[n][0], "\n\n".join(body for _, body in papers[n : n + 20]))
        for n in range(0, 800, 20)
    ]
    tagged = r'<a class="xref" href="page.html#\1">\1</a>'
    return {
        "100 bytes": [(title[:20], body[:80]) for title, body in papers[:3000]],
        "abstracts": papers[:700],
        "30 KB": long,
        "HTML": [
            (title, re.sub(r"\b(\w{12,})", tagged, f"<p>{body}</p>").replace("\n\n", "</p>\n<p>"))
            for title, body in long[:25]
        ],
    }


def copy(connection: Connection, table: str, rows: Rows) -> None:
    with connection.cursor().copy(f"COPY {table} (title, body) FROM STDIN") as stream:
        for row in rows:
            stream.write_row(row)


def insert(connection: Connection, table: str, rows: Rows) -> None:
    for row in rows:
        connection.execute(f"INSERT INTO {table} (title, body) VALUES (%s, %s)", row)


def count_views(connection: Connection, table: str, rows: Rows) -> None:
    for key in list(range(1, len(rows) + 1)) * 25:
        connection.execute(f"UPDATE {table} SET views = views + 1 WHERE id = %s", [key])


def ratio(
    connection: Connection,
    write: Callable[[Connection, str, Rows], None],
    rows: Rows,
    tables: list[str],
    rounds: int,
) -> str:
    """The two tables take turns."""
    seconds: list[list[float]] = [[], []]
    for _ in range(rounds):
        for table, times in zip(tables, seconds, strict=True):
            started = time.perf_counter()
            write(connection, table, rows)
            times.append(time.perf_counter() - started)
    ours, other = map(statistics.median, seconds)
    return f"{ours / other:.2f} times ({ours * 1000:.0f} ms against {other * 1000:.0f} ms)"


def measure_writes(cluster: Cluster, admin: Connection, data: Data) -> None:
    for table in ("plain", "indexed", "earlier"):
        admin.execute(TABLE.format(table))
    run_command(cluster.dsn(), "init", "indexed", *INIT)
    with tempfile.TemporaryDirectory() as name:
        releases.run_command(
            releases.checkout("0.2.0", Path(name)), cluster.dsn(), "init", "earlier", *INIT
        )
    texts = workloads(data)
    for table in ("plain", "indexed"):
        copy(admin, table, texts["30 KB"])
    update = ratio(admin, count_views, texts["30 KB"], ["indexed", "plain"], 5 * ROUNDS)
    click.echo(f"An update that leaves 30 KB of text alone, against no index: {update}")
    for name, rows in texts.items():
        for write in (insert, copy):
            measured = ratio(admin, write, rows, ["indexed", "earlier"], ROUNDS)
            click.echo(f"{write.__name__.upper()} of {name}, against 0.2.0: {measured}")


def measure_edits(admin: Connection, data: Data) -> None:
    """Insert a sentence of another paper at a random sentence's end, and count the chunks that are new."""
    chance, texts, counts = random.Random(0), workloads(data), []
    digests = "SELECT ARRAY(SELECT digest FROM pgcontext_indexed.chunks WHERE key0 = %s)"
    for key, (_, body) in list(enumerate(texts["30 KB"], 1)) * 5:
        at = chance.choice([each.end() for each in re.finditer(r"\. ", body)])
        sentence = chance.choice(texts["abstracts"])[1].partition(". ")[0][:300]
        versions = []
        for text in (body, f"{body[:at]}{sentence}. {body[at:]}"):
            admin.execute("UPDATE indexed SET body = %s WHERE id = %s", [text, key])
            ((found,),) = admin.execute(digests, [key])
            versions.append(set(found))
        counts.append(len(versions[1] - versions[0]))
    click.echo(
        f"Chunks to embed after one inserted sentence: median {statistics.median(counts):.0f}, "
        f"mean {statistics.fmean(counts):.1f}, most {max(counts)}, of about {len(versions[0])}"
    )


def measure_waits(cluster: Cluster, admin: Connection, data: Data) -> None:
    papers, is_done = list(data.corpus.values()), threading.Event()
    admin.execute(TABLE.format("live"))
    copy(admin, "live", [papers[n % len(papers)] for n in range(LIVE_ROWS)])
    admin.execute("VACUUM ANALYZE live")

    def longest(sql: str) -> float:
        chance, seconds = random.Random(sql), 0.0
        with cluster.connect() as connection:
            while not is_done.wait(0.002):
                started = time.perf_counter()
                connection.execute(sql, [chance.randint(1, LIVE_ROWS)])
                seconds = max(seconds, time.perf_counter() - started)
        return seconds * 1000

    with ThreadPoolExecutor(2) as pool:
        read = pool.submit(longest, "SELECT body FROM live WHERE id = %s")
        write = pool.submit(longest, "UPDATE live SET body = body || ' Edited.' WHERE id = %s")
        started = time.perf_counter()
        try:
            run_command(cluster.dsn(), "init", "live", *INIT)
        finally:
            is_done.set()
    sizes = "SELECT pg_total_relation_size('pgcontext_live.chunks') / 1000000, pg_table_size('live') / 1000000"
    ((index_size, table_size),) = admin.execute(sizes)
    click.echo(
        f"init on {LIVE_ROWS:,} abstracts took {time.perf_counter() - started:.0f} s, and made {index_size} MB "
        f"beside {table_size} MB. The longest read took {read.result():.0f} ms, and write {write.result():.0f} ms"
    )


@click.command(help=__doc__)
@folder_argument
@click.option(
    "--waits/--no-waits", default=True, help="Measuring the waits takes most of the time."
)
def main(folder: Path, waits: bool) -> None:
    data = Data(folder)
    with throwaway() as cluster, cluster.connect() as admin:
        if cluster.installation.has_pgvector:
            admin.execute("CREATE EXTENSION vector")
        measure_writes(cluster, admin, data)
        measure_edits(admin, data)
        if waits:
            measure_waits(cluster, admin, data)


if __name__ == "__main__":
    main()
