"""What the built-in branches share: one pass over the caller's rows, of which the best are kept."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..session import BindParameters, Rows
from ..sources import datatypes, lookups
from ..sources.keys import Key
from ..sources.rows import RowReader, Span
from ..storage.protocol import Storage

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


class Hit(NamedTuple):
    """A row that one branch found."""

    key: Key
    #: The branch's own score, if it gives one.
    score: float | None
    #: The part of the row's text that matched, if the branch knows that.
    span: Span | None
    #: With `group_by`, the row's value in that column.
    group: str | None


class Scan(NamedTuple):
    reader: RowReader
    storage: Storage
    #: How many rows to find, or with `group_by` how many groups.
    depth: int
    #: How many rows add to fused scores. It is the same for every page, so that pages agree.
    fusion_depth: int
    group_by: str | None

    @property
    def limit(self) -> int:
        return self.depth + (self.fusion_depth if self.group_by else 0)

    def n_fused(self, hits: Sequence[Hit]) -> int:
        """Return how many hits add to fused scores: more, if a few groups have all the best rows."""
        best = hits[: self.fusion_depth]
        n_groups = len({each.key if each.group is None else each.group for each in best})
        return self.fusion_depth + (max(MIN_FUSED_GROUPS - n_groups, 0) if self.group_by else 0)

    @property
    def keys(self) -> str:
        return ", ".join(self.reader.binding.key.aliases)

    @property
    def group_sql(self) -> str:
        return lookups.column(self.group_by) if self.group_by else "NULL::pg_catalog.bool"

    def select(self, parameters: BindParameters, outputs: str, join: str = "") -> str:
        """Return a SELECT of every entry that the caller may read and that passes the filter."""
        start, end = self.storage.span_sql
        columns = lookups.key_outputs(self.reader.binding.key)
        columns += [f"{start} AS span_start", f"{end} AS span_end"]
        columns.append(f"{self.group_sql} AS grouped")
        condition = self.reader.condition(parameters)
        return f"SELECT {', '.join(columns)}, {outputs} FROM {self.storage.from_sql} {join} WHERE ({condition})"

    def top(self, scores: str) -> str:
        """Return a SELECT of the best of a relation that has a `score` and the first columns of `select`."""
        if self.group_by:
            scores = BEST_OF_GROUPS.format(keys=self.keys, scores=scores, depth=self.fusion_depth)
        return (
            f"SELECT {self.keys}, span_start, span_end, score, grouped::pg_catalog.text AS grouped"
            f" FROM {scores} ORDER BY score DESC, {self.keys} LIMIT {self.limit}"
        )

    def run(
        self, sql: str, parameters: BindParameters, more: Sequence[str], settings: Mapping[str, str]
    ) -> tuple[list[Hit], Rows]:
        """Run a statement with the outputs of `top` and `more`, and return its hits and its rows."""
        key = self.reader.binding.key
        outputs = [*key.text_outputs, "span_start", "span_end", "score", "grouped", *more]
        sql = datatypes.select_as_text(sql, outputs, key.types)
        rows = self.reader.run(sql, parameters, {**SETTINGS, **settings})
        hits = [
            Hit(found, row["score"], Span(row["span_start"], row["span_end"]), row["grouped"])
            for row in rows
            if (found := key.from_row(row))
        ]
        return hits, rows
