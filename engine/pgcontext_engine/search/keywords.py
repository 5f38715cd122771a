"""The keyword branch: BM25 in plain SQL, with statistics from the caller's visible rows alone."""

import json
from typing import NamedTuple

from ..errors import DatabaseError
from ..session import Parameters, Session, only_value, qualified
from ..sources import lookups, words
from ..sources.words import Recipe
from .definition import KeywordBranch
from .scans import Best, Scan

K1, B = 1.2, 0.75
# Shares are summed as whole multiples of 1 / UNIT, so that no plan's order changes a score.
UNIT = 1e9

# setweight() marks the question's words, and ts_filter() keeps only those. A row's size is its
# number of distinct words. Each OFFSET 0 keeps an expression from being computed twice.
BM25 = qualified(f"""
    WITH seen AS MATERIALIZED (
        SELECT {{names}}, pg.length(marked) AS size, {{hits}} AS hits FROM ({{select}} OFFSET 0) every_row),
    totals AS MATERIALIZED (
        SELECT pg.count(size)::pg.float8 AS everyone, pg.avg(size)::pg.float8 AS mean_size FROM seen),
    postings AS MATERIALIZED (
        SELECT {{names}}, size, (hit).lexeme, GREATEST(pg.cardinality((hit).positions), 1)::pg.float8 AS times
        FROM (SELECT {{names}}, size, pg.unnest(hits) AS hit FROM seen WHERE pg.length(hits) pg.> 0 OFFSET 0) found),
    rarities AS MATERIALIZED (
        SELECT lexeme AS word, pg.ln((everyone pg.+ 1) pg./ (holders pg.+ 0.5)) AS rarity
        FROM (SELECT lexeme, pg.count(*)::pg.float8 AS holders FROM postings GROUP BY lexeme) counted, totals
        WHERE lexeme pg.= ANY ({{terms}})),
    scores AS (
        SELECT {{names}}, pg.sum((
            ((rarity pg.* times) pg.* {(K1 + 1) * UNIT}::pg.float8) pg./ (
                (times pg.+ {K1 * (1 - B)}::pg.float8)
                pg.+ (size pg.* (SELECT {K1 * B}::pg.float8 pg./ mean_size FROM totals)))
        )::pg.int8)::pg.float8 pg./ {UNIT}::pg.float8 AS score
        FROM postings JOIN rarities ON lexeme pg.= word GROUP BY {{names}})
    SELECT best.*, (SELECT pg.json_object_agg(word, rarity) FROM rarities)::pg.text AS rarities,
           CASE WHEN score IS NULL THEN {{any_is_long}} END AS any_is_long
    FROM (SELECT) one LEFT JOIN ({{best}}) best ON true ORDER BY score DESC, {{keys}}""")
MARKED_HITS = qualified("pg.ts_filter(marked, '{a}')")
# A user's own column may have been stripped of its positions, and so cannot be marked.
ANY_HITS = qualified(f"""CASE
    WHEN pg.length({MARKED_HITS}) pg.> 0 THEN {MARKED_HITS}
    WHEN pg.length(pg.ts_delete(marked, TERMS)) pg.< pg.length(marked) THEN marked END""")


class Matches(NamedTuple):
    best: Best
    #: Of each of the question's words that some row has. None if the question has no word.
    rarities: dict[str, float] | None
    omission: str | None


def search(scan: Scan, branch: KeywordBranch, question: str) -> Matches:
    binding = scan.reader.binding
    located = words.locate(binding, branch.column, branch.language)
    wanted = terms(binding.host.session, located.recipe, question)
    if not wanted:
        return Matches(Best({}, {}), None, "no_searchable_word")
    parameters = Parameters()
    bound = parameters.bind_texts(wanted)
    marked = f"pg_catalog.setweight({located.sql(parameters, binding)}, 'A', {bound}) AS marked"
    sql = BM25.format(
        names=scan.names,
        hits=MARKED_HITS if located.recipe.folding else ANY_HITS.replace("TERMS", bound),
        select=scan.select(parameters, marked),
        terms=bound,
        best=scan.best("scores"),
        keys=scan.keys,
        any_is_long=_any_is_long(scan, parameters) if located.recipe.folding else "false",
    )
    best, (row, *_) = scan.run(sql, parameters, ["rarities", "any_is_long"], {})
    omission = "text_too_long" if row["any_is_long"] else None
    return Matches(best, json.loads(row["rarities"] or "{}"), omission)


def _any_is_long(scan: Scan, parameters: Parameters) -> str:
    """Whether a text may go on past what is searched. Its size is known without reading it."""
    sizes = " OPERATOR(pg_catalog.+) ".join(
        f"COALESCE(pg_catalog.octet_length({lookups.column(name)}::pg_catalog.text), 0)"
        for name in scan.reader.binding.source.text_columns
    )
    is_long = f"({sizes}) OPERATOR(pg_catalog.>) {words.ALWAYS_SEARCHED_BYTES}"
    return f"EXISTS ({scan.select(parameters, '1')} AND {is_long})"


def terms(session: Session, recipe: Recipe, question: str) -> list[str]:
    """A question is plain text: nothing in it is an operator."""
    parameters = Parameters()
    parsed = recipe.sql(parameters, parameters.bind(question))
    sql = f"SELECT pg_catalog.tsvector_to_array({parsed})"
    try:
        return list(only_value(*session.step(parameters.statement(sql))))
    except DatabaseError as error:
        hint = "The search's language must be a text search configuration that this role can use."
        raise error.without_content("reading the question's words", hint) from None
