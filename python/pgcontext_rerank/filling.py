"""`embed`: giving a vector to each row that waits for one."""

import random
import time

import psycopg
from rich.console import Console
from rich.progress import Progress

from pgcontext_engine import limits
from pgcontext_engine.search.filling import Unembedded

from .backends import Backend, Transaction
from .database.session import ClientSession
from .errors import RerankError, describe

KEYS_PER_SCAN = 20_000
POLL_SECONDS = 1
RETRY_SECONDS = 60
# A constraint, a trigger or a value of one row can cause these classes of SQLSTATE.
ROW_ERROR_CLASSES = ("22", "23", "27", "44", "54", "P0")
ROW_SECURITY_WARNING = (
    "Row-level security applies to this role, so only the rows that it may read and update get "
    "a vector. To embed them all, connect as a role that escapes it."
)


class Filling:
    """Each batch commits by itself, so this may be killed, rerun, and run twice at once."""

    def __init__(
        self,
        backend: Backend,
        session: ClientSession,
        transaction: Transaction,
        search: str,
        console: Console,
    ) -> None:
        self._backend, self._session, self._transaction = backend, session, transaction
        self._search, self._console = search, console
        self.embedded = 0
        #: The keys of rows that could not be embedded, and the causes, which quote no row.
        self.failed: set[str] = set()
        self.causes: set[str] = set()
        # The model for which no row has another's vector. Only a full scan can tell.
        self._fully_scanned_model: str | None = None
        self._has_warned = False

    def run(self) -> int:
        """Go on until no row can be embedded. Returns how many still wait."""
        with Progress(
            console=self._console, transient=True, disable=not self._console.is_terminal
        ) as bar:
            task, done = bar.add_task("Embedding"), 0
            while True:
                found = self._unembedded_rows()
                bar.update(task, total=done + found.rows, completed=done)
                before = self.embedded, len(self.failed)
                for batch in _batches([key for key in found.keys if key not in self.failed]):
                    self._embed_batch(batch)
                    done += len(batch)
                    bar.update(task, completed=done)
                if (self.embedded, len(self.failed)) == before:
                    return found.rows

    def follow(self) -> None:
        """Run for good. An outage of the embedder is waited out, and failed rows are retried."""
        retry_at, last_status = time.monotonic() + RETRY_SECONDS, ""
        while True:
            try:
                self.run()
                status = self.report()
            except RerankError as error:
                if not error.by_reranker:
                    raise
                status = describe(error)
            if status != last_status:
                self._console.print(last_status := status)
            if time.monotonic() > retry_at:
                retry_at = time.monotonic() + RETRY_SECONDS
                if self.failed:
                    self.failed, self._fully_scanned_model = set(), None
            time.sleep(POLL_SECONDS)

    def report(self) -> str:
        lines = [f"Embedded {self.embedded} rows."]
        if self.failed:
            lines += [f"{len(self.failed)} could not be embedded:", *sorted(self.causes)]
        return "\n".join(lines)

    def _unembedded_rows(self) -> Unembedded:
        limit = KEYS_PER_SCAN + len(self.failed)
        found = self._backend.unembedded_rows(self._session, self._search, limit, full_scan=False)
        if found.model != self._fully_scanned_model:
            found = self._backend.unembedded_rows(
                self._session, self._search, limit, full_scan=True
            )
            if self.failed.issuperset(found.keys):
                self._fully_scanned_model = found.model
        if found.is_under_policies and not self._has_warned:
            self._console.print(ROW_SECURITY_WARNING)
            self._has_warned = True
        return found

    def _embed_batch(self, keys: list[str]) -> None:
        """A batch that fails is halved, until the row at fault stands alone."""
        try:
            self.embedded += self._backend.embed_rows(
                self._session, self._search, keys, self._transaction
            )
        except (RerankError, psycopg.DatabaseError) as error:
            if not self._may_be_row_error(error):
                raise
            if len(keys) == 1:
                self.failed.add(keys[0])
                self.causes.add(describe(error))
            else:
                self._embed_batch(keys[: len(keys) // 2])
                self._embed_batch(keys[len(keys) // 2 :])

    def _may_be_row_error(self, error: RerankError | psycopg.DatabaseError) -> bool:
        if isinstance(error, RerankError) and error.by_reranker:
            self._backend.check_embedder(self._session, self._search)
            return True
        return (error.sqlstate or "").startswith(ROW_ERROR_CLASSES)


def _batches(keys: list[str]) -> list[list[str]]:
    """In random order, so that two runs at once seldom work on the same rows."""
    size = limits.TEXTS_TO_EMBED
    batches = [keys[start : start + size] for start in range(0, len(keys), size)]
    random.shuffle(batches)
    return batches
