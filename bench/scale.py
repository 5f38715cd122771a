"""The first stage on 10,000 to a million chunks, beside 0.2.0 on the same text. It needs pgvector."""

import json
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import click
import httpx
import jwt

from pgcontext_rerank import Identity, Search
from tools import models, releases
from tools.cluster import Cluster, throwaway
from tools.front import serving_http

from . import exact_bm25, scale_tables, synthetic
from .data import Data, folder_argument, with_typo
from .search import run_command

Asker = Callable[[str], object]
SECRET = "a secret for this benchmark alone"
N_TIMED, N_CHECKED, N_BY_COMMAND = 10, 100, 4
MEMORY = {"default": "", "ample": "-c shared_buffers=10GB -c work_mem=64MB"}
PREWARM = """
    WITH heaps AS (SELECT unnest(ARRAY[oid, reltoastrelid]) AS oid FROM pg_class
        WHERE relkind = 'r' AND (relname = %(table)s OR relnamespace = to_regnamespace('pgcontext_' || %(table)s)))
    SELECT pg_prewarm(oid) FROM (TABLE heaps UNION SELECT indexrelid FROM pg_index JOIN heaps ON indrelid = oid) every
    WHERE oid <> 0"""
MEMBERS = """
    CREATE TABLE IF NOT EXISTS members AS SELECT 'reader'::name AS member, 'large' AS tenant;
    GRANT SELECT ON members TO reader"""
POLICIES = {
    "by role": "tenant = replace(current_user, 'reader', 'large')",
    "by IN": "tenant IN (SELECT tenant FROM members WHERE member = current_user)",
    "by EXISTS": "EXISTS (SELECT FROM members m (member, of) WHERE member = current_user AND of = tenant)",
    "by a setting": "tenant = current_setting('pgcontext.tenant')",
}
FORGET_STATISTICS = """
    DELETE FROM pg_statistic WHERE starelid = ANY ('{{{0}}}'::regclass[]);
    UPDATE pg_class SET (reltuples, relpages, relallvisible) = (0, 0, 0) WHERE oid = ANY ('{{{0}}}'::regclass[])"""
# This runs with 0.2.0's packages, and answers each line of arguments with a line.
EARLIER = """
import json, sys, psycopg
from pgcontext_rerank import Search
table, settings, options = json.loads(sys.argv[2])
search, connection = Search(table, ["body"], **settings), psycopg.connect(sys.argv[1], autocommit=True)
connection.execute("SET pgcontext.tenant = 'large'")
for question in sys.stdin:
    hits = search.run(connection, json.loads(question), **options)
    print(hits.status == "fused" and hits.degraded_reason in (None, "branch_skipped"), flush=True)"""


class Case(NamedTuple):
    series: str
    n_chunks: int
    table: str
    tenant: str = "large"
    #: The table that has the same text for 0.2.0, with a row for each chunk.
    earlier: str | None = None


POLICY, LONG, TENANT, OPEN = (
    "Under a policy",
    "Under a policy, in long documents",
    "A tenant among a million",
    "No policy and no tenant",
)
CASES = [
    Case(POLICY, 10_000, "hundredth_policy"),
    Case(POLICY, 100_000, "short", earlier="earlier_short"),
    Case(LONG, 100_000, "long", earlier="earlier_short"),
    Case("A tenant alone", 5_000, "alone", "small"),
    Case(TENANT, 5_000, "crowd", "small"),
    Case(TENANT, 100_000, "crowd", earlier="earlier_crowd"),
    Case(OPEN, 10_000, "hundredth"),
    Case(OPEN, 100_000, "tenth"),
    Case(OPEN, 1_000_000, "million", earlier="earlier_crowd"),
]


def questions_of(data: Data, count: int, first: int = 0) -> dict[str, list[str]]:
    """Whole claims, and two neighbouring words from each."""
    chance, claims = random.Random(0), [each.text for each in data.queries[first : first + count]]
    pairs = [re.findall(r"(?=\b(\w{4,} \w{4,})\b)", each) or [each] for each in claims]
    return {"long": claims, "short": list(map(chance.choice, pairs))}


