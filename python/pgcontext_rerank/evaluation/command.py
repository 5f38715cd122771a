"""What `pgcontext-rerank eval` does, from its files to its output."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import click
from rich.console import Console
from rich.progress import track

from pgcontext_engine.search.definition import DEFAULT_CANDIDATES
from pgcontext_engine.session import only_value

from ..database.session import ClientSession
from ..errors import translated
from ..library import Library
from . import datasets, judged_keys, metrics, reports, runs
from .datasets import BadDataset, Query

REPORT_DEPTHS = (10, 20, 50, 100)


def run(
    library: Library,
    session: ClientSession,
    *,
    retriever: str,
    judgments: Path,
    queries: Path | None,
    split: str,
    encoding: str,
    args: str,
    query_args: Path | None,
    depths: tuple[int, ...],
    as_json: bool,
    report: Path | None,
) -> None:
    if report and not report.parent.is_dir():
        raise click.BadParameter("its folder does not exist", param_hint="--report")
    described = json.loads(library.describe(session, retriever))
    definition = described["definition"]
    try:
        judged = datasets.load(judgments, queries, split, encoding)
        by_query = datasets.load_arguments(query_args, encoding) if query_args else None
        arguments = _arguments(definition, judged, args, by_query)
        notes = judged_keys.match(session, described, judged)
    except BadDataset as error:
        raise click.ClickException(str(error)) from None

    ceilings = described["max_rows"], definition.get("rerank", {}).get("top_n")
    rows = min(filter(None, [metrics.CUTOFF, *ceilings]))
    if rows < metrics.CUTOFF:
        notes.append(f"The retriever returns at most {rows} rows, which lowers every figure.")
    trials: dict[int, list[runs.Trial]] = {
        depth: [] for depth in _depths(described, depths, bool(report))
    }
    runs.try_query(library, session, described, arguments[0], 0, rows)  # A first call is slower.
    for each in track(arguments, "Evaluating", console=Console(stderr=True), transient=True):
        for depth, found in trials.items():
            found.append(runs.try_query(library, session, described, each, depth, rows))

    with translated():
        role = only_value(session.query("SELECT current_user"))
    evaluation = runs.sum_up(described, role, judged, trials, notes)
    if as_json:
        click.echo(json.dumps(dataclasses.asdict(evaluation), indent=2))
    else:
        reports.print_table(evaluation)
    if report:
        try:
            report.write_text(reports.page(evaluation), encoding="utf-8")
        except OSError as error:
            raise click.FileError(str(report), error.strerror) from None
    if evaluation.counted_apart == evaluation.queries:
        raise click.ClickException("Every answer was degraded. Run `pgcontext-rerank doctor`.")


def _depths(described: dict[str, Any], asked: tuple[int, ...], for_report: bool) -> list[int]:
    if not described["reranks"]:
        return [0]
    configured = int(described["definition"]["rerank"].get("max_candidates", DEFAULT_CANDIDATES))
    shallower = [depth for depth in REPORT_DEPTHS if for_report and depth < configured]
    return sorted({0, *(asked or [*shallower, configured])})


def _arguments(
    definition: dict[str, Any],
    queries: list[Query],
    args: str,
    by_query: dict[str, dict[str, Any]] | None,
) -> list[dict[str, Any]]:
    try:
        shared = {**json.loads(args)}
    except (ValueError, TypeError):
        raise click.BadParameter("it must be a JSON object", param_hint="--args") from None
    if "query_param" not in definition:
        raise click.ClickException("The retriever has no query_param to give each query to.")
    if by_query is not None and (missing := sum(query.id not in by_query for query in queries)):
        raise BadDataset(f"--query-args lacks {missing} of the queries")
    return [
        shared | (by_query or {}).get(each.id, {}) | {definition["query_param"]: each.text}
        for each in queries
    ]
