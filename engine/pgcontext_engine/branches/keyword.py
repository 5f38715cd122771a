"""The keyword branch: BM25 in plain SQL, with statistics from the caller's visible rows alone."""

import json
from collections.abc import Mapping
from typing import Any

from .. import limits, values
from ..session import BindParameters, qualified
from ..sources.binding import Binding
from ..storage.choice import Storage
from ..storage.protocol import Lexemes
from .base import Branch, BranchResult, Query
from .parameters import Declarations
from .scan import Hit, Scan

K1, B = 1.2, 0.75
# Terms' scores are summed as whole multiples of 1 / SCALE, so that no plan's order changes a sum.
SCALE = 1e9

# OFFSET 0 keeps unnest() from being computed for each of its fields.
BM25 = qualified(f"""
    WITH docs AS MATERIALIZED ({{select}}),
    corpus AS MATERIALIZED (
        SELECT pg.count(doc_length)::pg.float8 AS n_docs, pg.avg(doc_length)::pg.float8 AS avg_length,
               pg.bool_or(is_truncated) AS is_truncated, pg.bool_or(is_stale) AS is_stale,
               pg.bool_or(doc_length IS NULL) AS any_unindexed
        FROM docs),
    postings AS MATERIALIZED (
        SELECT {{hit}}, doc_length, (term).lexeme, GREATEST(pg.cardinality((term).positions), 1)::pg.float8 AS tf
        FROM (SELECT {{hit}}, doc_length, pg.unnest(matched) AS term FROM docs
              WHERE pg.length(matched) pg.> 0 OFFSET 0) found),
    terms AS MATERIALIZED (
        SELECT lexeme AS term, pg.ln((n_docs pg.+ 1) pg./ (df pg.+ 0.5)) AS idf
        FROM (SELECT lexeme, pg.count(*)::pg.float8 AS df FROM postings GROUP BY lexeme) counted, corpus),
    scores AS (
        SELECT {{hit}}, pg.sum((
            ((idf pg.* tf) pg.* {(K1 + 1) * SCALE}::pg.float8) pg./ (
                (tf pg.+ {K1 * (1 - B)}::pg.float8)
                pg.+ (doc_length pg.* (SELECT {K1 * B}::pg.float8 pg./ avg_length FROM corpus)))
        )::pg.int8)::pg.float8 pg./ {SCALE}::pg.float8 AS score
        FROM postings JOIN terms ON lexeme pg.= term GROUP BY {{hit}})
    SELECT top.*, corpus.*, (SELECT pg.json_object_agg(term, idf) FROM terms)::pg.text AS idf
    FROM corpus LEFT JOIN ({{top}}) top ON true ORDER BY {{order}}""")


class KeywordBranch(Branch):
    def __init__(self, document: object, field: str, parameters: Declarations) -> None:
        optional = "column language name weight optional"
        given = values.Fields(document, field, ["kind"], optional)
        super().__init__(given)
        self.language = given.optional("language", values.non_blank)

    def run(self, scan: Scan, query: Query) -> BranchResult:
        lexemes = scan.storage.lexemes(self.column, self.language)
        terms = lexemes.analyzer.terms(scan.reader.binding.host.session, query.question)
        if not terms:
            return BranchResult(self, [], "no_searchable_word", idf={})
        used = terms[: limits.QUESTION_TERMS]
        hits, summary = _best(scan, lexemes, used)
        if summary["any_unindexed"]:
            hits, summary = _best(scan, lexemes.with_unindexed(), used)
        reasons = {
            "index_stale": summary["is_stale"],
            "question_too_long": len(used) < len(terms),
            "text_too_long": summary["is_truncated"],
        }
        n_fused = scan.n_fused(hits)
        return BranchResult(
            self,
            hits,
            next(filter(reasons.get, reasons), None),
            n_fused=n_fused,
            unlisted_score=0 if len(hits) < n_fused else None,
            idf=json.loads(summary["idf"] or "{}"),
        )

    def check(self, binding: Binding, storage: Storage, parameters: Declarations) -> None:
        storage.lexemes(self.column, self.language).analyzer.terms(binding.host.session, "")


def _best(scan: Scan, lexemes: Lexemes, terms: list[str]) -> tuple[list[Hit], Mapping[str, Any]]:
    """Return the hits, and a row of facts about all the entries."""
    parameters = BindParameters()
    entries = lexemes.entries(scan.reader.binding, with_rows=scan.needs_rows)
    join = f"CROSS JOIN LATERAL ({lexemes.match_sql(parameters, terms)}) doc"
    sql = BM25.format(
        select=scan.select(entries, parameters, "doc.*", join),
        hit=scan.entry_columns,
        top=scan.top(entries, "scores"),
        order=scan.order,
    )
    hits, rows = scan.run(entries, sql, parameters, ["idf, is_truncated, is_stale, any_unindexed"])
    return hits, rows[0]
