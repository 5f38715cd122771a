"""An evaluation as a table for the terminal, and as one self-contained page."""

from importlib.resources import files

import jinja2
from rich import box
from rich.console import Console
from rich.table import Table

from .metrics import FEWEST_PAIRS
from .runs import Evaluation, Run

QUALITIES = {"ndcg": "nDCG@10", "mrr": "MRR@10", "recall": "Recall@10", "hit_rate": "Hit rate@10"}


def label(run: Run) -> str:
    return f"Top {run.depth}" if run.depth else "Off"


def figures(run: Run) -> dict[str, str]:
    found = {
        title: f"{run.quality[name]:.3f}" if run.quality else "-"
        for name, title in QUALITIES.items()
    }
    found |= {"Empty": f"{run.empty_share:.1%}", "Degraded": f"{run.degraded_share:.1%}"}
    for title, millis in (("p50", run.p50_millis), ("p95", run.p95_millis)):
        found[f"Latency {title}"] = "-" if millis is None else f"{millis:,.0f} ms"
    return found


def conclusion(run: Run) -> str:
    compared = run.comparison
    if compared is None:
        return "Reranking is not set up or is switched off for this retriever, so nothing was compared."
    if compared.low is None:
        return f"{label(run)} reranked: {compared.verdict}. A verdict needs {FEWEST_PAIRS} sound queries or more."
    interval = f"95% interval {compared.low:+.3f} to {compared.high:+.3f}"
    return f"{label(run)} reranked: {compared.verdict}. nDCG@10 {compared.difference:+.3f}, {interval}."


def remarks(evaluation: Evaluation) -> list[str]:
    apart = f"{evaluation.counted_apart} of {evaluation.queries} queries got a degraded answer, and are counted apart."
    conclusions = [conclusion(run) for run in evaluation.runs[1:] or evaluation.runs]
    return [*conclusions, *([apart] if evaluation.counted_apart else []), *evaluation.notes]


def print_table(evaluation: Evaluation) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(
        f"{evaluation.retriever}, revision {evaluation.revision}, as {evaluation.role}: {evaluation.queries} queries"
    )
    table = Table("Reranking", box=box.SIMPLE_HEAD)
    columns = [figures(run) for run in evaluation.runs]
    for run in evaluation.runs:
        table.add_column(label(run), justify="right")
    for title in columns[0]:
        table.add_row(title, *(column[title] for column in columns))
    console.print(table)
    for remark in remarks(evaluation):
        console.print(remark, soft_wrap=True)


def page(evaluation: Evaluation) -> str:
    template = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    points = [
        (label(run), run.p50_millis, run.quality["ndcg"]) for run in evaluation.runs if run.quality
    ]
    return environment.from_string(template).render(
        evaluation=evaluation,
        remarks=remarks(evaluation),
        rows=[(label(run), figures(run)) for run in evaluation.runs],
        points=points,
    )
