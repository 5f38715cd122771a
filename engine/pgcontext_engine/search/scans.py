"""What the built-in branches share: one pass over the caller's rows, of which the best are kept."""

from collections.abc import Sequence
from typing import NamedTuple

from ..session import Parameters, Rows, qualified
from ..sources import datatypes, lookups
from ..sources.keys import Key
from ..sources.rows import Reader

# More than one, so that the reranker has a choice within each group.
ROWS_IN_A_GROUP = 3
# Compiling takes longer than the pass that it would speed up.
SETTINGS = {"jit": "off"}
WITHIN_GROUPS = qualified("""(
    SELECT * FROM (
        SELECT *, pg.row_number() OVER (PARTITION BY grouped ORDER BY score DESC, {keys}) AS place FROM {scores}
    ) placed WHERE (place pg.<= {most}) OR grouped IS NULL) kept""")


class Best(NamedTuple):
    #: Best first, each with its score.
    keys: dict[Key, float | None]
    #: With `group_by`, each one's value in that column.
    groups: dict[Key, str | None]


class Scan(NamedTuple):
    reader: Reader
    #: How many rows to find, or with `group_by` how many groups.
    depth: int
    #: How many of those add to fused scores. It is the same for every page, so that pages agree.
    scored_depth: int
    group_by: str | None

    @property
    def limit(self) -> int:
        return self.depth * (ROWS_IN_A_GROUP if self.group_by else 1)

    @property
    def scored_rows(self) -> int:
        return self.scored_depth * (ROWS_IN_A_GROUP if self.group_by else 1)

    @property
    def keys(self) -> str:
        return ", ".join(self.reader.binding.key.aliases)

    @property
    def names(self) -> str:
        """What `select` calls the columns that tell a row and its group."""
        return f"{self.keys}, grouped" if self.group_by else self.keys

    def select(self, parameters: Parameters, outputs: str) -> str:
        """Of every row that the caller may read and that passes the filter."""
        binding = self.reader.binding
        own = lookups.key_outputs(binding.key)
        if self.group_by:
            own.append(f"{lookups.column(self.group_by)} AS grouped")
        table, condition = f"{binding.table.sql} {lookups.ALIAS}", self.reader.condition(parameters)
        return f"SELECT {', '.join(own)}, {outputs} FROM {table} WHERE ({condition})"

    def best(self, scores: str) -> str:
        """The best of a relation that has `names` and `score`. Ties go by key."""
        keys, group = self.keys, "NULL"
        if self.group_by:
            scores = WITHIN_GROUPS.format(keys=keys, scores=scores, most=ROWS_IN_A_GROUP)
            group = "grouped"
        return (
            f"SELECT {keys}, score, {group}::pg_catalog.text AS grouped FROM {scores}"
            f" ORDER BY score DESC, {keys} LIMIT {self.limit}"
        )

    def run(
        self, sql: str, parameters: Parameters, more: Sequence[str], settings: dict[str, str]
    ) -> tuple[Best, Rows]:
        """Also returns the rows themselves, which have these further outputs."""
        key = self.reader.binding.key
        printing = datatypes.printing(sql, [*key.printed, "score", "grouped", *more], key.types)
        rows = self.reader.run(printing, parameters, SETTINGS | settings)
        best = Best({}, {})
        for row in rows:
            if found := key.from_row(row):
                best.keys[found], best.groups[found] = row["score"], row["grouped"]
        return best, rows
