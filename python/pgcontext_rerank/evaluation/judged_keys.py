"""Matching judged keys to rows. One that names no row would pass for poor ranking."""

import json
import re
from typing import Any

from pgcontext_engine.errors import Refusal
from pgcontext_engine.session import Statement, identifier
from pgcontext_engine.sources import keys
from pgcontext_engine.sources.datatypes import PRINT_UNDER_FIXED_SETTINGS
from pgcontext_engine.sources.keys import Key

from ..database.session import ClientSession
from ..errors import translated
from .datasets import BadDataset, Query

# 12.0, 1,234 and 1.2E+11: what a spreadsheet makes of an integer.
MANGLED_NUMBER = re.compile(r"\d+([.,]\d+)?E\+\d+|\d+[.,]0+|\d{1,3}([,.'\s]\d{3})+")
UUID = re.compile(r"[0-9A-F]{8}(-[0-9A-F]{4}){3}-[0-9A-F]{12}")
# Compared as text, because a failed cast would quote the key in the server's log.
IS_WANTED = """ AND ARRAY[{parts}] COLLATE "C" IN (
    SELECT ARRAY(SELECT jsonb_array_elements_text(wanted::jsonb)) FROM unnest($1::text[]) wanted)"""


def match(session: ClientSession, retriever: dict[str, Any], queries: list[Query]) -> list[str]:
    """Respell each query's keys as results have them. Returns notes on those that name no row."""
    table, columns = retriever["table"], retriever["key_columns"]
    if table is None:
        return []  # The first search will say what is wrong.
    judged = {text: _parse(text, columns) for query in queries for text in query.grades}
    names = [identifier(name) for name in columns]
    parts = ", ".join(f"{name}::text" for name in names)
    select = PRINT_UNDER_FIXED_SETTINGS.format(
        select=f"SELECT {', '.join(names)} FROM {table}", outputs=f"ARRAY[{parts}] AS key"
    )
    wanted = [
        json.dumps(each, ensure_ascii=False)
        for key in judged.values()
        for each in {key, _lower_uuids(key)}
    ]
    with translated():
        (rows,) = session.step(Statement(select + IS_WANTED.format(parts=parts), values=[wanted]))
    present = {tuple(row["key"]) for row in rows}
    spelled = {text: key if key in present else _lower_uuids(key) for text, key in judged.items()}
    for query in queries:
        grades: dict[str, float] = {}
        for text, grade in query.grades.items():
            if grades.setdefault(keys.as_string(spelled[text]), grade) != grade:
                raise BadDataset(
                    "A query gives one row two grades, under two spellings of its key."
                )
        query.grades = grades
    return _notes(set(spelled.values()), present)


def _parse(text: str, columns: list[str]) -> Key:
    try:
        return keys.from_json(text, len(columns), "key")
    except Refusal:
        raise BadDataset(
            f"Each judged key must be a JSON array of the row's {', '.join(columns)}."
        ) from None


def _lower_uuids(key: Key) -> Key:
    return tuple(part.lower() if UUID.fullmatch(part.upper()) else part for part in key)


def _notes(judged: set[Key], present: set[Key]) -> list[str]:
    absent = judged - present
    if any(MANGLED_NUMBER.fullmatch(part) for key in absent for part in key):
        raise BadDataset(
            "A spreadsheet has reformatted some keys as numbers. Format that column as text."
        )
    if absent == judged:
        raise BadDataset("None of the judged keys is a row that this role can see.")
    if absent:
        return [f"{len(absent)} of {len(judged)} judged keys are not rows that this role can see."]
    return []
