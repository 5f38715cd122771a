"""`search`: an answer as a table for people."""

import unicodedata

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from .results import Retrieved

USUAL_REASONS = (None, "not_configured", "no_candidates")


def show(answer: Retrieved, console: Console) -> None:
    table = Table("Rank", "Key", "Score", "Passage", box=box.SIMPLE_HEAD, pad_edge=False)
    for row in answer.rows:
        text = row.passage or " · ".join(str(each) for each in row.columns.values() if each)
        table.add_row(str(row.rank), _plain(row.key), f"{row.score:.3f}", _plain(text))
    if answer.rows:
        console.print(table)
    else:
        console.print("Nothing matched." if answer.complete else "Nothing was found.")
    if not answer.complete:
        console.print(f"Rows that match may be missing: {answer.incomplete_reason}.")
    for branch in answer.branches:
        if branch.reason:
            console.print(_plain(f"The branch {branch.name} {branch.status}: {branch.reason}"))
    if answer.rerank.reason not in USUAL_REASONS:
        console.print(f"Not reranked: {answer.rerank.reason}.")


def _plain(text: str) -> Text:
    """A row's text is neither markup nor a terminal's control code."""
    shown = (" " if unicodedata.category(each) == "Cc" else each for each in text)
    return Text("".join(shown))
