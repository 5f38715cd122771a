"""Reading queries and judgments: BEIR folders, TREC files and CSV as spreadsheets save it."""

import csv
import io
import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

MAX_FILE_BYTES = 256 * 1024 * 1024
# A spreadsheet may have a title and notes above its header.
ROWS_BEFORE_HEADER = 20
DELIMITERS = "\t,;|"

# Header names, without case, spaces or punctuation, most telling first.
QUERY_ID = ("queryid", "qid", "questionid", "topicid")
QUERY_TEXT = ("query", "querytext", "question", "text")
KEY = ("key", "sourcekey", "corpusid", "docid", "documentid", "docno", "doc", "document", "id")
GRADE = (
    "relevance",
    "score",
    "grade",
    "rel",
    "label",
    "relevant",
    "judgment",
    "judgement",
    "rating",
)
WORD_GRADES = {"true": 1, "yes": 1, "false": 0, "no": 0}

Row = dict[str, str]


class BadDataset(Exception):
    """The message names the file, the line and the cause, but quotes no query."""


@dataclass
class Query:
    id: str
    text: str
    grades: dict[str, float] = field(default_factory=dict)


def load(
    judgments: Path, queries: Path | None = None, split: str = "test", encoding: str = "utf-8-sig"
) -> list[Query]:
    """The judged queries. `judgments` is a BEIR folder, or a file of judgments.

    Without a file of queries, the judgments hold each query's text.
    """
    if judgments.is_dir():
        judgments, queries = (
            judgments / "qrels" / f"{split}.tsv",
            queries or judgments / "queries.jsonl",
        )
    texts = _read_queries(queries, encoding) if queries else None
    found: dict[str, Query] = {}
    for place, row in _judgment_rows(judgments, encoding):
        if texts is not None:
            name = row.get("id") or row.get("text", "")
            text = texts.get(name)
        elif "text" in row:
            name, text = row.get("id") or row["text"], row["text"]
        else:
            raise BadDataset(
                f"{judgments} has no query column: name the queries' file with --queries"
            )
        if not text or not row["key"]:
            raise BadDataset(
                f"{place}: {'the key is empty' if text else 'its query is empty or unknown'}"
            )
        name, text = (" ".join(each.split()) for each in (name, text))  # No-break spaces too.
        query = found.setdefault(name, Query(name, text))
        grade = _grade(row.get("grade", "1"), place)
        if query.grades.setdefault(row["key"], grade) != grade or query.text != text:
            raise BadDataset(f"{place}: it contradicts an earlier line for the same query")
    if not found:
        raise BadDataset(f"{judgments} holds no judgments")
    return list(found.values())


def load_arguments(path: Path, encoding: str = "utf-8-sig") -> dict[str, dict[str, Any]]:
    """More arguments for each query, such as its embedding: JSON lines, each with an _id."""
    return {name: entry for _, name, entry in _json_lines(path, _read(path, encoding))}


def _read_queries(path: Path, encoding: str) -> dict[str, str]:
    content = _read(path, encoding)
    rows = _json_rows(path, content) if content.lstrip().startswith("{") else None
    rows = rows or _table_rows(
        path, content, {"id": (*QUERY_ID, "id"), "text": QUERY_TEXT}, {"id", "text"}
    )
    texts: dict[str, str] = {}
    for place, row in rows or _plain_rows(
        path, content, "\t", {2: ("id", "text")}, "query_id and query"
    ):
        if texts.setdefault(row["id"], row["text"]) != row["text"]:
            raise BadDataset(f"{place}: an earlier query has the same ID")
    return texts


def _judgment_rows(path: Path, encoding: str) -> list[tuple[str, Row]]:
    content = _read(path, encoding)
    names = {"id": QUERY_ID, "text": QUERY_TEXT[:-1], "key": KEY, "grade": GRADE}
    layouts = {4: ("id", "iteration", "key", "grade"), 3: ("id", "key", "grade")}
    for needed in ({"id", "key"}, {"text", "key"}):
        if (rows := _table_rows(path, content, names, needed)) is not None:
            return rows
    return _plain_rows(path, content, None, layouts, "query (or query_id), key and relevance")


