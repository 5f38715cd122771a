"""What the built-in branches need of the place that holds lexemes and vectors.

That place consists of entries: the chunks of an index, or the rows themselves. The SQL that
these methods return is about one entry.
"""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

from ..session import BindParameters
from ..sources.binding import Binding
from .analyzer import Analyzer


class Entries(NamedTuple):
    """The SQL for the entries that the caller may read."""

    from_sql: str
    #: The search's key columns.
    keys: list[str]
    #: The start and the end of an entry's span, which may pass the end of the text.
    span: tuple[str, str]
    #: For chunks, the digest of the row's text as it was indexed. None if each entry is a whole row.
    text_digest: str | None = None
    settings: Mapping[str, str] = {}


class Lexemes(Protocol):
    @property
    def analyzer(self) -> Analyzer: ...

    def entries(self, binding: Binding, *, with_rows: bool) -> Entries:
        """With `with_rows`, each entry's row is there too, under the alias `lookups.ALIAS`."""

    def match_sql(self, parameters: BindParameters, terms: list[str]) -> str:
        """Return a SELECT of one row.

        Its columns are `matched`, a tsvector of those terms that the entry has or else NULL,
        `doc_length` in words, whether the text `is_truncated`, and whether the entry `is_stale`.
        For a row that has not been indexed, `doc_length` is NULL.
        """

    def with_unindexed(self) -> "Lexemes":
        """Return lexemes that also cover the rows that have not been indexed, at some cost."""


class Vectors(Protocol):
    @property
    def title(self) -> str: ...

    @property
    def dimensions(self) -> int | None:
        """Return None if the vectors' type does not say."""

    @property
    def is_missing_sql(self) -> str: ...

    def entries(self, binding: Binding, *, with_rows: bool) -> Entries: ...

    def is_other_model_sql(self, parameters: BindParameters, model: str) -> str:
        """Return a condition that is true if another model made the vector, and else false or NULL."""

    def is_other_size_sql(self, dimensions: int) -> str: ...

    def cosine_sql(self, parameters: BindParameters, unit: list[float]) -> str:
        """Return the cosine to a unit vector, which is NULL or NaN for a vector of zeros."""

    def uses_ann_index(
        self, binding: Binding, dimensions: int, *, is_filtered: bool, is_forced: bool
    ) -> bool:
        """Return whether to search through an approximate index."""

    def nearest(
        self, binding: Binding, parameters: BindParameters, unit: list[float], limit: int
    ) -> tuple[Entries, str]:
        """Return entries and the end of a SELECT of them, which find about so many rows through that index."""
