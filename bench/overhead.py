"""What the database side costs, with a scorer that costs nothing. Ratios from one run."""

import itertools
import random
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import click
import msgspec
import psycopg

from tools import models
from tools.cluster import Cluster, throwaway

Connection = psycopg.Connection[Any]
Work = Callable[[Connection, list[int]], object]
SMALL, LARGE = 10_000, 1_000_000
CALLS_PER_TURN = 20
WARM_ROWS = 2500
QUERY = "refunds take"


def create_table(admin: Connection, name: str, rows: int) -> None:
    admin.execute(f"""
        CREATE TABLE {name} (id bigint PRIMARY KEY, tenant text, body text);
        INSERT INTO {name} SELECT n, 'reader', repeat(left(md5(n::text), 6) || ' ', 50)
        FROM generate_series(1, {rows}) n;
        ALTER TABLE {name} ENABLE ROW LEVEL SECURITY;
        CREATE POLICY own ON {name} USING (tenant = current_user);
        GRANT SELECT ON {name} TO reader;
        SELECT pgcontext.create_collection('{name}', '{name}');
        SELECT pgcontext.register_semantic_rerank_source('{name}', 'body', 'body')""")
    admin.execute(f"VACUUM ANALYZE {name}")


def searches(rows: int, count: int) -> Iterator[list[int]]:
    """Each call names other rows than the last, all of which stay in shared buffers."""
    generator = random.Random(0)
    return itertools.cycle(
        [generator.sample(range(1, rows), count) for _ in range(WARM_ROWS // count)]
    )


def rerank(connection: Connection, keys: list[int], table: str = "large") -> None:
    sql = "SELECT key, score FROM pgcontext.rerank(%s, 'body', %s, %s::bigint[], 'free')"
    assert connection.execute(sql, [table, QUERY, keys]).fetchall()


def prepare_and_finalize(connection: Connection, keys: list[int]) -> None:
    sql = "SELECT pgcontext.prepare_semantic_rerank('large', 'body', %s, %s, 'fixture', 7)::text"
    envelope = msgspec.json.decode(connection.execute(sql, [QUERY, str(keys)]).fetchall()[0][0])
    response = {key: envelope[key] for key in ("version", "request_id", "model", "model_revision")}
    response["scores"] = [{"occurrence_id": n, "score": 1 / (n + 2)} for n in range(1, 51)]
    line = msgspec.json.encode(response).decode()
    connection.execute("SELECT pgcontext.finalize_worker_line(%s)::text", [line]).fetchall()


def bare_select(connection: Connection, keys: list[int]) -> None:
    connection.execute(
        "SELECT id, body FROM large WHERE id = ANY (%s::bigint[])", [keys]
    ).fetchall()


def median_millis(trials: dict[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """Rounds take the trials in turn, so that a slow moment hurts all alike."""
    samples: dict[str, list[float]] = {name: [] for name in trials}
    for _ in range(rounds):
        for name, trial in trials.items():
            samples[name] += [trial() for _ in range(CALLS_PER_TURN)]
    return {name: statistics.median(seconds) * 1000 for name, seconds in samples.items()}


def measure(cluster: Cluster, reader: Connection, rounds: int) -> dict[str, float]:
    def warm(work: Work, keys: Iterator[list[int]]) -> Callable[[], float]:
        return lambda: timed(work, reader, next(keys))

    def cold(work: Work) -> Callable[[], float]:
        def trial() -> float:
            with cluster.connect(user="reader") as connection:
                return timed(work, connection, next(fifty))

        return trial

    fifty = searches(LARGE, 50)
    same = itertools.repeat(next(fifty))
    warm_trials = {
        "bare SELECT": warm(bare_select, fifty),
        "rerank": warm(rerank, fifty),
        "prepare and finalize": warm(prepare_and_finalize, fifty),
        "bare SELECT, same rows": warm(bare_select, same),
        "rerank, same rows": warm(rerank, same),
        "prepare and finalize, same rows": warm(prepare_and_finalize, same),
        "rerank, 10,000 rows": warm(partial(rerank, table="small"), searches(SMALL, 50)),
        "rerank, 500 candidates": warm(rerank, searches(LARGE, 500)),
    }
    cold_trials = {
        "first empty function": cold(lambda connection, _: connection.execute("SELECT empty()")),
        "first rerank": cold(rerank),
    }
    return median_millis(warm_trials, rounds) | median_millis(cold_trials, max(1, rounds // 10))


def timed(work: Work, connection: Connection, keys: list[int]) -> float:
    started = time.perf_counter()
    work(connection, keys)
    return time.perf_counter() - started


@click.command(help=__doc__)
@click.option("--rounds", default=40)
def main(rounds: int) -> None:
    with throwaway() as cluster, cluster.connect() as admin:
        admin.execute("""
            CREATE EXTENSION pgcontext_rerank CASCADE; CREATE ROLE reader LOGIN;
            ALTER ROLE reader SET synchronous_commit = off;
            CREATE FUNCTION empty() RETURNS void LANGUAGE plpython3u AS 'pass'""")
        create_table(admin, "small", SMALL)
        create_table(admin, "large", LARGE)
        admin.execute("CHECKPOINT")
        address, manifest = (
            f"unix:{cluster.folder}/worker",
            models.fixture(cluster.folder / "model"),
        )
        with (
            models.serving(address, cluster.folder / "worker.log", "--manifest", manifest),
            cluster.connect(user="reader") as reader,
        ):
            admin.execute("SELECT pgcontext.register_reranker('free', %s)", [address])
            reader.prepare_threshold = None
            millis = measure(cluster, reader, rounds)
    for top, bottom, target in (
        ("rerank", "bare SELECT", 20),
        ("prepare and finalize", "bare SELECT", 30),
        ("rerank, same rows", "bare SELECT, same rows", 20),
        ("prepare and finalize, same rows", "bare SELECT, same rows", 30),
        ("rerank", "rerank, 10,000 rows", 1.25),
        ("rerank, 500 candidates", "rerank", 11),
        ("first rerank", "first empty function", 6),
    ):
        ratio = millis[top] / millis[bottom]
        click.echo(
            f"{top} ({millis[top]:.2f} ms) / {bottom} ({millis[bottom]:.2f} ms) = {ratio:.2f}, target {target}"
        )


if __name__ == "__main__":
    main()