@contextmanager
def interfaces(cluster: Cluster, release: Path, case: Case) -> Iterator[dict[str, Asker]]:
    dsn, embedder = cluster.dsn(user="reader"), f"unix:{cluster.folder}/worker"
    search, identity = (
        Search(case.table, ["body"], embedder=embedder, tenant_column=False),
        Identity(tenant=case.tenant),
    )
    token = jwt.encode({"role": "reader", "tenant": case.tenant}, SECRET)
    with ExitStack() as stack:
        reader = stack.enter_context(cluster.connect(user="reader"))
        reader.execute("SELECT set_config('pgcontext.tenant', %s, false)", [case.tenant])
        log = cluster.folder / "front.log"
        front = stack.enter_context(
            serving_http(dsn, SECRET, log, "--jwt-tenant-claim=tenant", "--pool-size=1")
        )
        api = stack.enter_context(
            httpx.Client(headers={"Authorization": f"Bearer {token}"}, trust_env=False, timeout=60)
        )
        url = f"{front.url}/api/v1/retrievers/{case.table}/invoke"
        askers: dict[str, Asker] = {
            "Python": lambda question: search.run(reader, question, identity=identity),
            "SQL": lambda question: reader.execute(
                "SELECT pgcontext.search(%s, %s)", [case.table, question]
            ),
            "HTTP": lambda question: api.post(
                url, json={"args": {"q": question}}
            ).raise_for_status(),
            "command": lambda question: run_command(
                dsn, "search", case.table, question, "--tenant", case.tenant
            ),
        }
        askers["with a typo"] = lambda question: askers["Python"](with_typo(question))
        if case.earlier:
            askers["0.2.0"] = stack.enter_context(earlier_search(dsn, embedder, release, case))
        yield askers


@contextmanager
def earlier_search(dsn: str, embedder: str, release: Path, case: Case) -> Iterator[Asker]:
    """With no tenant, it searches by keywords alone, which spares it an HNSW index and favours it."""
    settings = {"filter_columns": ["tenant"]} | (
        {} if case.series == OPEN else {"embedder": embedder}
    )
    options = (
        {"filter": {"must": [{"key": "tenant", "match": case.tenant}]}}
        if case.series == TENANT
        else {}
    )
    command = [sys.executable, "-c", EARLIER, dsn, json.dumps([case.earlier, settings, options])]
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, text=True, env=releases.environment(release)
    ) as child:

        def ask(question: str) -> None:
            assert child.stdin and child.stdout
            print(json.dumps(question), file=child.stdin, flush=True)
            assert child.stdout.readline() == "True\n"

        yield ask


def prewarm(cluster: Cluster, *tables: str) -> None:
    with cluster.connect() as admin:
        admin.execute("CREATE EXTENSION IF NOT EXISTS pg_prewarm")
        for table in tables[::-1]:
            admin.execute(PREWARM, {"table": table})


def median_millis(ask: Asker, questions: list[str]) -> float:
    """The first two calls only warm it up."""
    seconds = []
    for question in questions[:2] + questions:
        started = time.perf_counter()
        ask(question)
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds[2:]) * 1000


def measure_latency(
    cluster: Cluster, release: Path, data: Data, is_brief: bool
) -> dict[Case, dict[str, float]]:
    """If it is brief, it times only Python, and 0.2.0."""
    questions = [
        each for pair in zip(*questions_of(data, N_TIMED).values(), strict=True) for each in pair
    ]
    figures = {}
    for case in CASES:
        prewarm(cluster, case.table, case.earlier or case.table)
        with interfaces(cluster, release, case) as askers:
            few = {"command": N_BY_COMMAND} | ({"0.2.0": N_TIMED} if case.series == OPEN else {})
            millis = {
                name: median_millis(ask, questions[: few.get(name)])
                for name, ask in askers.items()
                if name in ("Python", "0.2.0") or not is_brief
            }
        ratio = f", {millis['0.2.0'] / millis['Python']:.1f} times as quick" if case.earlier else ""
        times = ", ".join(f"{name} {each:.0f}" for name, each in millis.items())
        click.echo(f"{case.series}, {case.n_chunks:,} chunks: {times} ms{ratio}")
        figures[case] = millis
    return figures


