"""Matching judged keys to rows. One that names no row would pass for poor ranking."""

import dataclasses
import re
from collections.abc import Iterable
from typing import Any

from pgcontext_engine import values
from pgcontext_engine.errors import DatabaseError, EngineError
from pgcontext_engine.session import Statement, identifier
from pgcontext_engine.sources import keys
from pgcontext_engine.sources.datatypes import PRINT_UNDER_FIXED_SETTINGS
from pgcontext_engine.sources.keys import Key

from ..database.session import ClientSession
from ..errors import translated
from .datasets import Query
from .files import BadDataset

UNDEFINED_COLUMN = "42703"
# 12.0, 1,234 and 1.2E+11: what a spreadsheet makes of an integer.
MANGLED_NUMBER = re.compile(r"\d+([.,]\d+)?E\+\d+|\d+[.,]0+|\d{1,3}([,.'\s]\d{3})+")
UUID = re.compile(r"[0-9A-F]{8}(-[0-9A-F]{4}){3}-[0-9A-F]{12}")
# Compared as text, because a failed cast would quote the key in the server's log.
IS_WANTED = """ AND {given} COLLATE "C" IN (
    SELECT ARRAY(SELECT jsonb_array_elements_text(wanted::jsonb)) FROM unnest($1::text[]) wanted)"""


class JudgedTable:
    """A retriever's table. Judgments name its rows by their key, or else by `key_column`.

    Rows that have one value in that column, or else in `group_by`, count as one document.
    """

    def __init__(
        self,
        session: ClientSession,
        retriever: dict[str, Any],
        key_column: str | None,
        group_by: str | None,
    ) -> None:
        self._session, self._table = session, retriever["table"]
        self._key: list[str] = retriever["key_columns"]
        self._judged = [key_column] if key_column else self._key
        self.document_column = key_column or group_by

    def match(self, queries: list[Query]) -> tuple[list[Query], list[str]]:
        """The queries with their keys as `documents` names them, and notes on those of no row."""
        judged = {text: self._parse(text) for query in queries for text in query.grades}
        spellings = {each for key in judged.values() for each in (key, _lower_uuids(key))}
        present = self._look_up(self._judged, spellings)
        spelt = {text: key if key in present else _lower_uuids(key) for text, key in judged.items()}
        matched = [_respelt(each, spelt, present) for each in queries]
        return matched, self._notes({*spelt.values()}, {*present})

    def documents(self, found: Iterable[str]) -> dict[str, str]:
        """The document that each of these rows is of."""
        parsed = {each: keys.from_json(each, len(self._key), "key") for each in found}
        known = self._look_up(self._key, parsed.values()) if self.document_column else {}
        return {text: known.get(key) or self._alone(key) for text, key in parsed.items()}

    def _alone(self, key: Key) -> str:
        """A row of no document stands for itself, under a name that no document can have."""
        return ("\0" if self.document_column else "") + keys.as_string(key)

    def _look_up(self, names: list[str], wanted: Iterable[Key]) -> dict[Key, str]:
        """The documents of the rows that have these values in these columns."""
        column = self.document_column
        select = ", ".join(map(identifier, dict.fromkeys([*names, column or names[0]])))
        given = f"ARRAY[{', '.join(f'{identifier(name)}::text' for name in names)}]"
        document = identifier(column) if column else "NULL"
        sql = PRINT_UNDER_FIXED_SETTINGS.format(
            select=f"SELECT {select} FROM {self._table}",
            outputs=f"DISTINCT {given} AS given, {document}::text AS document",
        )
        statement = Statement(
            sql + IS_WANTED.format(given=given), values=[list(map(values.dumps, wanted))]
        )
        with translated():
            try:
                (rows,) = self._session.step(statement)
            except DatabaseError as error:
                if error.sqlstate == UNDEFINED_COLUMN:
                    raise BadDataset(f"--key-column is not a column of {self._table}.") from None
                hint = "Run a plain SELECT of its key, as this role, to see the cause."
                raise error.without_content(f"reading {self._table}", hint) from None
        found = {tuple(row["given"]): row["document"] for row in rows}
        return {key: document or self._alone(key) for key, document in found.items()}

    def _parse(self, text: str) -> Key:
        try:
            return keys.from_json(text, len(self._judged), "key")
        except EngineError:
            raise BadDataset(
                f"Each judged key must be a JSON array of the row's {', '.join(self._judged)}. "
                "If they name documents, give --key-column."
            ) from None

    def _notes(self, judged: set[Key], present: set[Key]) -> list[str]:
        absent = judged - present
        if _look_mangled(absent) and not _look_mangled(present):
            raise BadDataset(
                "A spreadsheet has reformatted some keys as numbers. Format that column as text."
            )
        if absent == judged:
            raise BadDataset(
                f"None of the judged keys is the {', '.join(self._judged)} of a row that this role "
                "can see. Check --role, and if they are from another column, give --key-column."
            )
        missing = f"{len(absent)} of {len(judged)} judged keys are not rows that this role can see."
        return [missing] if absent else []


def _respelt(query: Query, spelt: dict[str, Key], documents: dict[Key, str]) -> Query:
    by_key: dict[Key, float] = {}
    for text, grade in query.grades.items():
        if by_key.setdefault(spelt[text], grade) != grade:
            raise BadDataset("A query gives one row two grades, under two spellings of its key.")
    lowest_first = sorted(by_key.items(), key=lambda each: each[1])  # A document gets its best.
    grades = {documents.get(key, f"\0\0{key}"): grade for key, grade in lowest_first}
    return dataclasses.replace(query, grades=grades)


def _look_mangled(found: set[Key]) -> bool:
    return any(MANGLED_NUMBER.fullmatch(part) for key in found for part in key)


def _lower_uuids(key: Key) -> Key:
    return tuple(part.lower() if UUID.fullmatch(part.upper()) else part for part in key)
