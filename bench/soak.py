"""Ten minutes of pgbench: does memory stay flat, and do request rows stay bounded?"""

import time
from concurrent.futures import ThreadPoolExecutor

import click
import psutil

from tools import models
from tools.cluster import throwaway

from .overhead import SMALL, create_table

KEYS = "ARRAY(SELECT generate_series(:first::bigint, :first + 49))"
PREPARE = f"""pgcontext.prepare_semantic_rerank(
    'small', 'body', 'q', to_jsonb({KEYS}), 'fixture', 7, 1000, 'allow_fused_fallback')"""
# Nobody calls cleanup, and one script abandons its requests.
SCRIPTS = {
    "rerank": f"SELECT count(*) FROM pgcontext.rerank('small', 'body', 'q', {KEYS}, 'free')",
    "retrieve": "SELECT pgcontext.retrieve('range', jsonb_build_object('q', 'q', 'first', :first::int))",
    "finalize": f"SELECT pgcontext.finalize_semantic_rerank(({PREPARE} ->> 'request_id')::bigint, NULL, 'crash')",
    "abandon": f"SELECT {PREPARE}",
}
RETRIEVER = """{
    "collection": "small", "source": "body", "query_param": "q", "rerank": {"reranker": "free"},
    "params": [{"name": "q", "type": "STRING"}, {"name": "first", "type": "INT"}],
    "branches": [{"name": "range", "sql": "SELECT generate_series(${first}, ${first} + 49)"}]}"""


def private_megabytes(pid: int) -> float:
    memory = psutil.Process(pid).memory_info()
    return float(memory.rss - memory.shared) / 1e6


@click.command(help=__doc__)
@click.option("--minutes", default=10)
@click.option("--rate", default=100, help="Calls a second.")
def main(minutes: int, rate: int) -> None:
    with throwaway() as cluster, cluster.connect() as admin:
        admin.execute("CREATE EXTENSION pgcontext_rerank CASCADE; CREATE ROLE reader LOGIN")
        create_table(admin, "small", SMALL)
        options = [
            "-n",
            "-U",
            "reader",
            "-M",
            "extended",
            "-c",
            "4",
            "-R",
            rate,
            "-T",
            minutes * 60 + 2,
        ]
        for name, sql in SCRIPTS.items():
            (cluster.folder / name).write_text(f"\\set first random(1, {SMALL - 50})\n{sql};\n")
            options += ["-f", cluster.folder / name]
        address, manifest = (
            f"unix:{cluster.folder}/worker",
            models.fixture(cluster.folder / "model"),
        )
        with (
            models.serving(
                address, cluster.folder / "worker.log", "--manifest", manifest
            ) as worker,
            ThreadPoolExecutor() as pool,
        ):
            admin.execute("SELECT pgcontext.register_reranker('free', %s)", [address])
            admin.execute("SELECT pgcontext.register_retriever('range', %s)", [RETRIEVER])
            pgbench, started = (
                pool.submit(cluster.run, "pgbench", *options, "postgres"),
                time.monotonic(),
            )
            click.echo("minute  largest backend  worker    request rows")
            for minute in range(1, minutes + 1):
                time.sleep(started + 60 * minute - time.monotonic())
                if pgbench.done():
                    break
                pids = admin.execute("SELECT pid FROM pg_stat_activity WHERE usename = 'reader'")
                backend = max(private_megabytes(pid) for (pid,) in pids)
                ((rows,),) = admin.execute("SELECT count(*) FROM pgcontext._requests")
                click.echo(
                    f"{minute:6}  {backend:12.1f} MB  {private_megabytes(worker.pid):.1f} MB  {rows:12}"
                )
            click.echo(
                "\n".join(
                    line for line in pgbench.result().splitlines() if line.startswith("number of")
                )
            )


if __name__ == "__main__":
    main()
