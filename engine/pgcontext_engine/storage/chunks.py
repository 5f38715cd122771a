"""The lexemes and the vectors of an index's chunks, read through its view as the caller."""

from typing import NamedTuple

from .. import limits
from ..session import BindParameters, Rows, prepared, qualified
from ..sources import lookups, rows
from ..sources.binding import Binding
from . import similarity, tsvectors
from .analyzer import Analyzer
from .index import Index
from .protocol import Entries

#: The view gives the vectors of the model that this setting names.
MODEL_SETTING = "pgcontext.model"
SPAN, TEXT_DIGEST = ("c.span_start", "c.span_end"), "c.text_digest"
# A row whose chunks are missing or outdated is chunked for this call, just as its trigger would.
WITH_UNINDEXED = qualified(f"""
    CROSS JOIN LATERAL (
        SELECT stored.span_start, stored.span_end, stored.text_digest, stored.words, stored.n_words,
               stored.is_truncated, false AS is_stale
        WHERE stored.number IS NOT NULL
        UNION ALL
        SELECT span_start, span_end, whole.digest, v, {tsvectors.N_POSITIONS}, whole.is_truncated, stored.is_stale
        FROM (SELECT {{digest}}({{text}}), pg.length({{text}}) pg.> {limits.INDEXED_CHARS}
              WHERE stored.number IS NULL OFFSET 0) whole (digest, is_truncated),
             (SELECT span_start, span_end, {{words}}(content) FROM {{split}}
              WHERE stored.number IS NULL OFFSET 0) made (span_start, span_end, v)) c""")
MATCH = qualified("""
    SELECT CASE WHEN v pg.@@ {any_term} THEN {matched} END AS matched, c.n_words AS doc_length,
           c.is_truncated, {is_stale} AS is_stale
    FROM (SELECT c.words) lexemes (v)""")
# A row's chunks were written by a transaction that the given snapshot could not see. After a dump
# has been restored, their IDs may be in the future.
WRITTEN_SINCE = qualified("""{view} WHERE (written_by pg.>= pg.pg_snapshot_xmin({snapshot}))
    AND (written_by pg.<= pg.pg_snapshot_xmax(pg.pg_current_snapshot()))
    AND NOT pg.pg_visible_in_snapshot(written_by, {snapshot})""")
RECENT = """(
    SELECT c.* FROM (SELECT DISTINCT {keys} FROM {written_since}) recent,
    LATERAL (SELECT * FROM {view} c WHERE {same_key} OFFSET 0) c) c"""
# Several of the nearest chunks may be of one row. Each row that they name is then scored whole.
CHUNKS_PER_NEAR_ROW = 3
NEAREST = """{rows} near JOIN {table} t ON {same_row},
    LATERAL (SELECT * FROM {view} c WHERE {same_key} OFFSET 0) c"""
HNSW = f"""
    SELECT reltuples >= {similarity.MIN_VECTORS_FOR_ANN} AS is_large,
           {similarity.HAS_ITERATIVE_SCAN} AS has_iterative_scan
    FROM pg_index JOIN pg_class c ON c.oid = indrelid
    WHERE indexrelid = to_regclass($1::text) AND indisvalid AND NOT row_security_active($2::oid)"""


def entries(index: Index, binding: Binding, *, with_rows: bool, alias: str = "c") -> Entries:
    """Return the chunks of the search's rows. A row that has no current ones appears with NULLs."""
    view, table, names = index.sql("visible_chunks"), binding.table, binding.key.names
    chunks = Entries("", [], SPAN, TEXT_DIGEST)
    is_own_table = table.oid == index.table.oid
    if is_own_table and not with_rows and set(names) == set(index.key.names):
        keys = [f"c.{index.key.aliases[index.key.names.index(name)]}" for name in names]
        return chunks._replace(from_sql=visible_sql(index, BindParameters(), None), keys=keys)
    condition = index.same_key(alias, list(map(lookups.column, index.key.names)))
    source = f"{table.sql} {lookups.ALIAS}"
    if not is_own_table:  # A view may show another text under the same name.
        # As a scalar subquery in the probe, PostgreSQL 15 would not compute this again for each row.
        digest = f"{index.sql('digest')}({rows.text_sql(index.text_columns)})"
        source += f" CROSS JOIN LATERAL (SELECT {digest} OFFSET 0) shown (digest)"
        condition += f" AND {alias}.text_digest OPERATOR(pg_catalog.=) shown.digest"
    if index.can_probe:
        # No join can pass the view's barrier, but one probe for each row that passes the filter can.
        view = f"LATERAL (SELECT * FROM {view} {alias} WHERE {condition} OFFSET 0)"
        condition = "true"
    else:
        chunks = chunks._replace(settings={"enable_nestloop": "off"})
    return chunks._replace(
        from_sql=f"{source} LEFT JOIN {view} {alias} ON {condition}",
        keys=list(map(lookups.column, names)),
    )


