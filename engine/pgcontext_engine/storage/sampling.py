"""A random sample of the caller's chunks. Rows are chosen by their keys alone, so no other row changes it."""

import json
from collections.abc import Sequence

from .. import limits
from ..session import BindParameters, qualified
from ..sources import lookups, rows
from ..sources.rows import RowReader
from . import chunks, tsvectors
from .index import Index
from .protocol import Entries, Sample

MAX_RANK = 2**31 - 1
SIZE, CHUNKS_PER_ROW = 512, 8
MEAN_CHUNK_BYTES, STORED_CHUNK_BYTES = 800, 1100
SETTINGS = {**chunks.PARALLEL_SETTINGS, "jit": "off"}

ROWS = f"""
    SELECT {{key}}, {{rank}} AS sample_rank, {{text_bytes}} AS text_bytes
    FROM {{table}} {lookups.ALIAS} WHERE {{condition}} ORDER BY sample_rank, {{aliases}} LIMIT {SIZE}"""
# Ranks are uniform, so the highest shows what share of the rows was sampled.
SAMPLE = qualified(f"""
    WITH question AS MATERIALIZED (SELECT {{terms}} AS terms),
    sampled AS MATERIALIZED ({{rows}}),
    estimate (n_docs) AS MATERIALIZED (
        SELECT pg.sum(GREATEST(text_bytes, {MEAN_CHUNK_BYTES}))::pg.float8 pg./ {MEAN_CHUNK_BYTES} pg.* CASE
            WHEN pg.count(*) pg.< {SIZE} THEN 1 ELSE {MAX_RANK} pg./ (pg.max(sample_rank) pg.+ 1::pg.float8) END
        FROM sampled)
    SELECT terms, n_docs, {{sees_most}} AS sees_most, CASE WHEN n_docs pg.> {limits.EXACT_CHUNKS} THEN (
        SELECT pg.json_agg(pg.tsvector_to_array({{matched}}))::pg.text FROM ({{chunks}}) c) END AS docs
    FROM question, estimate""")
# Before version 16, a hash join of the visible rows to their entries cannot run in parallel.
SEES_MOST = qualified(f"""((n_docs pg.* {2 * STORED_CHUNK_BYTES}) pg.> pg.pg_relation_size({{}}::pg.regclass))
    AND (pg.current_setting('server_version_num')::pg.int4 pg.>= 160000)""")
CHUNKS = f"""
    SELECT c.* FROM (SELECT * FROM {{rows}} ORDER BY sample_rank) sampled, {{probe}}
    ORDER BY sampled.sample_rank, number LIMIT {SIZE}"""


def sample(index: Index, reader: RowReader, question: str, more_terms: Sequence[str]) -> Sample:
    parameters = BindParameters()
    terms = f"pg_catalog.array_cat(terms[:{limits.QUESTION_TERMS}], {parameters.bind_texts(more_terms)})"
    is_guarded = index.has_pushdown_views and not index.sees_all_rows
    sql = SAMPLE.format(
        terms=index.analyzer.terms_sql(parameters, question),
        rows=_rows_sql(index, reader, parameters),
        chunks=_chunks_sql(index, reader, parameters, "sampled"),
        sees_most=SEES_MOST.format(parameters.bind(index.sql("chunks"))) if is_guarded else "false",
        matched=tsvectors.MARKED.format("c.words", terms),
    )
    (row,) = reader.run(sql, parameters, SETTINGS, is_parallel=True)
    docs = list(map(set, json.loads(row["docs"] or "[]")))
    return Sample(row["terms"], docs, row["n_docs"] or 0, bool(docs and row["sees_most"]))


def entries(index: Index, reader: RowReader, parameters: BindParameters) -> Entries:
    """Return the same sample's chunks, with their rows."""
    sampled = _chunks_sql(
        index, reader, parameters, f"({_rows_sql(index, reader, parameters)}) first"
    )
    same_row = index.same_row("c")
    from_sql = (
        f"({sampled}) c JOIN {reader.binding.table.sql} {lookups.ALIAS} ON {same_row},"
        " LATERAL (SELECT c.words AS matched) doc"
    )
    keys = lookups.key_columns(reader.binding.key)
    return Entries(from_sql, keys, chunks.SPAN, chunks.TEXT_DIGEST, SETTINGS, is_parallel=True)


def _chunks_sql(index: Index, reader: RowReader, parameters: BindParameters, rows: str) -> str:
    conditions = [
        chunks.tenant_sql(index, reader, parameters, "c"),
        f"number OPERATOR(pg_catalog.<) {CHUNKS_PER_ROW}",
    ]
    key, ending = chunks.key_of(index, "sampled"), f"LIMIT {CHUNKS_PER_ROW}"
    return CHUNKS.format(rows=rows, probe=chunks.probe_sql(index, key, conditions, ending=ending))


def _rows_sql(index: Index, reader: RowReader, parameters: BindParameters) -> str:
    """Return the rows of the lowest ranks. Both ways give the same ones."""
    if index.has_pushdown_views and chunks.covers(index, reader) and not reader.filter:
        return f"SELECT * FROM {index.sql('sampled_rows')}"
    key = lookups.key_columns(index.key)
    return ROWS.format(
        key=", ".join(lookups.key_outputs(index.key)),
        aliases=", ".join(index.key.aliases),
        rank=f"{index.sql('sample_rank')}({index.key_sql(key)}, 0)",
        text_bytes=rows.byte_length_sql(index.text_columns),
        table=reader.binding.table.sql,
        condition=reader.condition(parameters),
    )
