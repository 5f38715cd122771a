"""Putting queries and their judgments together, from whatever files hold them."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pgcontext_engine import limits

from . import columns, files, formats
from .columns import Layout
from .files import BadDataset

WORD_GRADES = {"true": 1, "yes": 1, "false": 0, "no": 0}
UNSTORABLE = re.compile("[\0\ud800-\udfff]")


@dataclass
class Query:
    id: str
    text: str
    grades: dict[str, float] = field(default_factory=dict)
    #: In some BEIR sets each query is also a document, under the same ID.
    may_be_a_row: bool = field(default=False, compare=False)


def load(
    judgments: Path,
    queries: Path | None = None,
    split: str = "test",
    encoding: str = "utf-8-sig",
    layout: Layout | None = None,
) -> list[Query]:
    """The judged queries. `judgments` is a BEIR folder, or a file of judgments.

    Without a file of queries, the judgments hold each query's text.
    """
    if judgments.is_dir():
        queries = queries or _plain_or_packed(judgments / "queries.jsonl")
        judgments = _plain_or_packed(judgments / "qrels" / f"{split}.tsv")
    is_beir = queries is not None and judgments.resolve().parent.name == "qrels"
    texts = _texts(queries, encoding) if queries else None
    layout = layout or columns.of_judgments()
    found: dict[str, Query] = {}
    for place, row in formats.judgments(files.read(judgments, encoding), layout):
        if texts is None and "query" not in row:
            raise BadDataset(
                f"{judgments} has no query column: name the queries' file with --queries"
            )
        grade = _grade(row.get("relevance", "1"), place)
        name = _spaced(row.get("query_id") or row.get("query", ""))
        if texts is not None and name not in texts:
            raise BadDataset(f"{place}: its query's ID is not in {queries}")
        texts_place, text = (place, _spaced(row["query"])) if texts is None else texts[name]
        _check(text, "query", texts_place)
        _check(row["key"], "key", place)
        query = found.setdefault(name, Query(name, text, may_be_a_row=is_beir))
        if query.grades.setdefault(row["key"], grade) != grade or query.text != text:
            raise BadDataset(f"{place}: it contradicts an earlier line for the same query")
    if not found:
        raise BadDataset(f"{judgments} holds no judgments")
    return list(found.values())


def load_arguments(path: Path, encoding: str = "utf-8-sig") -> dict[str, dict[str, Any]]:
    """More arguments for each query, such as its embedding, by its ID."""
    found: dict[str, dict[str, Any]] = {}
    for place, entry in files.read(path, encoding).json_values():
        names = [
            each for each in ("_id", "query_id", "id") if isinstance(entry, dict) and each in entry
        ]
        if not names:
            raise BadDataset(f"{place}: expected a JSON object with an _id")
        if found.setdefault(_spaced(str(entry.pop(names[0]))), entry) != entry:
            raise BadDataset(f"{place}: an earlier line has the same _id")
    return found


def _plain_or_packed(path: Path) -> Path:
    packed = path.with_name(f"{path.name}.gz")
    return packed if packed.exists() and not path.exists() else path


def _texts(path: Path, encoding: str) -> dict[str, tuple[str, str]]:
    """Each query's place and text, by its ID."""
    texts: dict[str, tuple[str, str]] = {}
    for place, row in formats.queries(files.read(path, encoding)):
        text = _spaced(row["query"])
        if texts.setdefault(_spaced(row["query_id"]), (place, text))[1] != text:
            raise BadDataset(f"{place}: an earlier query has the same ID")
    if not texts:
        raise BadDataset(f"{path} holds no queries")
    return texts


def _spaced(text: str) -> str:
    return " ".join(text.split())  # No-break spaces too.


def _check(text: str, what: str, place: str) -> None:
    if not text:
        raise BadDataset(f"{place}: its {what} is empty")
    if UNSTORABLE.search(text):
        raise BadDataset(f"{place}: its {what} holds a NUL or a lone surrogate")
    if len(text.encode()) > limits.QUERY_BYTES:
        raise BadDataset(f"{place}: its {what} is longer than {limits.QUERY_BYTES} bytes")


def _grade(text: str, place: str) -> float:
    if text.lower() in WORD_GRADES:
        return WORD_GRADES[text.lower()]
    if not re.fullmatch(r"[-+]?\d{1,3}([.,]\d+)?([eE][-+]?0?0)?", text):
        raise BadDataset(f"{place}: the relevance is not a number from -999 to 999")
    return float(text.replace(",", "."))