def visible_sql(index: Index, parameters: BindParameters, since: str | None) -> str:
    """Return the view as `c`. Given a snapshot, it may have only the rows written since then."""
    view, keys = index.sql("visible_chunks"), index.key.aliases
    if not (since and index.can_probe):
        return f"{view} c"
    return RECENT.format(
        keys=", ".join(keys),
        written_since=written_since_sql(index, parameters, since),
        view=view,
        same_key=index.same_key("c", [f"recent.{each}" for each in keys]),
    )


def written_since_sql(index: Index, parameters: BindParameters, snapshot: str) -> str:
    """Return a FROM item and a WHERE, for the keys of the rows whose text changed after a snapshot."""
    given = parameters.bind(snapshot, "pg_catalog.pg_snapshot")
    return WRITTEN_SINCE.format(view=index.sql("visible_writes"), snapshot=given)


class ChunkLexemes(NamedTuple):
    of_index: Index
    covers_unindexed: bool

    @property
    def analyzer(self) -> Analyzer:
        return self.of_index.analyzer

    def with_unindexed(self) -> "ChunkLexemes":
        return self._replace(covers_unindexed=True)

    def entries(self, binding: Binding, *, with_rows: bool) -> Entries:
        index = self.of_index
        if not self.covers_unindexed:
            return entries(index, binding, with_rows=with_rows)
        stored = entries(index, binding, with_rows=True, alias="stored")
        union = WITH_UNINDEXED.format(
            digest=index.sql("digest"),
            words=index.sql("words"),
            split=index.split_sql(),
            text=rows.text_sql(index.text_columns),
        )
        return stored._replace(from_sql=stored.from_sql + union)

    def match_sql(self, parameters: BindParameters, terms: list[str]) -> str:
        is_stale = "c.is_stale" if self.covers_unindexed else "false"
        return MATCH.format(
            any_term=parameters.bind(tsvectors.any_of(terms), "pg_catalog.tsquery"),
            matched=tsvectors.MARKED.format(parameters.bind_texts(terms)),
            is_stale=is_stale if self.of_index.has_triggers else "true",
        )


class ChunkVectors(NamedTuple):
    of_index: Index
    model: str

    @property
    def title(self) -> str:
        return f"the index of {self.of_index.table.title}"

    @property
    def dimensions(self) -> None:
        return None

    @property
    def is_missing_sql(self) -> str:
        # A blank chunk has no digest, and needs no vector.
        return "(c.vector IS NULL AND (c.number IS NULL OR c.digest IS NOT NULL))"

    def entries(self, binding: Binding, *, with_rows: bool) -> Entries:
        chunks = entries(self.of_index, binding, with_rows=with_rows)
        return chunks._replace(settings={**chunks.settings, MODEL_SETTING: self.model})

    def is_other_model_sql(self, parameters: BindParameters, model: str) -> str:
        return "false"

    def is_other_size_sql(self, dimensions: int) -> str:
        return similarity.is_other_size_sql(self.of_index.vector_type, "c.vector", dimensions)

    def cosine_sql(self, parameters: BindParameters, unit: list[float]) -> str:
        return similarity.cosine_sql(self.of_index.vector_type, "c.vector", parameters, unit)

    def uses_ann_index(
        self, binding: Binding, dimensions: int, *, is_filtered: bool, is_forced: bool
    ) -> bool:
        index = self.of_index
        # A search of an unfinished index must say not_embedded, which only a full scan can tell.
        if not (
            dimensions in index.dimensions and index.can_probe and self.model in index.filled_models
        ):
            return False
        is_unrestricted = binding.table.oid == index.table.oid and not is_filtered
        found = self._describe_hnsw(binding, dimensions)
        return bool(found and (is_forced or (is_unrestricted and found[0]["is_large"])))

    def nearest(
        self, binding: Binding, parameters: BindParameters, unit: list[float], limit: int
    ) -> tuple[Entries, str]:
        index, count = self.of_index, limit * CHUNKS_PER_NEAR_ROW
        near = [f"near.{each}" for each in index.key.aliases]
        from_sql = NEAREST.format(
            rows=index.sql("nearest_rows"),
            table=binding.table.sql,
            same_row=index.same_key("near", list(map(lookups.column, index.key.names))),
            view=index.sql("visible_chunks"),
            same_key=index.same_key("c", near),
        )
        settings = {
            **similarity.ann_settings(
                count, self._describe_hnsw(binding, len(unit))[0]["has_iterative_scan"]
            ),
            MODEL_SETTING: self.model,
            "pgcontext.question": similarity.as_array(unit),
            "pgcontext.count": str(count),
        }
        keys = list(map(lookups.column, binding.key.names))
        return Entries(from_sql, keys, SPAN, TEXT_DIGEST, settings), ""

    def _describe_hnsw(self, binding: Binding, dimensions: int) -> Rows:
        given = self.of_index.sql(f"hnsw_{dimensions}"), self.of_index.table.oid
        return binding.host.session.read_catalog(prepared(HNSW, "text oid", *given))
