"""The worker beside its peers: one run, the same model and cores, engines interleaved."""

import statistics
import subprocess
import sys
import time
import timeit
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

import click
import numpy as np
from onnx import TensorProto
from tokenizers import Tokenizer

from pgcontext_worker.encoder import open_session
from pgcontext_worker.importing.builder import GraphBuilder
from tools import models

from . import engines, peers
from .data import WORKLOADS, Data, folder_argument

OURS, BASELINE = "pgcontext-worker", "sentence-transformers"
# Graph, batch size, threads per run. The quickest of each on a trial query takes part.
SETTINGS = {
    "onnxruntime": [
        ("fused-int8", 1, 1),
        ("float-int8", 1, 1),
        ("fused-int8", 4, 1),
        ("fused-int8", 8, peers.CORES),
    ],
    "openvino": [("float", 1, 1), ("float", 8, peers.CORES), ("float-int8", 1, 1)],
}
# Multiplications and additions in the model's linear layers, for one token.
OPERATIONS_PER_TOKEN = 2 * 6 * 12 * 384**2


def int8_operations_per_second() -> float:
    """What the runtime's int8 product reaches on every core, with nothing else to do."""
    node, rows, width, repeats = GraphBuilder(), 512, 1536, 200
    weights = np.ones((width, width), np.int8)
    product = node(
        "MatMulIntegerToFloat", node("Cast", "x", to=TensorProto.UINT8), weights, 1.0, 1.0
    )
    session = open_session(node.serialize("x", width, [product]))
    inputs = {"x": np.ones((rows, width), np.float32)}
    with ThreadPoolExecutor(peers.CORES) as pool:

        def trial() -> None:
            list(pool.map(lambda _: session.run(None, inputs) and None, range(repeats)))

        # The best of several: a low figure would flatter every engine's share.
        return 2 * rows * width**2 * repeats / min(timeit.repeat(trial, number=1, repeat=5))


def tuned(name: str, query: str, texts: list[str]) -> tuple[str, ...]:
    seconds = {}
    for setting in SETTINGS[name]:
        arguments = name, *map(str, setting)
        with engines.peer(*arguments) as engine:
            engine.score(query, texts[:4])
            seconds[arguments] = engine.timed(query, texts)[1]
    return min(seconds, key=seconds.__getitem__)


def run_workload(data: Data, chars: int | None, count: int, int8_rate: float) -> dict[str, float]:
    """Print a table, and return each engine's pairs per second."""
    *work, (trial, _, trial_texts) = data.workload(chars, count + 1)
    starters: dict[str, AbstractContextManager[engines.Engine]] = {
        OURS: engines.worker(models.imported()),
        BASELINE: engines.peer(BASELINE),
    }
    for name in SETTINGS:
        arguments = tuned(name, trial.text, trial_texts)
        click.echo("{}: graph {}, batches of {}, {} thread(s) a run".format(*arguments))
        starters[name] = engines.peer(*arguments)

    running, cold, seconds, scores = {}, {}, defaultdict(list), defaultdict(list)
    with ExitStack() as stack:
        for name, starter in starters.items():
            started = time.perf_counter()
            running[name] = stack.enter_context(starter)
            running[name].score(trial.text, trial_texts[:1])
            cold[name] = time.perf_counter() - started
        for query, _, texts in work:
            for name, engine in running.items():
                found, elapsed = engine.timed(query.text, texts)
                scores[name].append(found)
                seconds[name].append(elapsed)
        peaks = {name: engine.peak_megabytes() for name, engine in running.items()}
        running[OURS].score(trial.text, [data.text(key)[:chars] for key in list(data.corpus)[:512]])
        peak_at_512 = running[OURS].peak_megabytes()

    tokenizer = Tokenizer.from_file(str(peers.FOLDER / "tokenizer.json"))
    lengths = [
        min(512, len(tokenizer.encode(query.text, text)))
        for query, _, texts in work
        for text in texts
    ]
    rates = {name: len(lengths) / sum(each) for name, each in seconds.items()}
    click.echo(
        "| Engine | p50 | p95 | Pairs/s | Speed | Peak memory | Cold start | Of int8 rate | Top 10 shared |"
    )
    for name, rate in rates.items():
        p50, p95 = np.percentile(seconds[name], [50, 95])
        share = rate * statistics.mean(lengths) * OPERATIONS_PER_TOKEN / int8_rate
        shared = statistics.mean(map(engines.shared_top_ten, scores[name], scores[BASELINE]))
        click.echo(
            f"| {name} | {p50:.2f} s | {p95:.2f} s | {rate:.1f} | {rate / rates[BASELINE]:.2f}× | {peaks[name]:.0f} MB "
            f"| {cold[name]:.2f} s | {share:.0%} | {shared:.1%} |"
        )
    lead = rates[OURS] / max(rates[name] for name in SETTINGS)
    click.echo(f"{statistics.mean(lengths):.0f} tokens a pair; {lead:.2f}× the best peer")
    click.echo(f"The worker's peak at 512 candidates: {peak_at_512:.0f} MB")
    return rates


def draw(rates: dict[str, dict[str, float]], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "chart"})
    figure = Figure(figsize=(8, 2.4), layout="constrained")
    for axes, (workload, by_engine) in zip(
        figure.subplots(1, 2, sharey=True), rates.items(), strict=True
    ):
        speeds = [rate / by_engine[BASELINE] for rate in by_engine.values()]
        colours = ["#2563a8" if name == OURS else "#a9b2bc" for name in by_engine]
        axes.bar_label(axes.barh(list(by_engine), speeds, color=colours), fmt="%.1f×", padding=3)
        axes.set(
            title=workload, xticks=[], xlim=(0, max(speeds) * 1.15), ylim=(len(speeds) - 0.5, -0.5)
        )
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.supxlabel("Pairs per second, relative to sentence-transformers", size="medium")
    figure.savefig(path, metadata={"Date": None, "Creator": None})


@click.command(help=__doc__)
@folder_argument
@click.option("--queries", "count", default=10)
@click.option("--chart", type=click.Path(path_type=Path), help="An SVG file to draw.")
def main(folder: Path, count: int, chart: Path | None) -> None:
    if not (peers.FOLDER / "fused-int8.onnx").exists():
        subprocess.run([sys.executable, "-m", "bench.peers", "export"], check=True)
    data, int8_rate, rates = Data(folder), int8_operations_per_second(), {}
    click.echo(f"{peers.CORES} cores, {int8_rate / 1e9:.0f} billion int8 operations a second")
    for workload, chars in WORKLOADS.items():
        click.echo(f"\n{workload}")
        rates[workload] = run_workload(data, chars, count, int8_rate)
    if chart:
        draw(rates, chart)


if __name__ == "__main__":
    main()
