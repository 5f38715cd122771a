"""The `embed` command, which backfills missing vectors."""

import random
import sys
import time
from pathlib import Path

import click
import psycopg
from rich.console import Console
from rich.progress import Progress

from pgcontext_engine import limits
from pgcontext_engine.search.filling import Unembedded

from ..backends import Backend, Transaction
from ..database.session import ClientSession
from ..errors import RerankError, describe
from .shared import config_option, dsn_option, open_backend, read_config, role_option

KEYS_PER_SCAN = 20_000
POLL_SECONDS = 1
RETRY_SECONDS = 60
# A constraint, a trigger or a value of one row can cause these classes of SQLSTATE.
ROW_ERROR_CLASSES = ("22", "23", "27", "44", "54", "P0")
ROW_SECURITY_WARNING = (
    "Row-level security applies to this role, so only the rows that it may read and update get "
    "a vector. To embed them all, connect as a role that bypasses it."
)


@click.command()
@click.argument("search")
@click.option("--follow", is_flag=True, help="Keep running, and embed rows as they change.")
@config_option
@role_option
@dsn_option
def embed(dsn: str, search: str, follow: bool, config: Path | None, role: str | None) -> None:
    """Embed each row of SEARCH that has no vector. The exit status is 1 if any is left."""
    with open_backend(dsn, role, read_config(config)) as (connection, session, backend):
        backfill = Backfill(backend, session, connection.transaction, search)
        if follow:
            backfill.follow()
        remaining = backfill.run()
    click.echo(backfill.report())
    if others := max(remaining - len(backfill.failed), 0):
        reasons = "they are locked, keep changing, or this role may not update them"
        click.echo(f"{others} still wait: {reasons}.")
    sys.exit(int(bool(remaining or backfill.failed)))


class Backfill:
    """Each batch commits separately, so it is safe to kill, rerun, or run twice at once."""

    def __init__(self, backend: Backend, session: ClientSession, begin: Transaction, search: str):
        self._backend, self._session, self._begin, self._search = backend, session, begin, search
        self._console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
        self.embedded = 0
        #: The keys of rows that could not be embedded, and the errors, which never quote a row.
        self.failed: set[str] = set()
        self.causes: set[str] = set()
        # While the model is this one, a full scan would find no vector from another model.
        self._fully_scanned_model: str | None = None
        self._has_warned = False

    def run(self) -> int:
        """Embed rows until no more can be embedded, and return how many still have no vector."""
        is_hidden = not self._console.is_terminal
        with Progress(console=self._console, transient=True, disable=is_hidden) as bar:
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
        """Run forever, waiting out embedder outages and retrying failed rows."""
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
        found = self._backend.unembedded(self._session, self._search, limit, stale=False)
        if found.model != self._fully_scanned_model:
            found = self._backend.unembedded(self._session, self._search, limit, stale=True)
            if self.failed.issuperset(found.keys):
                self._fully_scanned_model = found.model
        if found.is_under_policies and not self._has_warned:
            self._console.print(ROW_SECURITY_WARNING)
            self._has_warned = True
        return found

    def _embed_batch(self, keys: list[str]) -> None:
        """Embed a batch. If that fails, bisect it to isolate the rows that cause the error."""
        try:
            self.embedded += self._backend.embed(self._session, self._search, keys, self._begin)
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
    """Split keys into shuffled batches, so that concurrent runs seldom take the same rows."""
    size = limits.TEXTS_TO_EMBED
    batches = [keys[start : start + size] for start in range(0, len(keys), size)]
    random.shuffle(batches)
    return batches
