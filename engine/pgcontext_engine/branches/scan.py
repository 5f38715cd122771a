"""What the built-in branches share: one pass over the caller's rows, of which the best are kept."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..session import BindParameters, Rows, qualified
from ..sources import datatypes, lookups
from ..sources.keys import Key
from ..sources.rows import RowReader, Span, text_sql
from ..storage.choice import Storage
from ..storage.protocol import Entries
from .relevance import Relevance

# Compiling takes longer than the pass that it would speed up.
SETTINGS = {"jit": "off"}
MIN_FUSED_GROUPS = 25
OPENING_CHARS = 1000
# A row has the score of its best chunk. Only the best rows' chunks are then sorted.
BY_ROW = qualified("""
    SELECT {keys}, grouped, text_digest, pg.max(score) AS score, pg.max(title_match) AS title_match,
           pg.bool_or(may_have_phrase) AS may_have_phrase, pg.array_agg(ROW(score, span_start, span_end)) AS chunks
    FROM scores GROUP BY {keys}, grouped, text_digest""")
AS_ROWS = """
    SELECT {keys}, grouped, text_digest, score, title_match, may_have_phrase,
           ARRAY[ROW(score, span_start, span_end)] AS chunks FROM scores"""
# regexp_instr() counts from 1, and gives 0 for no match.
PHRASE_START = qualified(
    """NULLIF(pg.regexp_instr({text} COLLATE pg."C", {pattern}, 1, 1, 0, 'i'), 0) pg.- 1"""
)
# OFFSET 0 has each text read once.
WITH_ROW_FACTS = qualified("""
    SELECT {keys}, grouped, text_digest, {score} AS score, title_match, recency, chunks, starts[1] AS phrase_start,
           COALESCE(pg.cardinality(starts), 0) AS n_phrases
    FROM (SELECT r.*, {recency} AS recency, {starts} AS starts FROM ({rows}) r {join}) facts""")
# The best rows are the same as without groups. After them comes the best row of each other group.
BEST_OF_GROUPS = qualified("""
    SELECT * FROM (
        SELECT *, pg.row_number() OVER (ORDER BY {order}) AS rank,
               pg.row_number() OVER (PARTITION BY grouped ORDER BY {order}) AS rank_in_group
        FROM ({rows}) rows) ranked
    WHERE (rank pg.<= {depth}) OR (rank_in_group pg.= 1) OR grouped IS NULL""")
# A row that has a phrase gives the chunks that are nearest to it.
BEST_CHUNKS = qualified("""
    SELECT {keys}, grouped, text_digest, score, title_match, recency, n_phrases, phrase_start, best.*
    FROM (SELECT * FROM ({rows}) rows ORDER BY {order} LIMIT {limit}) rows, LATERAL (
        SELECT * FROM pg.unnest(chunks) AS (chunk_score pg.float8, span_start pg.int4, span_end pg.int4)
        ORDER BY GREATEST(span_start pg.- phrase_start, phrase_start pg.- span_end, 0), chunk_score DESC, span_start
        LIMIT {count}) best""")
HIT_FIELDS = "text_digest, title_match, recency, n_phrases, phrase_start"


class Hit(NamedTuple):
    """A row that one branch found."""

    key: Key
    #: The branch's own score, if it gives one.
    score: float | None
    #: With `group_by`, the row's value in that column.
    group: str | None
    #: The parts of the row's text that matched, best first, each with its score. A SQL branch knows none.
    spans: dict[Span, float]
    #: If the parts are an index's chunks, the short digest of the text that they were cut from.
    text_digest: int | None = None
    #: How well the row's title matches the question, and how recent the row is, each from 0 to 1.
    title_match: float = 0
    recency: float = 0
    #: How many of the question's phrases the row has, and where the first of them starts.
    n_phrases: int = 0
    phrase_start: int | None = None


class Found(NamedTuple):
    hits: list[Hit]
    #: Facts about all the entries.
    summary: Mapping[str, Any]


class Scan(NamedTuple):
    reader: RowReader
    storage: Storage
    #: How many rows to find, or with `group_by` how many groups.
    depth: int
    #: How many rows add to fused scores. It is the same for every page, so that pages agree.
    fusion_depth: int
    group_by: str | None
    chunks_per_row: int
    relevance: Relevance
    #: Whether the caller is known to see most of the table.
    sees_most: bool = False

    @property
    def limit(self) -> int:
        return self.depth + (self.fusion_depth if self.group_by else 0)

    def n_fused(self, hits: Sequence[Hit]) -> int:
        """Return how many hits add to fused scores: more, if a few groups have all the best rows."""
        best = hits[: self.fusion_depth]
        n_groups = len({each.key if each.group is None else each.group for each in best})
        return self.fusion_depth + (max(MIN_FUSED_GROUPS - n_groups, 0) if self.group_by else 0)

    @property
    def needs_rows(self) -> bool:
        """Return whether it reads any column of the rows but their key."""
        return bool(self.group_by or self.reader.filter)

    @property
    def keys(self) -> str:
        return ", ".join(self.reader.binding.key.aliases)

    @property
    def entry_columns(self) -> str:
        """Return the first columns of `select`."""
        return f"{self.keys}, span_start, span_end, text_digest, grouped"

    @property
    def order(self) -> str:
        """Return the order in which `run` needs the rows of `top`."""
        return f"{self._row_order}, chunk_score DESC, span_start"

    @property
    def _row_order(self) -> str:
        return f"n_phrases DESC, score DESC, {self.keys}"

    @property
    def group_sql(self) -> str:
        return lookups.column(self.group_by) if self.group_by else "NULL::pg_catalog.bool"

    def select(self, entries: Entries, parameters: BindParameters, outputs: str) -> str:
        """Return a SELECT of every entry that the caller may read and that passes the filter."""
        digest = entries.text_digest or "NULL::pg_catalog.int8"
        named = zip(
            [*entries.keys, *entries.span, digest, self.group_sql],
            self.entry_columns.split(", "),
            strict=True,
        )
        columns = ", ".join(f"{sql} AS {name}" for sql, name in named)
        condition = entries.condition or self.reader.condition(parameters)
        return f"SELECT {columns}, {outputs} FROM {entries.from_sql} WHERE {condition}"

    def top(
        self,
        entries: Entries,
        parameters: BindParameters,
        with_recency: str,
        *,
        patterns: Sequence[str] = (),
        max_rows: int | None = None,
    ) -> str:
        """Return a SELECT of the best rows' best entries.

        It reads `scores`, a relation of `entry_columns`, `score`, `title_match` and `may_have_phrase`.
        `with_recency` is SQL that adds a row's `recency` to its `score`. Only the best `max_rows` need that.
        """
        binding, keys = self.reader.binding, self.keys
        is_dated = bool(self.relevance.recency_column)
        rows = (BY_ROW if entries.text_digest else AS_ROWS).format(keys=keys)
        if is_dated and max_rows and not self.group_by:
            rows += f" ORDER BY score DESC, {keys} LIMIT {max_rows}"
        join, starts = "", "NULL::pg_catalog.int4[]"
        if is_dated or patterns:
            same_row = f"{lookups.same_key(binding.key, 'r')} AND {self.reader.tenant_condition(parameters)}"
            join = f"LEFT JOIN {binding.table.sql} {lookups.ALIAS} ON {same_row} OFFSET 0"
        if patterns:
            text = text_sql(binding.source.text_columns)
            found = (
                PHRASE_START.format(text=text, pattern=parameters.bind(each)) for each in patterns
            )
            starts = f"CASE WHEN r.may_have_phrase THEN pg_catalog.array_remove(ARRAY[{', '.join(found)}], NULL) END"
        rows = WITH_ROW_FACTS.format(
            keys=keys,
            score=with_recency if is_dated else "score",
            recency=self.relevance.recency_sql(binding, parameters),
            starts=starts,
            rows=rows,
            join=join,
        )
        if patterns:  # A phrase of only stop words makes every row a candidate.
            rows += " WHERE score OPERATOR(pg_catalog.>) 0 OR starts[1] IS NOT NULL"
        if self.group_by:
            rows = BEST_OF_GROUPS.format(order=self._row_order, rows=rows, depth=self.fusion_depth)
        return BEST_CHUNKS.format(
            keys=keys, rows=rows, order=self._row_order, limit=self.limit, count=self.chunks_per_row
        )

    def read(self, entries: Entries, sql: str, parameters: BindParameters, outputs: str) -> Rows:
        """Run a SELECT of the key, the span and `outputs`."""
        key = self.reader.binding.key
        sql = datatypes.select_as_text(
            sql, [*key.text_outputs, "span_start, span_end", outputs], key.types
        )
        settings = {
            **SETTINGS,
            **entries.settings,
            **(entries.settings_for_most if self.sees_most else {}),
        }
        return self.reader.run(sql, parameters, settings, is_parallel=entries.is_parallel)

    def run(self, entries: Entries, sql: str, parameters: BindParameters, summary: str) -> Found:
        """Run a statement with the outputs of `top` and the columns `summary`."""
        outputs = f"grouped::pg_catalog.text, score, chunk_score, {HIT_FIELDS}, {summary}"
        rows = self.read(entries, sql, parameters, outputs)
        hits: dict[Key, Hit] = {}
        for row in rows:
            if key := self.reader.binding.key.from_row(row):
                facts = (row[each] for each in HIT_FIELDS.split(", "))
                hit = hits.setdefault(key, Hit(key, row["score"], row["grouped"], {}, *facts))
                hit.spans[Span(row["span_start"], row["span_end"])] = row["chunk_score"]
        if max_chars := self.reader.binding.source.max_text_chars:
            hits = {key: _within(hit, max_chars) for key, hit in hits.items()}
        return Found(list(hits.values()), rows[0])


def _within(hit: Hit, max_chars: int) -> Hit:
    """Leave out the chunks that start past the limit. If none is left, the row's opening stands in."""
    if hit.text_digest is None:
        return hit
    spans = {span: score for span, score in hit.spans.items() if span.start < max_chars}
    return hit._replace(
        spans=spans or {Span(0, min(max_chars, OPENING_CHARS)): max(hit.spans.values())}
    )
