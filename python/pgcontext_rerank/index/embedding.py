"""Giving each chunk of a search's index its vector."""

import random
from itertools import groupby

import psycopg

from pgcontext_engine import limits
from pgcontext_engine.errors import bad_state
from pgcontext_engine.search.filling import Unembedded
from pgcontext_engine.session import Statement, only_value
from pgcontext_engine.sources import catalog
from pgcontext_engine.storage import index as indexes

from ..backends import Backend
from ..database.session import ClientSession
from ..errors import RerankError, describe, translated
from .backfill import Backfill, ProgressCallback

CHUNKS_PER_SCAN = 100_000
# On a table that is edited all the time, there is always more. So it looks again only this often.
CATCH_UP_ROUNDS = 2
# One row's value can cause these classes of SQLSTATE, in a policy or in a view.
ROW_ERROR_CLASSES = ("22", "54", "P0")
HORIZON = "SELECT pg_catalog.pg_snapshot_xmin(pg_catalog.pg_current_snapshot())::pg_catalog.text"


class EmbeddingJob:
    """Each batch commits by itself, so it is safe to kill, to rerun, and to run twice at once."""

    def __init__(self, backend: Backend, search: str) -> None:
        self._backend, self._search = backend, search
        self.embedded = 0
        #: The chunks that could not be embedded, and the errors, which never quote a row.
        self.failed: set[str] = set()
        self.causes: set[str] = set()

    def backfill(self, session: ClientSession) -> tuple[Backfill, str | None]:
        """Return the backfill of the search's index, and the model whose vectors the search needs."""
        found = self._backend.unembedded(session, self._search, 0)
        with translated():
            table = catalog.describe(session, found.table)
            index = table and indexes.find(session, table)
            if not index:
                raise bad_state("the index was dropped just now", "Run `pgcontext-rerank init`.")
            return Backfill(session, index), found.model

    def run(
        self,
        session: ClientSession,
        backfill: Backfill,
        progress: ProgressCallback,
        since: str | None,
    ) -> None:
        """Embed the chunks that have no vector. Given a snapshot, it may pass over older rows."""
        done, rounds, before = 0, 0, self.embedded
        with translated():
            horizon = only_value(*session.step(Statement(HORIZON)))
        while rounds <= CATCH_UP_ROUNDS:
            found = self._backend.unembedded(
                session, self._search, CHUNKS_PER_SCAN + len(self.failed), since
            )
            state, total = (self.embedded, len(self.failed)), done + found.total
            for batch in _batches([each for each in found.chunks if each not in self.failed]):
                self._embed_batch(session, batch)
                done += len(batch)
                progress(done, total)
            rounds += found.total == len(found.chunks)
            if is_idle := (self.embedded, len(self.failed)) == state:
                break
        with translated():
            if self.embedded - before > 1000:
                backfill.analyze("vectors")
            is_whole = not since or found.model in backfill.index.horizons
            is_short = self.failed or (is_idle and found.total) or _is_partial(found)
            if found.model and rounds and is_whole and not is_short:
                backfill.complete(found.model, horizon)

    def report(self) -> str:
        lines = [f"Embedded {self.embedded} chunks."]
        if self.failed:
            lines += [f"{len(self.failed)} could not be embedded:", *sorted(self.causes)]
        return "\n".join(lines)

    def _embed_batch(self, session: ClientSession, chunks: list[str]) -> None:
        """Embed a batch. If that fails, bisect it to isolate the chunks that cause the error."""
        try:
            self.embedded += self._backend.embed(session, self._search, chunks)
        except (RerankError, psycopg.DatabaseError) as error:
            if isinstance(error, RerankError) and error.by_reranker:
                self._backend.check_embedder(session, self._search)
            elif not (error.sqlstate or "").startswith(ROW_ERROR_CLASSES):
                raise
            if len(chunks) == 1:
                self.failed.add(chunks[0])
                self.causes.add(describe(error))
            else:
                self._embed_batch(session, chunks[: len(chunks) // 2])
                self._embed_batch(session, chunks[len(chunks) // 2 :])


def _is_partial(found: Unembedded) -> bool:
    return found.is_under_policies or found.is_view


def _batches(chunks: list[str]) -> list[list[str]]:
    """Split chunks into shuffled batches, so that concurrent runs seldom take the same ones.

    Each batch reads its rows whole, so a long row's chunks go in few, large batches.
    """
    batches: list[list[str]] = [[]]
    for _, group in groupby(chunks, key=lambda each: each.partition(" ")[2]):
        of_row = list(group)
        for start in range(0, len(of_row), limits.CHUNKS_TO_EMBED):
            part = of_row[start : start + limits.CHUNKS_TO_EMBED]
            if len(batches[-1]) + len(part) > limits.TEXTS_TO_EMBED:
                batches.append([])
            batches[-1] += part
    random.shuffle(batches)
    return list(filter(None, batches))
