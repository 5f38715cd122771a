"""What share of calls succeed when they arrive faster than the real model can score."""

import random
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click
import numpy as np

from tools import models
from tools.cluster import throwaway

from .data import Data, folder_argument

LOAD = 1.5
# A call may wait for this many times what it would take alone.
PATIENCE = 5
RERANK = """
    SELECT DISTINCT degraded_reason FROM pgcontext.rerank(
        'papers', 'start', %s, %s::bigint[], 'minilm',
        failure_policy => 'allow_fused_fallback', timeout_millis => %s)"""


@click.command(help=__doc__)
@folder_argument
@click.option("--calls", default=200)
def main(folder: Path, calls: int) -> None:
    data, own = Data(folder), threading.local()
    work = data.workload(None, calls)
    with throwaway() as cluster, cluster.connect() as admin:
        data.create_table(admin)
        admin.execute(
            "SELECT pgcontext.register_semantic_rerank_source('papers', 'start', 'body', NULL, 350)"
        )

        def call(index: int, timeout_millis: int) -> tuple[str | None, float]:
            if not hasattr(own, "connection"):
                own.connection = cluster.connect(user="reader")
            query, keys, _ = work[index]
            started = time.perf_counter()
            ((reason,),) = own.connection.execute(RERANK, [query.text, keys, timeout_millis])
            return reason, time.perf_counter() - started

        address = f"unix:{cluster.folder}/worker"
        with models.serving(
            address, cluster.folder / "worker.log", "--manifest", models.imported()
        ):
            admin.execute("SELECT pgcontext.register_reranker('minilm', %s)", [address])
            alone = statistics.mean(call(index, 60_000)[1] for index in range(20))
            generator = random.Random(0)
            gaps = np.array([generator.expovariate(1) for _ in work])
            with ThreadPoolExecutor(32) as pool:
                futures = []
                for index, gap in enumerate(gaps / gaps.mean() * alone / LOAD):
                    futures.append(pool.submit(call, index, round(PATIENCE * alone * 1000)))
                    time.sleep(gap)
    failures = [seconds for reason, seconds in (each.result() for each in futures) if reason]
    p50, p95 = np.percentile(failures, [50, 95]) / alone
    click.echo(
        f"At {LOAD:.0%} of capacity, {1 - len(failures) / len(work):.0%} of {len(work)} calls succeeded."
    )
    fast = sum(seconds < alone / 4 for seconds in failures)
    click.echo(f"{fast} of {len(failures)} failures came within a quarter of a call's time.")
    click.echo(
        f"Failures took {p50:.2f}× (p50) and {p95:.2f}× (p95) the {alone:.2f} s of a call alone."
    )


if __name__ == "__main__":
    main()
