"""What the built-in branches share: one pass over the caller's rows, of which the best are kept."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..session import BindParameters
from ..sources import datatypes, lookups
from ..sources.keys import Key
from ..sources.rows import RowReader, Span
from ..storage.choice import Storage
from ..storage.protocol import Entries

# Compiling takes longer than the pass that it would speed up.
SETTINGS = {"jit": "off"}
MIN_FUSED_GROUPS = 25
# The best rows are the same as without groups. After them comes the best row of each other group.
BEST_OF_GROUPS = """(
    SELECT * FROM (
        SELECT *, pg_catalog.row_number() OVER (ORDER BY score DESC, {keys}) AS rank,
               pg_catalog.row_number() OVER (PARTITION BY grouped ORDER BY score DESC, {keys}) AS rank_in_group
        FROM {scores}) ranked
    WHERE rank OPERATOR(pg_catalog.<=) {depth} OR rank_in_group OPERATOR(pg_catalog.=) 1 OR grouped IS NULL) kept"""
# A row has the score of its best chunk. Only the best rows' chunks are then sorted.
BY_ROW = """(
    SELECT {keys}, grouped, text_digest, pg_catalog.max(score) AS score,
           pg_catalog.array_agg(ROW(score, span_start, span_end)) AS chunks
    FROM {scores} GROUP BY {keys}, grouped, text_digest) by_row"""
BEST_CHUNKS = """
    SELECT {keys}, grouped, text_digest, score, best.* FROM ({rows}) rows, LATERAL (
        SELECT * FROM pg_catalog.unnest(chunks)
            AS (chunk_score pg_catalog.float8, span_start pg_catalog.int4, span_end pg_catalog.int4)
        ORDER BY chunk_score DESC, span_start LIMIT {count}) best"""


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
        return f"score DESC, {self.keys}, chunk_score DESC, span_start"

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

    def top(self, entries: Entries, scores: str) -> str:
        """Return a SELECT of the best rows' best entries, from a relation of `entry_columns` and `score`."""
        if entries.text_digest:
            scores = BY_ROW.format(keys=self.keys, scores=scores)
        if self.group_by:
            scores = BEST_OF_GROUPS.format(keys=self.keys, scores=scores, depth=self.fusion_depth)
        best = f"FROM {scores} ORDER BY score DESC, {self.keys} LIMIT {self.limit}"
        if entries.text_digest:
            return BEST_CHUNKS.format(
                keys=self.keys, rows=f"SELECT * {best}", count=self.chunks_per_row
            )
        return f"SELECT *, score AS chunk_score {best}"

    def run(self, entries: Entries, sql: str, parameters: BindParameters, summary: str) -> Found:
        """Run a statement with the outputs of `top` and the columns `summary`."""
        key = self.reader.binding.key
        outputs = [*key.text_outputs, "span_start, span_end, text_digest, grouped::pg_catalog.text"]
        sql = datatypes.select_as_text(sql, [*outputs, "score, chunk_score", summary], key.types)
        settings = {**SETTINGS, **entries.settings}
        rows = self.reader.run(sql, parameters, settings, is_parallel=entries.is_parallel)
        hits: dict[Key, Hit] = {}
        for row in rows:
            if found := key.from_row(row):
                hit = Hit(found, row["score"], row["grouped"], {}, row["text_digest"])
                span = Span(row["span_start"], row["span_end"])
                hits.setdefault(found, hit).spans[span] = row["chunk_score"]
        return Found(list(hits.values()), rows[0])