def measure_plans(cluster: Cluster, data: Data) -> None:
    """Time other policies, and the statistics of a table that was empty when it was last analyzed."""
    questions, embedder = questions_of(data, N_TIMED // 2), f"unix:{cluster.folder}/worker"

    def report(title: str, table: str, tenant: str = "large") -> None:
        prewarm(cluster, table)
        with cluster.connect(user="reader") as reader:
            ask = partial(
                Search(table, ["body"], embedder=embedder, tenant_column=False).run,
                reader,
                identity=Identity(tenant=tenant),
            )
            millis = median_millis(ask, questions["long"] + questions["short"])
        click.echo(f"{table}, {tenant}, {title}: {millis:.0f} ms")

    with cluster.connect() as admin:
        admin.execute(MEMBERS)
        for table in ("long", "short"):
            for title, condition in POLICIES.items():
                admin.execute(f"ALTER POLICY own ON {table} USING ({condition})")
                report(title, table)
        for table, tenants in {
            "long": ["large"],
            "short": ["large"],
            "crowd": ["large", "small"],
            "million": ["large"],
        }.items():
            names = f"{table}, pgcontext_{table}.chunks, pgcontext_{table}.vectors"
            admin.execute(FORGET_STATISTICS.format(names))
            for tenant in tenants:
                report("with stale statistics", table, tenant)
            admin.execute(f"VACUUM ANALYZE {names}")


def measure_pruning(cluster: Cluster, table: str, questions: list[str]) -> float:
    """Return the share of exact BM25's top 10 that a keyword search finds."""
    search = Search(table, ["body"], typo_tolerance=False)
    # Plain BM25 knows nothing of compounds, such as ALDH1, whose parts count for less.
    questions = [" ".join(re.findall("[a-z]+", each.lower())) for each in questions]
    with cluster.connect() as admin:
        exact = exact_bm25.best_scores(admin, table, questions)
        found = [{row.key for row in search.run(admin, each)} for each in questions]
    return sum(len(keys & best) for keys, (best, _) in zip(found, exact, strict=True)) / sum(
        n for _, n in exact
    )


def draw(figures: dict[Case, dict[str, float]], path: Path) -> None:
    from matplotlib import pyplot, ticker

    pyplot.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "scale", "font.size": 10}
    figure, axes = pyplot.subplots(figsize=(7, 3.8), layout="constrained")
    for series in (POLICY, LONG, TENANT, OPEN):
        cases = [each for each in figures if each.series == series]
        (line,) = axes.plot(
            [each.n_chunks for each in cases],
            [figures[each]["Python"] for each in cases],
            "o-",
            label=series,
        )
        axes.plot(cases[-1].n_chunks, figures[cases[-1]]["0.2.0"], "x", color=line.get_color())
    axes.plot([], [], "x", color="#777777", label="The same in 0.2.0")
    axes.set(
        xscale="log",
        yscale="log",
        xlabel="Chunks that the caller may read",
        ylabel="Median milliseconds",
    )
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(ticker.StrMethodFormatter("{x:,.0f}"))
    axes.legend(frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None})


def measure(cluster: Cluster, release: Path, data: Data, chart: Path | None) -> None:
    for name, options in MEMORY.items():
        cluster.stop()
        cluster.start(options)
        click.echo(f"With {name} memory settings:")
        figures = measure_latency(cluster, release, data, is_brief=name != "default")
        if name == "default":
            measure_plans(cluster, data)
            if chart:
                draw(figures, chart)
    for kind, questions in questions_of(data, N_CHECKED).items():
        shared = measure_pruning(cluster, "million", questions)
        click.echo(
            f"The top 10 shared with exact BM25 on a million chunks, for {kind} questions: {shared:.1%}"
        )


@click.command(help=__doc__)
@folder_argument
@click.option("--chart", type=click.Path(dir_okay=False, path_type=Path))
def main(folder: Path, chart: Path | None) -> None:
    data, manifest = Data(folder), f"--manifest={models.imported(models.EMBEDDER)}"
    with throwaway() as cluster, tempfile.TemporaryDirectory() as name:
        release, address = releases.checkout("0.2.0", Path(name)), f"unix:{cluster.folder}/worker"
        with models.serving(address, cluster.folder / "worker.log", manifest):
            with cluster.connect() as admin:
                admin.execute(
                    "CREATE EXTENSION pgcontext_rerank CASCADE; CREATE EXTENSION vector; CREATE ROLE reader LOGIN"
                )
                admin.execute("SELECT pgcontext.register_embedder('mini', %s)", [address])
                synthetic.set_up(admin, data)
            scale_tables.create_all(cluster, release)
            measure(cluster, release, data, chart)


if __name__ == "__main__":
    main()
