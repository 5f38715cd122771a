"""Parsing each supported format of queries and judgments into records of named cells."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from pgcontext_engine import markup

from . import columns, delimited
from .columns import ColumnLayout
from .delimited import Record
from .files import BadDataset, TextFile

QRELS = {4: ("query_id", "iteration", "key", "relevance"), 3: ("query_id", "key", "relevance")}
QUOTED = re.compile(r'"((?:[^"]|"")*)"')
CELL = re.compile(rf"{QUOTED.pattern}(?!\S)|\S+")
TOPIC = re.compile(r"<top(?:ic)?\b([^<>]*)>", re.IGNORECASE)
TOPIC_NUMBER = re.compile(r"""(?:^\s*number=["']|<num>\s*(?:Number:\s*)?)([^\s<"']+)""", re.I)
TOPIC_QUERY = re.compile(r"<(?:title|query)>\s*(?:Topic:)?([^<]*)", re.IGNORECASE)


def queries(file: TextFile) -> Iterable[Record]:
    if file.is_json:
        return _json_queries(file)
    if file.starts_with("<"):
        return _topics(file)
    rows = delimited.rows(file, columns.QUERIES_LAYOUT)
    return _tsv_queries(file) if rows is None else rows


def judgments(file: TextFile, layout: ColumnLayout) -> Iterable[Record]:
    if file.is_json:
        return _json_judgments(file, layout)
    rows = delimited.rows(file, layout)
    return _qrels(file) if rows is None else rows


def _qrels(file: TextFile) -> Iterator[Record]:
    """Parse TREC qrels. The first line decides whether they have an iteration column."""
    shapes = QRELS
    for place, line in file.lines():
        cells = [_unquoted(each[0]) for each in CELL.finditer(re.split(r"\s#\s", line)[0])]
        if len(cells) not in shapes:
            raise BadDataset(
                f"{place}: this is not TREC's format, and no header names the columns query "
                "(or query_id), key and relevance"
            )
        shapes = {len(cells): shapes[len(cells)]}
        yield place, dict(zip(shapes[len(cells)], cells, strict=True))


def _tsv_queries(file: TextFile) -> Iterator[Record]:
    lines = [(place, *line.partition("\t")) for place, line in file.lines()]
    if len(lines) > 1 and all("\t" in text for *_, text in lines):
        raise BadDataset(
            f"{file.path} has more than two columns: add a header that names query_id and query"
        )
    for place, name, tab, text in lines:
        if not tab:
            raise BadDataset(
                f"{place}: this is not an ID, a tab and a query, and no header names the columns "
                "query_id and query"
            )
        yield place, {"query_id": _unquoted(name), "query": _unquoted(text)}


def _unquoted(cell: str) -> str:
    quoted = QUOTED.fullmatch(cell.strip())
    return (quoted[1].replace('""', '"') if quoted else cell).strip()


def _topics(file: TextFile) -> Iterator[Record]:
    """Parse TREC topics, using each title as the query. Older files do not close their tags."""
    _, *parts = TOPIC.split(file.content)
    for count, (attributes, body) in enumerate(zip(parts[::2], parts[1::2], strict=True), 1):
        place = f"{file.path}, topic {count}"
        number, query = TOPIC_NUMBER.search(f"{attributes} {body}"), TOPIC_QUERY.search(body)
        if not (number and query):
            raise BadDataset(f"{place}: it lacks a <num> or a <title>")
        # Topic 051 is 51 in its judgments.
        for name in {number[1], number[1].lstrip("0") or "0"}:
            yield place, {"query_id": name, "query": markup.unescape(query[1])}


def _json_queries(file: TextFile) -> Iterator[Record]:
    entries = list(_objects(file))
    for place, entry in entries:
        if "_id" in entry and isinstance(entry.get("text"), str):  # This is BEIR's format.
            yield place, {"query_id": _cell(entry["_id"]), "query": _cell(entry["text"])}
        elif columns.QUERIES_LAYOUT.fits(list(entry)):
            yield _json_record(place, entry, columns.QUERIES_LAYOUT)
        elif len(entries) == 1 and all(isinstance(each, str) for each in entry.values()):
            yield from ((place, {"query_id": name, "query": text}) for name, text in entry.items())
        else:
            raise BadDataset(f"{place}: a query needs an _id and a text")


def _json_judgments(file: TextFile, layout: ColumnLayout) -> Iterator[Record]:
    for place, entry in _objects(file):
        if all(isinstance(each, dict) for each in entry.values()):  # This is ranx's format.
            for count, (name, grades) in enumerate(entry.items(), 1):
                for key, grade in grades.items():
                    cells = {"query_id": name, "key": key, "relevance": _cell(grade)}
                    yield f"{file.path}, query {count}", cells
        elif layout.fits(list(entry)):
            yield _json_record(place, entry, layout)
        else:
            raise BadDataset(f"{place}: a judgment needs a query (or a query_id) and a key")


def _objects(file: TextFile) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each JSON object. Numbers stay strings, so that a key keeps its exact digits."""
    for place, value in file.json_values(parse_int=str, parse_float=str):
        if not isinstance(value, dict):
            raise BadDataset(f"{place}: this is not a JSON object")
        yield place, value


def _json_record(place: str, entry: dict[str, Any], layout: ColumnLayout) -> Record:
    cells = list(entry.values())
    named = {name: cells[n] for name, n in layout.resolve(list(entry), place).items()}
    if isinstance(named.get("query"), dict | list):
        raise BadDataset(f"{place}: its query is not a string")
    return place, {name: _cell(value) for name, value in named.items()}


def _cell(value: object) -> str:
    if value is None or isinstance(value, str):
        return (value or "").strip()
    return json.dumps(value, ensure_ascii=False)
