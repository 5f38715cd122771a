"""What the built-in branches need of the place that holds lexemes and vectors.

That place consists of entries: the chunks of an index, or the rows themselves. The SQL that
these methods return is about one entry.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from ..analysis.analyzer import Analyzer
from ..session import BindParameters
from ..sources.rows import RowReader
from . import tsvectors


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
    #: If `from_sql` lacks the rows, and so cannot take the reader's condition, what takes its place.
    condition: str | None = None
    is_parallel: bool = False
    #: Further settings, for a caller who may read most of the table.
    settings_for_most: Mapping[str, str] = {}
    #: The ORDER BY and LIMIT that a SELECT of them needs to use an approximate index.
    ending: str = ""


class Sample(NamedTuple):
    """A question's terms, and a random sample of the caller's entries that depends on no other rows."""

    terms: list[str]
    #: Those of the terms that each sampled entry has. It is empty if there are too few to prune.
    docs: Sequence[set[str]] = ()
    #: An estimate of how many entries there are in all.
    n_docs: float = 0
    #: Whether those are most of the table's, so that it is quicker to read all than to look each up.
    sees_most: bool = False


class KeywordQuery(NamedTuple):
    #: With None, `doc.matched` has all of a candidate's lexemes.
    terms: list[str] | None
    #: A tsquery. With a stride above 1, only the entries that match it are scored.
    candidates: str
    #: One in so many of the others is read, for the corpus statistics. With 1, nothing is pruned.
    stride: int = 1
    #: The terms of which one is enough to make an entry a candidate.
    sufficient: Sequence[str] = ()
    #: `doc.title` is computed only for entries that have at least this many terms. With None, it never is.
    min_title_terms: int | None = None

    @property
    def any_term(self) -> str:
        return self.candidates if self.terms is None else tsvectors.any_of(self.terms)


class Lexemes(Protocol):
    @property
    def analyzer(self) -> Analyzer: ...

    def uses_inverted_index(self, reader: RowReader, *, with_rows: bool) -> bool: ...

    def sample(
        self, reader: RowReader, question: str, more_terms: Sequence[str] = ()
    ) -> Sample: ...

    def sampled_entries(self, reader: RowReader, parameters: BindParameters) -> Entries:
        """Return the entries of a sample that is not empty, with all their lexemes as `doc.matched`."""

    def entries(
        self, reader: RowReader, parameters: BindParameters, query: KeywordQuery, *, with_rows: bool
    ) -> Entries:
        """Return the entries, each with a row `doc`, and with `with_rows` its row as `lookups.ALIAS`.

        `doc` has `matched`, a tsvector of those terms that the entry has or else NULL, the lexemes of
        its row's `title`, `doc_length` in words, whether the text `is_truncated`, whether the entry
        `is_stale`, and as `weight` how many entries it stands for, which is 1 for a candidate. For a
        row that has not been indexed, `doc_length` is NULL.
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

    def entries(
        self, reader: RowReader, parameters: BindParameters, *, with_rows: bool
    ) -> Entries: ...

    def is_other_model_sql(self, parameters: BindParameters, model: str) -> str:
        """Return a condition that is true if another model made the vector, and else false or NULL."""

    def is_other_size_sql(self, dimensions: int) -> str: ...

    def cosine_sql(self, parameters: BindParameters, unit: list[float]) -> str:
        """Return the cosine to a unit vector, which is NULL or NaN for a vector of zeros."""

    def uses_ann_index(self, reader: RowReader, dimensions: int, *, is_forced: bool) -> bool:
        """Return whether to search through an approximate index."""

    def nearest(
        self, reader: RowReader, parameters: BindParameters, unit: list[float], limit: int
    ) -> Entries:
        """Return the entries of about `limit` nearest rows, found through that index."""

    def shortlist(
        self, reader: RowReader, parameters: BindParameters, unit: list[float], limit: int
    ) -> tuple[Entries, str] | None:
        """Return the entries of just the nearest rows, and a condition that any other lacks its vector.

        Return None if there is no quick way to them. If that way fails, the entries are empty.
        """
