"""The vector branch: the rows nearest to the question, by cosine."""

import math
from typing import NamedTuple

from ..errors import bad_state, invalid
from ..session import Parameters, qualified
from ..sources import vectors
from ..sources.binding import Binding
from ..sources.vectors import VectorColumn
from .definition import VectorBranch
from .scans import Best, Scan

MOST_EF_SEARCH = 1000

# Unless its SELECT is ordered for an index, `seen` keeps every index out, so the search is exact.
NEAREST = qualified("""
    WITH seen AS MATERIALIZED ({select}),
    scores AS (SELECT * FROM seen WHERE score pg.<> 'NaN')
    SELECT best.*, some_wait, some_are_foreign
    FROM (SELECT pg.bool_or(waits), {are_foreign} FROM seen) flags (some_wait, some_are_foreign)
    LEFT JOIN ({best}) best ON true ORDER BY score DESC, {keys}""")


class Neighbours(NamedTuple):
    best: Best
    omission: str | None


def locate(binding: Binding, branch: VectorBranch) -> VectorColumn:
    column = vectors.locate(binding, branch.column)
    if branch.embedder and column.facts.is_marked:
        vectors.require_upkeep(binding, column)
    return column


def search(scan: Scan, branch: VectorBranch, model: str | None, vector: list[float]) -> Neighbours:
    """`model` is the one that made the vector, unless the caller gave it."""
    column = locate(scan.reader.binding, branch)
    length, fits = math.hypot(*vector), column.dimensions in (None, len(vector))
    if not (model or (length and fits)):
        raise invalid(
            f'argument "{branch.param}" is all zeros, or not of the size of column "{column.name}"',
            "Give the question's vector, from the model that filled that column.",
        )
    unit, parameters = [each / length for each in vector], Parameters()
    other_model = "false"
    if model:
        other_model = column.is_of_other_model(parameters, model, branch.model)
    foreign = f"{column.has_other_size(len(unit))} OR {other_model} IS TRUE"
    select = scan.select(
        parameters,
        f"{column.sql} IS NULL AS waits, {column.sql} IS NOT NULL AND ({foreign}) AS is_foreign,"
        f" CASE WHEN NOT ({foreign}) THEN {column.cosine(parameters, unit)} END AS score",
    )
    settings, are_foreign = {}, "pg_catalog.bool_or(is_foreign)"
    if is_approximate := fits and _may_use_index(scan, branch, column):
        select += f" ORDER BY {column.distance(parameters, unit)} LIMIT {scan.limit}"
        settings = _index_settings(scan, column)
        # Another model's vectors are far from the question, so the index scan does not meet them.
        others = f"{scan.select(parameters, '1')} AND {column.sql} IS NOT NULL AND {other_model}"
        are_foreign += f" OR EXISTS ({others})"
    sql = NEAREST.format(
        select=select, are_foreign=are_foreign, best=scan.best("scores"), keys=scan.keys
    )
    found, rows = scan.run(sql, parameters, ["some_wait", "some_are_foreign"], settings)
    if rows[0]["some_are_foreign"]:
        raise bad_state(
            f'column "{column.name}" holds vectors of another model than the question\'s',
            "Fill it again with `pgcontext-rerank embed`. If your own program has done that, "
            "drop the search and create it again.",
        )
    if is_approximate:
        return Neighbours(found, "approximate")
    return Neighbours(found, "not_embedded" if rows[0]["some_wait"] else None)


def _may_use_index(scan: Scan, branch: VectorBranch, column: VectorColumn) -> bool:
    """Rows that a policy or a filter then removes would use up an index scan."""
    is_open = column.facts.is_large_and_open and scan.reader.filter is None
    return column.facts.is_indexed and (branch.approximate or is_open)


def _index_settings(scan: Scan, column: VectorColumn) -> dict[str, str]:
    settings = {"hnsw.ef_search": str(min(scan.limit, MOST_EF_SEARCH))}
    if column.facts.can_iterate:
        settings |= dict.fromkeys(
            ("hnsw.iterative_scan", "ivfflat.iterative_scan"), "relaxed_order"
        )
    return settings
