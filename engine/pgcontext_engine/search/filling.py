"""Embedding a search's rows, as the caller. No lock is held while the model works."""

import time
from typing import NamedTuple

from .. import limits, values
from ..errors import bad_state, invalid
from ..host import Host
from ..ranking.candidates import Candidate
from ..ranking.recheck import Recheck
from ..ranking.release import Released, release
from ..retrievers import lookup
from ..retrievers.definition import Definition
from ..session import BindParameters, only_value, prepared
from ..sources import datatypes, keys, lookups
from ..sources.rows import RowReader
from ..storage.columns import storage_of
from ..workers import admission, dispatch, embedding, frames
from ..workers.embedding import Vector
from ..workers.frames import WorkerFailure

POLICIES_APPLY = "SELECT row_security_active($1::oid)"


class Unembedded(NamedTuple):
    #: How many rows that the caller can see need a vector, and the keys of some.
    rows: int
    keys: list[str]
    model: str
    #: Whether policies may keep the caller from other rows.
    is_under_policies: bool


class RowEmbedder:
    def __init__(self, host: Host, name: object) -> None:
        retriever = lookup.get(host, name)
        definition = Definition(retriever.document)
        branches = [each for each in definition.branches if each.embedder]
        if len(branches) != 1:
            hint = "Give the search an embedder."
            raise invalid(f'search "{retriever.name}" has no single embedder', hint)
        (branch,) = branches
        self._host, self._binding = host, lookup.bind(host, retriever, definition)
        self._reader = RowReader(self._binding)
        registered = admission.get_model(host.definitions, "embedder", branch.embedder)
        embedder = dispatch.resolve_model(host.session, registered)
        if isinstance(embedder, WorkerFailure):
            raise embedding.as_error(embedder)
        self._embedder = embedder
        self._model = frames.model_tag(embedder.model, embedder.model_revision)
        storage = storage_of(self._binding)
        self._column = storage.vectors(branch.column, branch.model, has_embedder=True)

    def find_unembedded(self, max_keys: int, *, of_other_models: bool) -> Unembedded:
        """Find the rows with no vector by an index, and those of other models by a full scan."""
        table, key, parameters = self._binding.table, self._binding.key, BindParameters()
        condition = self._column.is_missing_sql
        if of_other_models:
            condition += f" OR {self._column.is_other_model_sql(parameters, self._model)}"
        select = (
            f"SELECT {', '.join(lookups.key_outputs(key))}, pg_catalog.count(*) OVER () AS total"
            f" FROM {table.sql} {lookups.ALIAS} WHERE {condition}"
            f" LIMIT {values.integer(max_keys, 'max_keys')}"
        )
        sql = datatypes.select_as_text(select, [*key.text_outputs, "total"], key.types)
        found = self._reader.run(sql, parameters)
        return Unembedded(
            found[0]["total"] if found else 0,
            [keys.as_string(each) for each in map(key.from_row, found) if each],
            self._model,
            only_value(self._host.session.read_catalog(prepared(POLICIES_APPLY, "oid", table.oid))),
        )

    def embed(self, key_texts: list[str]) -> list[tuple[Released, Vector]]:
        """Return those of these rows that the caller may read, each with its vector."""
        table, key = self._binding.table, self._binding.key
        if table.is_view:
            raise bad_state(
                f"vectors cannot be written through {table.title}",
                "Create a search on the table that holds the column, and embed that.",
            )
        self._column.require_reset_trigger(table, self._binding.source.text_columns)
        given = values.array(key_texts, "keys", limits.TEXTS_TO_EMBED)
        named = [keys.from_json(each, len(key.names), "each of keys") for each in given]
        key.check(self._host.session, named, lambda _: "each of keys")
        self._reader.deadline = deadline = time.monotonic() + limits.WAIT_MILLIS / 1000
        candidates = [Candidate.at(position, key) for position, key in enumerate(named, 1)]
        released = dict(enumerate(release(self._reader, candidates)))
        if not released:
            return []

        def recheck(texts: dict[int, str]) -> dict[int, str]:
            kept = Recheck(self._reader, list(released.values())).kept
            return {index: text for index, text in texts.items() if released[index] in kept}

        # A blank text gets a vector of zeros. A full stop is sent for it, to learn the dimensions.
        answer = embedding.embed(
            self._host,
            self._embedder,
            "document",
            {index: each.text.strip() or "." for index, each in released.items()},
            deadline,
            allow_external=self._binding.source.allow_external,
            recheck=recheck,
        )
        if isinstance(answer, WorkerFailure):
            raise embedding.as_error(answer)
        return [
            (released[index], vector if released[index].text.strip() else [0.0] * len(vector))
            for index, vector in answer.vectors.items()
        ]

    def check_embedder(self) -> None:
        """Raise an error unless the embedder can embed a trivial text."""
        embedding.embed_one(self._host, self._embedder, "document", "a")

    def write(self, embedded: list[tuple[Released, Vector]]) -> list[str]:
        """Store the vectors, and return their rows' keys. On an error, the caller must roll back."""
        written = self._column.write(self._binding, self._model, embedded) if embedded else []
        return list(map(keys.as_string, written))
