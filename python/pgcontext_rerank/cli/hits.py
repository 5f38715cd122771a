"""`search`: an answer as a table for people."""

import json
import unicodedata
from decimal import Decimal

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..results import Retrieved

UNREPORTED_REASONS = (None, "not_configured", "no_candidates")


def show(answer: Retrieved, console: Console) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    names = answer.rows[0].columns if answer.rows else []
    for title in ("Rank", "Key", "Score", *names, "Passage"):
        table.add_column(_escaped(title), overflow="fold")
    for row in answer.rows:
        cells = [row.key, f"{row.score:.3f}", *map(_cell, row.columns.values()), row.passage or ""]
        table.add_row(str(row.rank), *map(_escaped, cells))
    if answer.rows:
        console.print(table)
    else:
        console.print("Nothing matched." if answer.complete else "Nothing was found.")
    if not answer.complete:
        console.print(f"Rows that match may be missing: {answer.incomplete_reason}.")
    for branch in answer.branches:
        if branch.reason:
            console.print(_escaped(f"The branch {branch.name} {branch.status}: {branch.reason}"))
    if answer.rerank.reason not in UNREPORTED_REASONS:
        console.print(f"Not reranked: {answer.rerank.reason}.")


def _cell(value: object) -> str:
    if value is None or isinstance(value, str | Decimal):
        return str(value or "")
    return json.dumps(value, ensure_ascii=False, default=str)


def _escaped(text: str) -> Text:
    """A row's text is neither markup nor a terminal's control code."""
    shown = (" " if unicodedata.category(each) == "Cc" else each for each in text)
    return Text("".join(shown))
