"""Ten minutes of pgbench, with `embed --follow` beside it, and an index that is built again a few times.

It fails if a call does, if memory grows, or if a row is left without its chunks or its vector.
"""

import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import click
import psutil

from tools import models
from tools.cluster import Cluster, throwaway
from tools.front import COMMAND

from .overhead import SMALL, Connection, create_table
from .search import run_command

NOTES, LETTERS = 200, 1000
MOST_GROWTH = 1.1
KEYS = "ARRAY(SELECT generate_series(:first::bigint, :first + 49))"
PREPARE = f"""pgcontext.prepare_semantic_rerank(
    'small', 'body', 'q', to_jsonb({KEYS}), 'fixture', 7, 1000, 'allow_fused_fallback')"""
# Nobody calls cleanup, and one script abandons its requests. Each has its weight.
SCRIPTS = {
    "rerank@5": f"SELECT count(*) FROM pgcontext.rerank('small', 'body', 'q', {KEYS}, 'free')",
    "retrieve@5": "SELECT pgcontext.retrieve('range', jsonb_build_object('q', 'q', 'first', :first::int))",
    "finalize@5": f"SELECT pgcontext.finalize_semantic_rerank(({PREPARE} ->> 'request_id')::bigint, NULL, 'crash')",
    "abandon@5": f"SELECT {PREPARE}",
    "search@2": "SELECT 1 / count(*) FROM pgcontext.search('notes', 'note ' || :first::int)",
    "embed@1": "SELECT pgcontext.embed('mini', 'note ' || :first::int) IS NULL",
    "edit@1": f"UPDATE notes SET body = 'note ' || :first::int WHERE id = mod(:first::int, {NOTES})",
    "rewrite@2": f"UPDATE letters SET body = letter(:first::int) WHERE id = mod(:first::int, {LETTERS})",
}
RETRIEVER = """{
    "collection": "small", "source": "body", "query_param": "q", "rerank": {"reranker": "free"},
    "params": [{"name": "q", "type": "STRING"}, {"name": "first", "type": "INT"}],
    "branches": [{"name": "range", "sql": "SELECT generate_series(${first}, ${first} + 49)"}]}"""
TABLE = f"""
    CREATE TABLE notes (id int PRIMARY KEY, body text);
    INSERT INTO notes SELECT n, 'note ' || n FROM generate_series(0, {NOTES - 1}) n;
    ALTER TABLE notes ENABLE ROW LEVEL SECURITY;
    CREATE POLICY even ON notes USING (mod(id, 2) = 0);
    CREATE TABLE letters (id int PRIMARY KEY, body text);
    CREATE FUNCTION letter(n int) RETURNS text RETURN repeat('Letter ' || n || '. ', 200);
    INSERT INTO letters SELECT n, letter(n) FROM generate_series(0, {LETTERS - 1}) n;
    GRANT SELECT, UPDATE ON notes, letters TO reader"""
SEARCH = """SELECT pgcontext.create_search(
    'notes', 'notes', '{body}', embedder => 'mini', reranker => 'free', failure_policy => 'require_reranker')"""
UNEMBEDDED = """
    SELECT FROM pgcontext_notes.chunks LEFT JOIN pgcontext_notes.vectors USING (key0, digest) WHERE vector IS NULL"""

# Each chunk must have its letter's number. A row whose writer raced with the backfill may be pending.
MISINDEXED = """
    SELECT FROM letters LEFT JOIN pgcontext_letters.visible_chunks ON key0 = id
    WHERE NOT coalesce(words @@ substring(body FROM '[0-9]+')::tsquery, id IN (TABLE pgcontext_letters.pending))"""


def private_megabytes(pid: int) -> float:
    memory = psutil.Process(pid).memory_info()
    return float(memory.rss - memory.shared) / 1e6


