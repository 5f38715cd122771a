"""The storage in a row's own columns. Each row is one entry, which spans its whole text."""

from ..session import Session
from ..sources import lookups, rows
from ..sources.binding import Binding
from ..sources.catalog import Table
from . import tsvector_column, vector_column
from .protocol import Storage
from .tsvector_column import RowLexemes
from .vector_column import VectorColumn


class ColumnStorage(Storage):
    def __init__(self, session: Session, table: Table, text_columns: list[str]) -> None:
        self._session, self._table, self._text_columns = session, table, text_columns

    @property
    def from_sql(self) -> str:
        return f"{self._table.sql} {lookups.ALIAS}"

    @property
    def span_sql(self) -> tuple[str, str]:
        # A text has no more characters than bytes, and those are known without reading it.
        return "0", rows.byte_length_sql(self._text_columns)

    @property
    def has_vectors(self) -> bool:
        return vector_column.has_default(self._session, self._table)

    def default_language(self, column: str | None) -> str | None:
        generated = tsvector_column.generated(self._session, self._table, column)
        return generated.analyzer.language if generated else None

    def lexemes(self, column: str | None, language: str | None) -> RowLexemes:
        return tsvector_column.find(
            self._session, self._table, self._text_columns, column, language
        )

    def vectors(
        self, column: str | None, unmarked_model: str | None, *, has_embedder: bool
    ) -> VectorColumn:
        found = vector_column.find(self._session, self._table, column, unmarked_model)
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
            "To use it as it is, name it in words_column. For a table, you can also run init again.",
        )


def storage_of(binding: Binding) -> ColumnStorage:
    return ColumnStorage(binding.host.session, binding.table, binding.source.text_columns)
