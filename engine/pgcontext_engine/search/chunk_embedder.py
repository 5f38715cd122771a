"""Embedding the chunks of a search's index, as the caller. No lock is held while the model works."""

import time
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from .. import limits, markup, values
from ..caching import cached_property
from ..definitions import Model
from ..errors import DatabaseError, bad_state, invalid
from ..host import Host
from ..retrievers import lookup
from ..retrievers.definition import Definition
from ..session import BindParameters, only_value, prepared, qualified, set_local
from ..sources import datatypes, keys, lookups, rows
from ..sources.keys import Key
from ..sources.rows import RowReader
from ..storage import chunks, similarity
from ..storage.choice import storage_of
from ..storage.chunk_vectors import ChunkVectors
from ..workers import admission, dispatch, embedding, frames
from ..workers.embedding import Vector
from ..workers.frames import WorkerFailure

POLICIES_APPLY = "SELECT row_security_active($1::oid)"
# In SQL_ASCII, a chunk may end within a character, so it travels as the hexadecimal of its bytes.
CONTENTS = qualified("""ARRAY(
    SELECT pg.concat(digest, ' ', pg.encode(pg.convert_to(content, {encoding}), 'hex'))
    FROM {split}, {digest}(content) digest WHERE digest pg.= ANY ({wanted}))""")
HAVE_VECTORS = qualified("""
    SELECT n FROM (SELECT k::{key_type}, digest, n FROM ROWS FROM (pg.unnest({keys}), pg.unnest({digests}))
                   WITH ORDINALITY given (k, digest, n) OFFSET 0) wanted
    JOIN {vectors} v ON {same_key} AND (v.digest pg.= wanted.digest) AND (model pg.= {model})""")
ADD_VECTORS = qualified("""
    SELECT {add_vector}(k::{key_type}, digest, {model}, vector::pg.float4[]) AS is_new
    FROM ROWS FROM (pg.unnest({keys}), pg.unnest({digests}), pg.unnest({vectors})) made (k, digest, vector)""")


class Unembedded(NamedTuple):
    #: The OID of the table whose index the search uses.
    table: int
    #: None if the search has no vectors for `embed` to make.
    model: str | None
    #: How many chunks that the caller can see need a vector, and some of them, for `ChunkEmbedder.embed`.
    total: int = 0
    chunks: Sequence[str] = ()
    #: Whether policies or a view may keep the caller from other rows of that table.
    is_under_policies: bool = False
    is_view: bool = False


class Chunk(NamedTuple):
    key: Key
    digest: int


