"""Giving each chunk of a search's index its vector."""

import random
import threading
import time
from collections import deque
from itertools import groupby

import psycopg

from pgcontext_engine import limits
from pgcontext_engine.errors import bad_state
from pgcontext_engine.search.chunk_embedder import Unembedded
from pgcontext_engine.session import Statement, only_value
from pgcontext_engine.sources import catalog
from pgcontext_engine.storage import index as indexes
from pgcontext_engine.workers import embedding

from ..backends import Backend
from ..database.session import ClientSession
from ..errors import RerankError, describe, translated
from . import parallel
from .backfill import Backfill, ProgressCallback
from .parallel import JobConnection

CHUNKS_PER_SCAN = 100_000
# On a table that is edited all the time, there is always more. So it looks again only this often.
CATCH_UP_ROUNDS = 2
# One row's value can cause these classes of SQLSTATE, in a policy or in a view.
ROW_ERROR_CLASSES = ("22", "54", "P0")
# Rows that another job holds are tried again this often, and for this long after the last progress.
CLAIM_PAUSE_SECONDS, CLAIM_WAIT_SECONDS = 0.1, 120
HELD = "Another `embed` has claimed their rows, and has not finished with them."
# A worker gives this answer, and makes no call, while its provider has asked for a pause.
PAUSED = f"{embedding.FAILED}expired"
PAUSE_SECONDS, SECONDS_BETWEEN_WARNINGS = 1, 60
# A larger batch may take several calls, of which a strict rate limit would let only the first through.
MAX_CHUNKS_UNDER_LIMIT = 32
DEFAULT_JOBS = 4
# A server may answer one request at a time. So by default, no more than this much work is in flight.
SECONDS_IN_FLIGHT = 10
HORIZON = "SELECT pg_catalog.pg_snapshot_xmin(pg_catalog.pg_current_snapshot())::pg_catalog.text"

Failure = RerankError | psycopg.DatabaseError