@contextmanager
def running(cluster: Cluster, admin: Connection) -> Iterator[dict[str, int]]:
    """Sets up what the scripts use, and gives the IDs of the worker and of `embed`."""
    admin.execute(f"CREATE EXTENSION pgcontext_rerank CASCADE; CREATE ROLE reader LOGIN; {TABLE}")
    create_table(admin, "small", SMALL)
    run_command(cluster.dsn(), "init", "notes", "--text", "body", "--dimensions", "384", "--apply")
    address = f"unix:{cluster.folder}/worker"
    manifests = models.fixture(cluster.folder / "model"), models.imported(models.EMBEDDER)
    options = [f"--manifest={each}" for each in manifests]
    with models.serving(address, cluster.folder / "worker.log", *options) as worker:
        admin.execute("SELECT pgcontext.register_reranker('free', %s)", [address])
        admin.execute("SELECT pgcontext.register_embedder('mini', %s)", [address])
        admin.execute("SELECT pgcontext.register_retriever('range', %s)", [RETRIEVER])
        admin.execute(SEARCH)
        command = [COMMAND, "embed", "notes", "--follow", "--dsn", cluster.dsn()]
        with (
            (cluster.folder / "embed.log").open("w") as log,
            subprocess.Popen(command, stderr=log) as follower,
        ):
            try:
                yield {"worker": worker.pid, "embed": follower.pid}
            finally:
                follower.kill()


def rebuild(cluster: Cluster, admin: Connection) -> None:
    """Index the letters afresh while they are being edited, and check the result."""
    for options in (["--drop"], ["--text", "body"]):
        run_command(cluster.dsn(), "init", "letters", *options, "--apply")
    assert not admin.execute(MISINDEXED).rowcount


def pgbench(cluster: Cluster, seconds: int, rate: int) -> str:
    options = f"-n -U reader -M extended -c 4 -R {rate} -T {seconds}".split()
    for name, sql in SCRIPTS.items():
        path = cluster.folder / name.partition("@")[0]
        path.write_text(f"\\set first random(1, {SMALL - 50})\n{sql};\n")
        options += ["-f", str(cluster.folder / name)]
    return cluster.run("pgbench", *options, "postgres")


@click.command(help=__doc__)
@click.option("--minutes", type=click.IntRange(3), default=10)
@click.option("--rate", default=100, help="Calls a second.")
def main(minutes: int, rate: int) -> None:
    with (
        throwaway() as cluster,
        cluster.connect() as admin,
        running(cluster, admin) as processes,
        ThreadPoolExecutor() as pool,
    ):
        calls, started = pool.submit(pgbench, cluster, minutes * 60 + 2, rate), time.monotonic()
        # A backend keeps each dropped index's compiled functions, so growth counts from the last rebuild.
        samples, n_rebuilds = [], minutes // 3
        for minute in range(1, minutes + 1):
            if minute <= n_rebuilds:
                rebuild(cluster, admin)
            time.sleep(started + 60 * minute - time.monotonic())
            if calls.done():
                break
            backends = admin.execute("SELECT pid FROM pg_stat_activity WHERE usename = 'reader'")
            memory = {"largest backend": max(private_megabytes(pid) for (pid,) in backends)}
            samples.append(memory | {key: private_megabytes(pid) for key, pid in processes.items()})
            ((rows,),) = admin.execute("SELECT count(*) FROM pgcontext._requests")
            sizes = ", ".join(f"{name} {size:.1f} MB" for name, size in samples[-1].items())
            click.echo(f"Minute {minute}: {sizes}, {rows} request rows")
        counts = [line for line in calls.result().splitlines() if line.startswith("number of")]
        click.echo("\n".join(counts))
        time.sleep(12)
        assert not admin.execute(UNEMBEDDED).rowcount, (cluster.folder / "embed.log").read_text()[
            -2000:
        ]
        assert any(line.startswith("number of failed transactions: 0 ") for line in counts)
        assert all(
            size < MOST_GROWTH * samples[n_rebuilds][name] for name, size in samples[-1].items()
        )


if __name__ == "__main__":
    main()
