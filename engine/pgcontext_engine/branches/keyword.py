"""The keyword branch: BM25 in plain SQL, with statistics from the caller's visible rows alone."""

import json

from .. import limits, values
from ..session import BindParameters, qualified
from ..sources.binding import Binding
from ..storage.choice import Storage
from ..storage.protocol import KeywordQuery, Lexemes
from . import pruning
from .base import Branch, BranchResult, Query
from .parameters import Declarations
from .scan import Found, Scan

K1, B = 1.2, 0.75
# Terms' scores are summed as whole multiples of 1 / SCALE, so that no plan's order changes a sum.
SCALE = 1e9

# Entries with the same terms are counted together, which is quicker than counting each posting.
# OFFSET 0 keeps unnest() from being computed for each of its fields.
BM25 = qualified(f"""
    WITH docs AS MATERIALIZED ({{select}}),
    alike AS MATERIALIZED (
        SELECT pg.tsvector_to_array(matched) AS terms, pg.sum(weight) AS n_docs,
               pg.sum(weight pg.* doc_length) AS n_words, pg.bool_or(is_truncated) AS is_truncated,
               pg.bool_or(is_stale) AS is_stale, pg.bool_or(doc_length IS NULL) AS any_unindexed
        FROM docs GROUP BY 1),
    corpus AS MATERIALIZED (
        SELECT pg.sum(n_docs)::pg.float8 AS n_docs,
               pg.sum(n_words)::pg.float8 pg./ NULLIF(pg.sum(n_docs), 0)::pg.float8 AS avg_length,
               pg.bool_or(is_truncated) AS is_truncated, pg.bool_or(is_stale) AS is_stale,
               pg.bool_or(any_unindexed) AS any_unindexed
        FROM alike),
    terms AS MATERIALIZED (
        SELECT pg.array_agg(term) AS terms, pg.array_agg(idf) AS idfs, pg.json_object_agg(term, idf)::pg.text AS idf
        FROM (SELECT term, pg.sum(n_docs)::pg.float8 AS df FROM alike, pg.unnest(terms) term GROUP BY term) counted,
             corpus, pg.ln((n_docs pg.+ 1) pg./ (df pg.+ 0.5)) idf),
    scores AS MATERIALIZED (
        SELECT {{hit}}, (
            SELECT pg.sum((
                ((SELECT idfs FROM terms)[pg.array_position((SELECT terms FROM terms), (term).lexeme)]
                    pg.* {(K1 + 1) * SCALE}::pg.float8)
                pg./ (1 pg.+ (({K1 * (1 - B)}::pg.float8
                    pg.+ (doc_length pg.* (SELECT {K1 * B}::pg.float8 pg./ avg_length FROM corpus)))
                    pg./ GREATEST(pg.cardinality((term).positions), 1)))
            )::pg.int8::pg.float8) pg./ {SCALE}::pg.float8
            FROM (SELECT pg.unnest(matched) OFFSET 0) found (term)) AS score
        FROM docs WHERE is_candidate AND (pg.length(matched) pg.> 0))
    SELECT top.*, corpus.*, (SELECT idf FROM terms) FROM corpus LEFT JOIN ({{top}}) top ON true ORDER BY {{order}}""")


class KeywordBranch(Branch):
    def __init__(self, document: object, field: str, parameters: Declarations) -> None:
        optional = "column language name weight optional"
        given = values.Fields(document, field, ["kind"], optional)
        super().__init__(given)
        self.language = given.optional("language", values.non_blank)

    def run(self, scan: Scan, query: Query) -> BranchResult:
        lexemes = scan.storage.lexemes(self.column, self.language)
        sample = lexemes.sample(scan.reader, query.question)
        if not sample.terms:
            return BranchResult(self, [], "no_searchable_word", idf={})
        used = sample.terms[: limits.QUESTION_TERMS]
        for each in pruning.queries(sample, used):
            hits, summary = _best(scan, lexemes, each)
            if summary["any_unindexed"]:
                lexemes = lexemes.with_unindexed()
                hits, summary = _best(scan, lexemes, each)
            idf = json.loads(summary["idf"] or "{}")
            # This is the same for every page, so pages agree.
            if len(hits) >= scan.fusion_depth and idf.keys() & each.sufficient:
                break
        reasons = {
            "index_stale": summary["is_stale"],
            "question_too_long": len(used) < len(sample.terms),
            "text_too_long": summary["is_truncated"],
        }
        n_fused = scan.n_fused(hits)
        return BranchResult(
            self,
            hits,
            next(filter(reasons.get, reasons), None),
            n_fused=n_fused,
            unlisted_score=0 if len(hits) < n_fused else None,
            idf=idf,
        )

    def check(self, binding: Binding, storage: Storage, parameters: Declarations) -> None:
        storage.lexemes(self.column, self.language).analyzer.terms(binding.host.session, "")


def _best(scan: Scan, lexemes: Lexemes, query: KeywordQuery) -> Found:
    parameters = BindParameters()
    entries = lexemes.entries(scan.reader, parameters, query, with_rows=scan.needs_rows)
    sql = BM25.format(
        select=scan.select(entries, parameters, "doc.*"),
        hit=scan.entry_columns,
        top=scan.top(entries, "scores"),
        order=scan.order,
    )
    return scan.run(entries, sql, parameters, "idf, is_truncated, is_stale, any_unindexed")
