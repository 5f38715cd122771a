"""Matching judged keys to rows. A key that matches no row would look like poor ranking."""

import dataclasses
import re
from collections.abc import Iterable
from typing import Any

from pgcontext_engine import values
from pgcontext_engine.errors import DatabaseError, EngineError
from pgcontext_engine.session import BindParameters, identifier
from pgcontext_engine.sources import catalog, citus, datatypes, keys, tenants
from pgcontext_engine.sources.datatypes import CANONICAL_TEXT_QUERY
from pgcontext_engine.sources.keys import Key

from ..database.session import ClientSession
from ..errors import translated
from .datasets import Query
from .files import BadDataset

UNDEFINED_COLUMN = "42703"
# Spreadsheets reformat an integer as 12.0, 1,234 or 1.2E+11.
MANGLED_NUMBER = re.compile(r"\d+([.,]\d+)?E\+\d+|\d+[.,]0+|\d{1,3}([,.'\s]\d{3})+")
UUID = re.compile(r"[0-9A-F]{8}(-[0-9A-F]{4}){3}-[0-9A-F]{12}")
# Keys are compared as text, because a failed cast would quote one in the server's log.
KEY_FILTER = """ AND {given} COLLATE "C" IN (
    SELECT ARRAY(SELECT pg_catalog.jsonb_array_elements_text(wanted::pg_catalog.jsonb))
    FROM pg_catalog.unnest({wanted}) wanted)"""


class JudgedTable:
    """A retriever's table. Judgments identify its rows by `key_column`, or else by their key.

    Rows with the same value in `key_column`, or else in `group_by`, count as one document.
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
        self._tenant_column: str | None = retriever["tenant_column"]
        self._judged = [key_column] if key_column else self._key
        self.document_column = key_column or group_by

    def match(self, queries: list[Query]) -> tuple[list[Query], list[str]]:
        """Return the queries with grades keyed by document ID, and notes on unmatched keys."""
        judged = {text: self._parse(text) for query in queries for text in query.grades}
        variants = {each for key in judged.values() for each in (key, _lower_uuids(key))}
        present = self._look_up(self._judged, variants)
        forms = {text: key if key in present else _lower_uuids(key) for text, key in judged.items()}
        matched = [_by_document(each, forms, present) for each in queries]
        return matched, self._check_unmatched({*forms.values()}, {*present})

    def documents(self, found: Iterable[str]) -> dict[str, str]:
        """Return the document ID of each of these row keys."""
        parsed = {each: keys.from_json(each, len(self._key), "key") for each in found}
        known = self._look_up(self._key, parsed.values()) if self.document_column else {}
        return {text: known.get(key) or self._row_id(key) for text, key in parsed.items()}

    def _row_id(self, key: Key) -> str:
        """Return an ID for a row that belongs to no document. It cannot equal a real document's."""
        return ("\0" if self.document_column else "") + keys.as_string(key)

    def _look_up(self, names: list[str], wanted: Iterable[Key]) -> dict[Key, str]:
        """Return the document ID of each row whose columns `names` have one of these values."""
        column = self.document_column
        select = ", ".join(map(identifier, dict.fromkeys([*names, column or names[0]])))
        given = f"ARRAY[{', '.join(f'{identifier(name)}::text' for name in names)}]"
        document = identifier(column) if column else "NULL"
        parameters = BindParameters()
        key_filter = KEY_FILTER.format(
            given=given, wanted=parameters.bind_texts(list(map(values.dumps, wanted)))
        )
        with translated():
            table, of_tenant = catalog.find_table(self._session, self._table), "true"
            if name := self._tenant_column:
                kind = datatypes.of_column(self._session, table.column(name))
                tenant = tenants.checked(self._session, table.title, name, kind)
                of_tenant = tenant.sql(parameters, identifier(name))
            sql = CANONICAL_TEXT_QUERY.format(
                select=f"SELECT {select} FROM {self._table} WHERE {of_tenant}",
                outputs=f"DISTINCT {given} AS given, {document}::text AS document",
            )
            try:
                on_shards = citus.propagation(self._session, table, ())
                rows = self._session.step(*on_shards, parameters.statement(sql + key_filter))[-1]
            except DatabaseError as error:
                if error.sqlstate == UNDEFINED_COLUMN:
                    raise BadDataset(f"--key-column is not a column of {self._table}.") from None
                hint = "Run a plain SELECT of its key, as this role, to see the cause."
                raise error.without_content(f"reading {self._table}", hint) from None
        found = {tuple(row["given"]): row["document"] for row in rows}
        return {key: document or self._row_id(key) for key, document in found.items()}

    def _parse(self, text: str) -> Key:
        try:
            return keys.from_json(text, len(self._judged), "key")
        except EngineError:
            raise BadDataset(
                f"Each judged key must be a JSON array of the row's {', '.join(self._judged)}. "
                "If they name documents, give --key-column."
            ) from None

    def _check_unmatched(self, judged: set[Key], present: set[Key]) -> list[str]:
        absent = judged - present
        if _any_mangled(absent) and not _any_mangled(present):
            raise BadDataset(
                "A spreadsheet has reformatted some keys as numbers. Format that column as text."
            )
        if absent == judged:
            raise BadDataset(
                f"None of the judged keys is the {', '.join(self._judged)} of a row that this role "
                "can see. Check --role and --tenant, and if they are from another column, give --key-column."
            )
        missing = f"{len(absent)} of {len(judged)} judged keys are not rows that this role can see."
        return [missing] if absent else []


def _by_document(query: Query, forms: dict[str, Key], documents: dict[Key, str]) -> Query:
    by_key: dict[Key, float] = {}
    for text, grade in query.grades.items():
        if by_key.setdefault(forms[text], grade) != grade:
            raise BadDataset("A query gives one row two grades, under two forms of its key.")
    ascending = sorted(by_key.items(), key=lambda each: each[1])  # A document gets its best grade.
    grades = {documents.get(key, f"\0\0{key}"): grade for key, grade in ascending}
    return dataclasses.replace(query, grades=grades)


def _any_mangled(found: set[Key]) -> bool:
    return any(MANGLED_NUMBER.fullmatch(part) for key in found for part in key)


def _lower_uuids(key: Key) -> Key:
    return tuple(part.lower() if UUID.fullmatch(part.upper()) else part for part in key)