class EmbeddingJob:
    """Each batch commits by itself, so it is safe to kill and to rerun. Several jobs share the work."""

    def __init__(
        self, backend: Backend, search: str, connect: parallel.Connect, jobs: int | None
    ) -> None:
        self._backend, self._search = backend, search
        self.connect, self._jobs = connect, jobs
        self._lock = threading.Lock()
        self._quiet_until = self._batch_seconds = 0.0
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
        connection: JobConnection,
        backfill: Backfill,
        progress: ProgressCallback,
        since: str | None,
    ) -> None:
        """Embed the chunks that have no vector. Given a snapshot, it may pass over older rows."""
        done, rounds, before, session = 0, 0, self.embedded, connection.session
        with translated():
            horizon = only_value(*session.step(Statement(HORIZON)))
        while rounds <= CATCH_UP_ROUNDS:
            found = self._backend.unembedded(
                session, self._search, CHUNKS_PER_SCAN + len(self.failed), since
            )
            state, total = (self.embedded, len(self.failed)), done + found.total
            chunks = [each for each in found.chunks if each not in self.failed]
            held = self._embed_all(connection, found, chunks, progress, done, total)
            done += len(chunks)
            rounds += found.total == len(found.chunks)
            if is_idle := (self.embedded, len(self.failed)) == state:
                break
        # An earlier round's were tried again in the next.
        self.failed.update(held)
        self.causes.update([HELD] if held else [])
        with translated():
            if self.embedded - before > 1000:
                backfill.analyze("vectors")
            covers_all_chunks = not since or found.model in backfill.index.horizons
            left_some = self.failed or (is_idle and found.total) or _is_partial(found)
            if found.model and rounds and covers_all_chunks and not left_some:
                backfill.complete(found.model, horizon)

    def report(self) -> str:
        lines = [f"Embedded {self.embedded} chunks."]
        if self.failed:
            lines += [f"{len(self.failed)} could not be embedded:", *sorted(self.causes)]
        return "\n".join(lines)

    def _embed_all(
        self,
        first: JobConnection,
        found: Unembedded,
        chunks: list[str],
        progress: ProgressCallback,
        done: int,
        total: int,
    ) -> list[str]:
        """Embed the chunks, and return those that another connection held for too long."""
        waiting, progressed_at = deque(_batches(chunks)), time.monotonic()
        given_up: list[str] = []

        def step(connection: JobConnection) -> bool:
            nonlocal done, progressed_at
            try:
                batch = waiting.popleft()
            except IndexError:
                return False
            rows = {each: f"{found.table} {found.model} {_row_of(each)}" for each in batch}
            with connection.claim(rows) as claimed:
                outcome = self._embed(connection.session, claimed) if claimed else 0
            retries = (
                [] if isinstance(outcome, int) else self._retries(connection, claimed, outcome)
            )
            waiting.extendleft(retries)
            if claimed and not retries:
                with self._lock:
                    self.embedded += outcome if isinstance(outcome, int) else 0
                    done, progressed_at = done + len(claimed), time.monotonic()
                    progress(done, total)
            held = [each for each in batch if each not in claimed]
            if held and time.monotonic() < progressed_at + CLAIM_WAIT_SECONDS:
                waiting.append(held)
                time.sleep(0 if claimed or len(waiting) > DEFAULT_JOBS else CLAIM_PAUSE_SECONDS)
            else:
                given_up.extend(held)
            return True

        jobs = self._jobs
        if jobs is None:
            step(first)
            jobs = min(DEFAULT_JOBS, int(SECONDS_IN_FLIGHT / max(self._batch_seconds, 1)))
        parallel.run(first, self.connect, min(jobs, len(waiting)), step)
        return given_up

    def _embed(self, session: ClientSession, chunks: list[str]) -> int | Failure:
        started = time.monotonic()
        try:
            return self._backend.embed(session, self._search, chunks)
        except (RerankError, psycopg.DatabaseError) as error:
            return error
        finally:
            self._batch_seconds = time.monotonic() - started

    def _retries(
        self, connection: JobConnection, chunks: list[str], failure: Failure
    ) -> list[list[str]]:
        """Return the batches to try in place of a failed one. Halving isolates the chunks that are at fault."""
        if PAUSED in str(failure):
            self._pause(connection.session)
            if len(chunks) <= MAX_CHUNKS_UNDER_LIMIT:
                return [chunks]
        elif isinstance(failure, RerankError) and failure.by_reranker:
            self._backend.check_embedder(connection.session, self._search)
        elif not (failure.sqlstate or "").startswith(ROW_ERROR_CLASSES):
            raise failure
        if len(chunks) > 1:
            return [chunks[len(chunks) // 2 :], chunks[: len(chunks) // 2]]
        self.failed.add(chunks[0])
        self.causes.add(describe(failure))
        return []

    def _pause(self, session: ClientSession) -> None:
        if time.monotonic() > self._quiet_until:
            self._quiet_until = time.monotonic() + SECONDS_BETWEEN_WARNINGS
            session.warn(
                "The embedder's provider has asked for a pause", "This goes on afterwards."
            )
        time.sleep(PAUSE_SECONDS)


def _row_of(chunk: str) -> str:
    return chunk.partition(" ")[2]


def _is_partial(found: Unembedded) -> bool:
    return found.is_under_policies or found.is_view


def _batches(chunks: list[str]) -> list[list[str]]:
    """Split chunks into shuffled batches, so that concurrent runs seldom take the same ones.

    Each batch reads its rows whole, so a long row's chunks go in few, large batches.
    """
    batches: list[list[str]] = [[]]
    for _, group in groupby(chunks, key=_row_of):
        of_row = list(group)
        for start in range(0, len(of_row), limits.CHUNKS_TO_EMBED):
            part = of_row[start : start + limits.CHUNKS_TO_EMBED]
            if len(batches[-1]) + len(part) > limits.TEXTS_TO_EMBED:
                batches.append([])
            batches[-1] += part
    random.shuffle(batches)
    return list(filter(None, batches))
