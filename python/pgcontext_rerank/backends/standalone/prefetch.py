"""Prefetches all of a call's catalog reads in one round trip."""

from contextlib import suppress
from typing import Any, NamedTuple

from pgcontext_engine.errors import DatabaseError
from pgcontext_engine.session import PIN_SEARCH_PATH, Rows, Session, Statement


class CatalogRead(NamedTuple):
    pins_search_path: bool
    statement: Statement


class PrefetchSession(Session):
    """A session for one call, which starts by repeating the previous call's catalog reads.

    Only the statements are remembered between calls, never their results, so nothing is stale.
    """

    def __init__(self, session: Session, cache: dict[object, Any], expected: list[CatalogRead]):
        self._session, self.cache = session, cache
        # The keys are each read's repr(), because a statement's values may be unhashable lists.
        self._results: dict[str, Rows] = {}
        #: The reads that this call has asked for.
        self.reads: dict[str, CatalogRead] = {}
        with suppress(DatabaseError):  # This call may never need the read that failed.
            self._read(expected)

    def read_catalog(self, statement: Statement) -> Rows:
        return self._rows(CatalogRead(True, statement))

    def resolve_names(self, statement: Statement) -> Rows:
        return self._rows(CatalogRead(False, statement))

    def forget_catalog(self) -> None:
        self._results.clear()
        self.reads.clear()

    def run(self, statement: Statement) -> Rows:
        return self._session.run(statement)

    def step(self, *statements: Statement) -> list[Rows]:
        return self._session.step(*statements)

    def warn(self, message: str, hint: str) -> None:
        self._session.warn(message, hint)

    def check_for_interrupts(self) -> None:
        self._session.check_for_interrupts()

    def _rows(self, read: CatalogRead) -> Rows:
        key = repr(read)
        if key not in self._results:
            self._read([read])
        self.reads[key] = read
        return self._results[key]

    def _read(self, reads: list[CatalogRead]) -> None:
        if not reads:
            return
        unpinned = [each for each in reads if not each.pins_search_path]
        pinned = [each for each in reads if each.pins_search_path]
        ordered = [*unpinned, CatalogRead(False, PIN_SEARCH_PATH), *pinned]
        results = self.step(*(each.statement for each in ordered))
        self._results |= {repr(each): rows for each, rows in zip(ordered, results, strict=True)}
