"""What `pgcontext-rerank eval` does, from its files to its output."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import click
from rich.console import Console
from rich.progress import track

from pgcontext_engine.session import only_value
from pgcontext_engine.sources.catalog import find_table

from ..database.session import ClientSession
from ..errors import translated
from ..library import Library
from . import columns, datasets, reports, runs
from .datasets import Query
from .files import BadDataset
from .judged_keys import JudgedTable
from .runs import Evaluation
from .trials import Stage, Subject

REPORT_DEPTHS = (10, 20, 50, 100)


@dataclasses.dataclass(frozen=True)
class Options:
    retriever: str
    judgments: Path
    queries: Path | None
    split: str
    encoding: str
    key_column: str | None
    against: str | None
    args: str
    query_args: Path | None
    depths: tuple[int, ...]
    as_json: bool
    report: Path | None


def run(library: Library, session: ClientSession, options: Options) -> None:
    report = options.report
    if report and not report.parent.is_dir():
        raise click.BadParameter("its folder does not exist", param_hint="--report")
    if options.against and options.depths:
        raise click.UsageError("--against runs each retriever as it is defined, with no --depth.")
    if options.against == options.retriever:
        raise click.BadParameter("it must be another retriever", param_hint="--against")
    try:
        evaluation = _evaluate(library, session, options)
    except BadDataset as error:
        raise click.ClickException(str(error)) from None
    if options.as_json:
        click.echo(json.dumps(dataclasses.asdict(evaluation), indent=2))
    else:
        reports.print_table(evaluation)
    if report:
        try:
            report.write_text(reports.page(evaluation), encoding="utf-8")
        except OSError as error:
            raise click.FileError(str(report), error.strerror) from None
    if evaluation.verdict == "nothing measured":
        raise click.exceptions.Exit(1)


def _evaluate(library: Library, session: ClientSession, options: Options) -> Evaluation:
    names = filter(None, [options.retriever, options.against])
    described = [_describe(library, session, name) for name in names]
    own = described[0]
    with translated():
        table = find_table(session, own["table"])
    layout = columns.of_judgments(options.key_column, own["key_columns"], list(table.columns))
    judged = datasets.load(
        options.judgments, options.queries, options.split, options.encoding, layout
    )
    # A search that returns one row for each document may return any of that document's rows.
    is_one_table = own["table"] == described[-1]["table"]
    groupings = (each["definition"].get("group_by") for each in described if is_one_table)
    group_by = next(filter(None, groupings), None)
    subjects = [
        Subject(
            library, session, each, judged, JudgedTable(session, each, options.key_column, group_by)
        )
        for each in described
    ]
    subject, other = subjects[0], subjects[1] if options.against else None
    if group_by and not options.key_column:
        subject.notes.append(f"Rows with the same {group_by} count as one, since it is grouped by.")
    if not (is_one_table or options.key_column):
        subject.notes.append(
            "The two search different tables. Unless their keys agree, give --key-column."
        )
    if options.depths and not subject.depth:
        subject.notes.append("It reranks nothing, so --depth has no effect.")
    given = _arguments(judged, options)
    plans = [(each, _stages(each, options)) for each in subjects]
    for each, stages in plans:  # A first call is slower.
        each.ask(stages[0], _taken_by(each, subjects, given[0], judged[0]))
    rounds = list(zip(given, judged, strict=True))
    for args, query in track(rounds, "Evaluating", console=Console(stderr=True), transient=True):
        for each, stages in plans:
            each.try_stages(stages, _taken_by(each, subjects, args, query))
    for each in subjects:
        each.name_as_judged()
    with translated():
        role = only_value(session.query("SELECT current_user"))
    return runs.sum_up(subject, other, role)


def _describe(library: Library, session: ClientSession, name: str) -> dict[str, Any]:
    described: dict[str, Any] = json.loads(library.describe(session, name))
    if not described["usable"]:
        raise click.ClickException(f'The retriever "{name}" is unusable: {described["problem"]}.')
    if "query_param" not in described["definition"]:
        raise click.ClickException(f'The retriever "{name}" has no query_param for each query.')
    return described


def _stages(subject: Subject, options: Options) -> list[Stage]:
    if options.against:
        return [Stage(subject.depth)]
    shallower = [each for each in REPORT_DEPTHS if options.report and each < subject.depth]
    depths = (options.depths or [*shallower, subject.depth]) if subject.depth else []
    alone = [Stage(0, name) for name in subject.branches if len(subject.branches) > 1]
    return [*map(Stage, sorted({0, *depths})), *alone]


def _arguments(queries: list[Query], options: Options) -> list[dict[str, Any]]:
    try:
        shared = {**json.loads(options.args)}
    except (ValueError, TypeError, RecursionError):
        raise click.BadParameter("it must be a JSON object", param_hint="--args") from None
    if options.query_args is None:
        return [shared] * len(queries)
    by_query = datasets.load_arguments(options.query_args, options.encoding)
    if missing := sum(query.id not in by_query for query in queries):
        raise BadDataset(f"--query-args lacks {missing} of the queries")
    return [shared | by_query[each.id] for each in queries]


def _taken_by(
    subject: Subject, subjects: list[Subject], args: dict[str, Any], query: Query
) -> dict[str, Any]:
    """Without those that only the other retriever takes. One that neither takes stays an error."""
    others = {name for each in subjects for name in each.parameters} - subject.parameters
    own = {name: value for name, value in args.items() if name not in others}
    return own | {subject.definition["query_param"]: query.text}
