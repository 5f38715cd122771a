"""The storage in a row's own columns. Each row is one entry, which spans its whole text."""

from .. import limits
from ..session import Session
from ..sources import lookups, rows
from ..sources.binding import Binding
from ..sources.catalog import Table
from . import tsvector_column, vector_column
from .tsvector_column import RowLexemes
from .vector_column import VectorColumn


class ColumnStorage:
    def __init__(self, session: Session, table: Table, text_columns: list[str]) -> None:
        self._session, self._table, self._text_columns = session, table, text_columns
        self.from_sql = f"{table.sql} {lookups.ALIAS}"
        # A text has no more characters than bytes, and those are known without reading it. The
        # minimum keeps a short text whole even if it grows between the scan and the read.
        self.span_sql = "0", f"GREATEST({rows.byte_length_sql(text_columns)}, {limits.SPAN_CHARS})"

    def has_vectors(self) -> bool:
        # In Django applications, a column of this name is often a tsvector.
        name, table = vector_column.DEFAULT_NAME, self._table
        return name in table.columns and vector_column.holds_vectors(self._session, table, name)

    def default_language(self, column: str | None) -> str | None:
        generated = tsvector_column.generated(self._session, self._table, column)
        return generated.analyzer.language if generated else None

    def lexemes(self, column: str | None, language: str | None) -> RowLexemes:
        return tsvector_column.find(
            self._session, self._table, self._text_columns, column, language
        )

    def vectors(
        self, column: str | None, untagged_model: str | None, *, has_embedder: bool
    ) -> VectorColumn:
        found = vector_column.find(self._session, self._table, column, untagged_model)
        if has_embedder and found.info.has_model_column:
            found.require_reset_trigger(self._table, self._text_columns)
        return found

    def unused_lexemes_warning(self, language: str | None) -> tuple[str, str] | None:
        name = tsvector_column.DEFAULT_NAME
        if name not in self._table.columns or self.lexemes(None, language).column:
            return None
        return (
            f'column "{name}" is not known to be of this text and language, '
            "so the text will be parsed at each call",
            "Give the search the language and the text columns that init was given, or run init again.",
        )


def storage_of(binding: Binding) -> ColumnStorage:
    return ColumnStorage(binding.host.session, binding.table, binding.source.text_columns)