class ChunkEmbedder:
    def __init__(self, host: Host, name: object) -> None:
        retriever = lookup.get(host, name)
        definition = Definition(retriever.document)
        branches = [each for each in definition.branches if each.embedder]
        if len({each.embedder for each in branches}) > 1:
            raise invalid(
                f'"{retriever.name}" has several embedders',
                "Fill each through a search of its own.",
            )
        self._host, self._binding = host, lookup.bind(host, retriever, definition)
        self._reader = RowReader(self._binding, tenant=None)
        storage = storage_of(self._binding, definition.index_table)
        if storage.index is None:
            self._reader.require_select()
            raise storage.no_index_error()
        self._index = storage.index
        if self._index.is_distributed and self._index.tenant_column not in self._binding.key.names:
            hint = "Add it to key_columns, or run `embed` on a search of the table itself."
            raise bad_state("on Citus, a search's key must have the distribution column", hint)
        self._embedder: Model | None = None
        self._row_digests: dict[Key, bytes] = {}
        self._index_keys: dict[Key, str] = {}
        # The vectors in a user's own column are for the user's program to make.
        for branch in branches:
            if storage.keeps_vectors_for(branch.column):
                self._embedder = admission.get_model(host.definitions, "embedder", branch.embedder)
        source = self._binding.source
        if self._embedder and source.max_text_chars and source.allow_external:
            raise bad_state(
                "an index embeds all of a row, and max_text_chars limits what may be sent out",
                "Index a column that holds only the part that may go out. "
                "If the embedder is local, run `embed` on a search with no max_text_chars.",
            )

    def find_unembedded(self, max_chunks: int, since: str | None) -> Unembedded:
        """Find the chunks with no vector. Given a snapshot, it may look only at rows written since."""
        index, table, key = self._index, self._binding.table, self._binding.key
        policies = prepared(POLICIES_APPLY, "oid", index.table.oid)
        found = Unembedded(
            index.table.oid,
            self._model_tag() if self._embedder else None,
            is_under_policies=only_value(self._host.session.read_catalog(policies)),
            is_view=table.oid != index.table.oid,
        )
        if not (found.model and values.integer(max_chunks, "max_chunks", 0)):
            return found
        parameters = BindParameters()
        # This role embeds for all tenants, so to it their column is only a part of the key.
        whole = index._replace(tenant_column=None)
        entries = ChunkVectors(whole, found.model).entries(
            self._reader, parameters, with_rows=False
        )
        if since and chunks.covers(whole, self._reader):
            entries = entries._replace(from_sql=chunks.visible_sql(index, parameters, since))
        named = ", ".join(map(" AS ".join, zip(entries.keys, key.aliases, strict=True)))
        # In the order of the index's key, a tenant's vectors are written to the same pages.
        select = (
            f"SELECT *, pg_catalog.count(*) OVER () AS total FROM (SELECT DISTINCT {named}, c.key0 AS first, c.digest"
            f" FROM {entries.from_sql} WHERE c.digest IS NOT NULL AND c.vector IS NULL) missing"
            f" ORDER BY first, {', '.join(key.aliases)} LIMIT {max_chunks}"
        )
        sql = datatypes.select_as_text(select, [*key.text_outputs, "digest, total"], key.types)
        missing = self._reader.run(sql, parameters, entries.settings)
        names = [f"{row['digest']} {keys.as_string(key.from_row(row) or ())}" for row in missing]
        return found._replace(total=missing[0]["total"] if missing else 0, chunks=names)

    def embed(self, names: list[str]) -> dict[Chunk, Vector]:
        """Return the vectors of those of these chunks that the caller may read and that still exist."""
        key, wanted = self._binding.key, []
        for name in values.array(names, "chunks", limits.CHUNKS_TO_EMBED):
            digest, _, key_text = values.string(
                name, "each of chunks", limits.KEY_JSON[0]
            ).partition(" ")
            number = values.integer(
                values.parse(digest, "a digest", limits.KEY_JSON), "a digest", -limits.INT64 - 1
            )
            wanted.append(Chunk(keys.from_json(key_text, len(key.names), "each of chunks"), number))
        key.check(self._host.session, [each.key for each in wanted], lambda _: "each of chunks")
        contents = self._still_missing(self._read_contents(wanted))
        listed = list(contents)
        vectors: dict[Chunk, Vector] = {}
        for start in range(0, len(listed), limits.TEXTS_TO_EMBED):
            batch = range(start, min(start + limits.TEXTS_TO_EMBED, len(listed)))
            texts = {n: contents[listed[n]] for n in batch}
            # Only the first request follows the read at once.
            texts = self._still_readable(listed, texts) if start else texts
            answer = embedding.embed(
                self._host,
                self._model,
                "document",
                texts,
                time.monotonic() + limits.WAIT_MILLIS / 1000,
                allow_external=self._binding.source.allow_external,
                recheck=partial(self._still_readable, listed),
            )
            if isinstance(answer, WorkerFailure):
                raise embedding.as_error(answer)
            vectors |= {listed[n]: vector for n, vector in answer.vectors.items()}
        return vectors

    def write(self, vectors: dict[Chunk, Vector]) -> int:
        """Store the vectors whose chunks still exist, and count them. On an error, the caller must roll back."""
        index, parameters = self._index, BindParameters()
        digests = parameters.bind([each.digest for each in vectors], "pg_catalog.int8[]")
        arrays = parameters.bind_texts(list(map(similarity.as_array, vectors.values())))
        row_keys = parameters.bind_texts([self._index_keys[each.key] for each in vectors])
        add = ADD_VECTORS.format(
            add_vector=index.sql("add_vector"),
            key_type=index.sql("pending"),
            model=parameters.bind(self._model_tag()),
            keys=row_keys,
            digests=digests,
            vectors=arrays,
        )
        try:
            written = self._host.session.run(parameters.statement(add))
        except DatabaseError as error:
            raise index.write_error(error) from None
        return sum(row["is_new"] for row in written)

    def check_embedder(self) -> None:
        """Raise an error unless the embedder can embed a trivial text."""
        embedding.embed_one(self._host, self._model, "document", "a")

    @cached_property
    def _model(self) -> Model:
        if self._embedder is None:
            raise bad_state(
                "the search has no vectors to make", "Give it an embedder, and no vector_column."
            )
        model = dispatch.resolve_model(self._host.session, self._embedder)
        if isinstance(model, WorkerFailure):
            raise embedding.as_error(model)
        return model

    def _model_tag(self) -> str:
        return frames.model_tag(self._model.model, self._model.model_revision)

    def _read_contents(self, wanted: list[Chunk]) -> dict[Chunk, str]:
        """Chunk the rows' text again, since the index stores none of it."""
        index, is_wanted = self._index, set(wanted)
        encoding = "'SQL_ASCII'" if index.table.encoding == "SQL_ASCII" else "'UTF8'"

        def outputs(parameters: BindParameters, _: object) -> dict[str, str]:
            digests = parameters.bind([each.digest for each in wanted], "pg_catalog.int8[]")
            split, digest = index.split_sql(), index.sql("digest")
            return {
                "contents": CONTENTS.format(
                    encoding=encoding, split=split, digest=digest, wanted=digests
                ),
                "digest": rows.digest_sql(index.text_columns),
                "index_key": index.key_sql(lookups.key_columns(index.key)),
            }

        contents, row_keys = {}, list(dict.fromkeys(each.key for each in wanted))
        typed = {"index_key": ("index_key::pg_catalog.text", index.key.types)}
        for row in filter(None, self._reader.select(row_keys, outputs, typed)):
            self._row_digests[row["key"]] = row["digest"]
            self._index_keys[row["key"]] = row["index_key"]
            for digest, content in map(str.split, row["contents"]):
                if (chunk := Chunk(row["key"], int(digest))) in is_wanted:
                    text = markup.unescape(bytes.fromhex(content).decode(errors="ignore"))
                    # A model refuses a text of only spaces that PostgreSQL does not know as such.
                    contents[chunk] = text.strip() or "."
        return contents

    def _still_missing(self, contents: dict[Chunk, str]) -> dict[Chunk, str]:
        """Leave out the chunks that another process has embedded since they were listed."""
        index, parameters, listed = self._index, BindParameters(), list(contents)
        select = HAVE_VECTORS.format(
            keys=parameters.bind_texts([self._index_keys[each.key] for each in listed]),
            digests=parameters.bind([each.digest for each in listed], "pg_catalog.int8[]"),
            key_type=index.sql("pending"),
            vectors=index.sql("vectors"),
            same_key=index.same_key("v", chunks.key_of(index, "(k)")),
            model=parameters.bind(self._model_tag()),
        )
        try:
            found = self._host.session.step(
                *set_local(chunks.JOIN_SETTINGS), parameters.statement(select)
            )[-1]
        except DatabaseError as error:
            raise index.write_error(error) from None
        embedded = {listed[row["n"] - 1] for row in found}
        return {chunk: text for chunk, text in contents.items() if chunk not in embedded}

    def _still_readable(self, listed: list[Chunk], texts: dict[int, str]) -> dict[int, str]:
        """Return the texts of the rows that the caller can still read, and that have not changed."""
        current = filter(None, self._reader.read(list(dict.fromkeys(listed[n].key for n in texts))))
        unchanged = {row.key for row in current if row.digest == self._row_digests[row.key]}
        return {n: text for n, text in texts.items() if listed[n].key in unchanged}
