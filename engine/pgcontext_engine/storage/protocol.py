"""What the built-in branches need of the place that holds lexemes and vectors.

A storage consists of entries, each of which stands for a span of one row's text. The SQL that
these methods return is about one entry, whose row has the alias `lookups.ALIAS`.
"""

from typing import Protocol

from ..session import BindParameters
from .analyzer import Analyzer


class Lexemes(Protocol):
    @property
    def analyzer(self) -> Analyzer: ...

    def match_sql(self, parameters: BindParameters, terms: list[str]) -> str:
        """Return a SELECT of one row.

        Its columns are `matched`, a tsvector of those terms that the entry has or else NULL,
        `doc_length` in words, and whether the text `is_truncated`.
        """


class Vectors(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def dimensions(self) -> int | None:
        """Return None if the vectors' type does not say."""

    @property
    def is_missing_sql(self) -> str: ...

    def is_other_model_sql(self, parameters: BindParameters, model: str) -> str:
        """Return a condition that is true if another model made the vector, and else false or NULL."""

    def is_other_size_sql(self, dimensions: int) -> str: ...

    def cosine_sql(self, parameters: BindParameters, unit: list[float]) -> str:
        """Return the cosine to a unit vector, which is NULL or NaN for a vector of zeros."""

    def distance_sql(self, parameters: BindParameters, unit: list[float]) -> str:
        """Return the cosine distance, in the form that an approximate index can order by."""

    def uses_index(self, *, is_filtered: bool, is_forced: bool) -> bool:
        """Return whether to search through an approximate index."""

    def index_settings(self, limit: int) -> dict[str, str]:
        """Return the settings under which that index gives so many entries."""


class Storage(Protocol):
    #: A FROM item of the entries that the caller may read, each with its row.
    from_sql: str
    #: The start and the end of an entry's span, which may pass the end of the text.
    span_sql: tuple[str, str]

    def has_vectors(self) -> bool:
        """Return whether it has vectors that a search need not name."""

    def default_language(self, column: str | None) -> str | None:
        """Return the language that the stored lexemes were made for, if that is known."""

    def lexemes(self, column: str | None, language: str | None) -> Lexemes: ...

    def vectors(
        self, column: str | None, untagged_model: str | None, *, has_embedder: bool
    ) -> Vectors:
        """Find the vectors. `untagged_model` made any that are not stored with their model's name."""
