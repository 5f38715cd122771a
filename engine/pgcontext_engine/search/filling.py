"""Filling a search's vector column, as the caller. No lock is held while the model works."""

import time
from typing import NamedTuple

from .. import limits, values
from ..errors import DatabaseError, bad_state, invalid
from ..host import Host
from ..ranking.candidates import Candidate
from ..ranking.recheck import Recheck
from ..ranking.release import Released, release
from ..session import Parameters, fixed, identifier, only_value, qualified
from ..sources import datatypes, keys, lookups, rows, vectors
from ..sources.rows import Reader
from ..workers import admission, asking, embedding, frames
from ..workers.embedding import Vector
from ..workers.frames import WorkerFailure
from . import nearest, retrievers
from .definition import Definition, VectorBranch

# A row that is locked is passed over, so this never draws an application into a deadlock.
LOCKING = "FOR NO KEY UPDATE SKIP LOCKED"
WRITE = qualified("""
    WITH locked AS MATERIALIZED ({select})
    UPDATE {table} t SET {column} = ({vectors})[locked.n]::pg.float4[]::{type}, {model_column} = {model}
    FROM locked WHERE {same_key} AND (locked.digest pg.= pg.decode(({digests})[locked.n], 'hex'))
    RETURNING locked.n, t.{column} IS NOT NULL AS is_filled""")
IS_BOUND = "SELECT row_security_active($1::oid)"


class Unembedded(NamedTuple):
    #: How many rows that the caller can see need a vector, and the keys of some.
    rows: int
    keys: list[str]
    model: str
    #: Whether policies may keep the caller from other rows.
    is_under_policies: bool


class Filler:
    def __init__(self, host: Host, name: object) -> None:
        retriever = retrievers.get(host, name)
        definition = Definition(retriever.definition_json)
        vector_branches = [each for each in definition.branches if isinstance(each, VectorBranch)]
        embedded = [each for each in vector_branches if each.embedder]
        if len(embedded) != 1:
            raise invalid(
                f'search "{retriever.name}" has no single embedder',
                "Give the search an embedder.",
            )
        self._host, self._branch = host, embedded[0]
        self._binding = retrievers.bind(host, retriever, definition)
        self._reader = Reader(self._binding)
        embedder = admission.model(host.definitions, "embedder", self._branch.embedder)
        identified = asking.identify(host.session, embedder)
        if isinstance(identified, WorkerFailure):
            raise embedding.failed(identified)
        self._embedder = identified
        self._model = frames.identity(identified.model, identified.model_revision)
        self._column = nearest.locate(self._binding, self._branch)

    def waiting(self, max_keys: int, *, of_other_models: bool) -> Unembedded:
        """Rows with no vector are found by an index. Those of other models take a full scan."""
        table, key, parameters = self._binding.table, self._binding.key, Parameters()
        model, condition = self._model, f"{self._column.sql} IS NULL"
        if of_other_models:
            condition += (
                f" OR {self._column.is_of_other_model(parameters, model, self._branch.model)}"
            )
        select = (
            f"SELECT {', '.join(lookups.key_outputs(key))}, pg_catalog.count(*) OVER () AS total"
            f" FROM {table.sql} {lookups.ALIAS} WHERE {condition}"
            f" LIMIT {values.integer(max_keys, 'max_keys')}"
        )
        sql = datatypes.printing(select, [*key.printed, "total"], key.types)
        found = self._reader.run(sql, parameters)
        return Unembedded(
            found[0]["total"] if found else 0,
            [keys.as_string(each) for each in map(key.from_row, found) if each],
            model,
            only_value(self._host.session.read_catalog(fixed(IS_BOUND, "oid", table.oid))),
        )

    def embed(self, key_texts: list[str]) -> list[tuple[Released, Vector]]:
        """Those of these rows that the caller may read, each with its vector."""
        self._require_upkeep()
        given, key = values.array(key_texts, "keys", limits.TEXTS_TO_EMBED), self._binding.key
        named = [keys.from_json(each, len(key.names), "each of keys") for each in given]
        key.check(self._host.session, named, lambda _: "each of keys")
        self._reader.deadline = deadline = time.monotonic() + limits.WAIT_MILLIS / 1000
        candidates = [Candidate.at(position, key) for position, key in enumerate(named, 1)]
        released = dict(enumerate(release(self._reader, candidates, strict=False)))
        if not released:
            return []

        def still_allowed(texts: dict[int, str]) -> dict[int, str]:
            kept = Recheck(self._reader, list(released.values())).kept
            return {index: text for index, text in texts.items() if released[index] in kept}

        # A blank text is near to nothing, so it gets zeros. A stand-in tells how many.
        answer = embedding.embed(
            self._host,
            self._embedder,
            "document",
            {index: each.text.strip() or "." for index, each in released.items()},
            deadline,
            allow_external=self._binding.source.allow_external,
            still_allowed=still_allowed,
        )
        if isinstance(answer, WorkerFailure):
            raise embedding.failed(answer)
        return [
            (released[index], vector if released[index].text.strip() else [0.0] * len(vector))
            for index, vector in answer.vectors.items()
        ]

    def try_embedder(self) -> None:
        """Fail unless it can embed anything at all."""
        embedding.embed_one(self._host, self._embedder, "document", "a")

    def _require_upkeep(self) -> None:
        table = self._binding.table
        if table.is_view:
            raise bad_state(
                f"vectors cannot be written through {table.title}",
                "Create a search on the table that holds the column, and embed that.",
            )
        vectors.require_upkeep(self._binding, self._column)

    def write(self, embedded: list[tuple[Released, Vector]]) -> list[str]:
        """Returns the keys of the rows that now have their text's vector.

        Call it in a transaction that rolls back if this fails.
        """
        if not embedded:
            return []
        binding, column, session = self._binding, self._column, self._host.session
        if column.dimensions not in (None, size := len(embedded[0][1])):
            raise bad_state(
                f'column "{column.name}" has {column.dimensions} dimensions, and the model {size}',
                f"Run `pgcontext-rerank init` again, with --dimensions {size}.",
            )
        named, parameters = [row.candidate.key for row, _ in embedded], Parameters()
        digest = f"{rows.digest_sql(binding.source.text_columns)} AS digest"
        sql = WRITE.format(
            select=lookups.select(binding, parameters, named, [digest], locking=LOCKING),
            table=binding.table.sql,
            column=identifier(column.name),
            vectors=parameters.bind_texts([_as_array(vector) for _, vector in embedded]),
            type=column.type.name,
            model_column=identifier(vectors.model_column(column.name)),
            model=parameters.bind(self._model),
            same_key=lookups.same_key(binding.key, "locked"),
            digests=parameters.bind_texts([row.digest.hex() for row, _ in embedded]),
        )
        try:
            # At the commit, a deferred trigger's own message could quote the row.
            session.query("SET CONSTRAINTS ALL IMMEDIATE")
            written = session.run(parameters.statement(sql))
        except DatabaseError as error:
            hint = "Run a plain UPDATE of the column, as this role, to see the cause."
            raise error.without_content(f"writing vectors to {binding.table.title}", hint) from None
        binding.confirm()
        return [keys.as_string(named[row["n"] - 1]) for row in written if row["is_filled"]]


def _as_array(vector: Vector) -> str:
    """Nine decimal places are more than a part of a unit vector means."""
    return "{" + ",".join([f"{each:.9f}" for each in vector]) + "}"