def _read(path: Path, encoding: str) -> str:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise BadDataset(f"{path} is larger than {MAX_FILE_BYTES} bytes")
        content = path.read_text(encoding)
    except OSError as error:
        raise BadDataset(f"cannot read {path}: {error.strerror}") from None
    except (UnicodeError, LookupError):
        content = "\0"
    if "\0" in content:
        raise BadDataset(
            f"{path} is not {encoding.removesuffix('-sig')} text: save it as CSV UTF-8, "
            "or give its --encoding, such as cp1252 or utf-16"
        )
    return content


def _lines(path: Path, content: str) -> Iterator[tuple[str, str]]:
    for number, line in enumerate(content.split("\n"), 1):
        if line.strip():
            yield f"{path}, line {number}", line.strip()


def _json_lines(path: Path, content: str) -> Iterator[tuple[str, str, dict[str, Any]]]:
    for place, line in _lines(path, content):
        try:
            entry = json.loads(line)
            name = str(entry.pop("_id"))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise BadDataset(f"{place}: expected one JSON object with an _id") from None
        yield place, name, entry


def _json_rows(path: Path, content: str) -> list[tuple[str, Row]]:
    rows = []
    for place, name, entry in _json_lines(path, content):
        if not isinstance(entry.get("text"), str):
            raise BadDataset(f"{place}: the query has no text")
        rows.append((place, {"id": name, "text": entry["text"].strip()}))
    return rows


def _plain_rows(
    path: Path,
    content: str,
    separator: str | None,
    layouts: dict[int, tuple[str, ...]],
    header: str,
) -> list[tuple[str, Row]]:
    """TREC's layouts, which have no header. The first line decides which one it is."""
    rows = []
    for place, line in _lines(path, content):
        cells = [cell.strip() for cell in line.split(separator)]
        if len(cells) not in layouts:
            raise BadDataset(
                f"{place}: this is not TREC's format, and no header names the columns {header}"
            )
        layouts = {len(cells): layouts[len(cells)]}
        rows.append((place, dict(zip(layouts[len(cells)], cells, strict=True))))
    return rows


def _table_rows(
    path: Path, content: str, names: dict[str, tuple[str, ...]], needed: set[str]
) -> list[tuple[str, Row]] | None:
    """The rows under the first header that has the needed columns, if there is one."""
    lines = content.split("\n", ROWS_BEFORE_HEADER)
    for delimiter, above in itertools.product(
        DELIMITERS, range(min(len(lines), ROWS_BEFORE_HEADER))
    ):
        header = [re.sub(r"[\W_]", "", cell).lower() for cell in lines[above].split(delimiter)]
        columns = {
            role: header.index(matches[0])
            for role, aliases in names.items()
            if (matches := [alias for alias in aliases if alias in header])
        }
        if columns.keys() >= needed:
            break
    else:
        return None
    if "key" in columns and "grade" not in columns and sum(map(bool, header)) > len(columns):
        raise BadDataset(f"{path}, line {above + 1}: name the grades' column relevance")
    reader = csv.reader(
        io.StringIO("\n".join(lines[above:])),
        delimiter=delimiter,
        skipinitialspace=True,
        strict=True,
    )
    rows = []
    try:
        titles = next(reader)
        for cells in reader:
            if "".join(cells).strip() and cells != titles:
                place = f"{path}, line {above + reader.line_num}"
                rows.append((place, _pick(cells, columns, len(header), place)))
    except csv.Error:
        raise BadDataset(
            f"{path}, by line {above + reader.line_num}: a quote is out of place or never closed"
        ) from None
    return rows


def _pick(cells: list[str], columns: dict[str, int], width: int, place: str) -> Row:
    if "".join(cells[width:]).strip():
        raise BadDataset(
            f"{place}: it has more cells than the header; quote text that holds a delimiter"
        )
    return {
        role: cells[index].strip() if index < len(cells) else "" for role, index in columns.items()
    }


def _grade(text: str, place: str) -> float:
    if text.lower() in WORD_GRADES:
        return WORD_GRADES[text.lower()]
    if not re.fullmatch(r"[-+]?\d{1,3}([.,]\d+)?([eE][-+]?0?0)?", text):
        raise BadDataset(f"{place}: the relevance is not a number from -999 to 999")
    return float(text.replace(",", "."))
