"""Making all of a call's catalog reads in one round trip."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from pgcontext_engine.errors import DatabaseError
from pgcontext_engine.session import PIN_SEARCH_PATH, Rows, Session, Statement


class CatalogRead(NamedTuple):
    pins_search_path: bool
    statement: Statement

    @property
    def key(self) -> str:
        return repr(self)  # Its values may be lists.


class PrefetchSession(Session):
    """A session for one call, which begins by making the reads that the last such call made.

    Only the questions are remembered between calls, never the answers, so nothing can be stale.
    """

    def __init__(
        self, session: Session, cache: dict[object, Any], expected: Iterable[CatalogRead]
    ) -> None:
        self._session, self.cache = session, cache
        self._results: dict[str, Rows] = {}
        #: Those that this call has made.
        self.reads: dict[str, CatalogRead] = {}
        with suppress(DatabaseError):  # This caller may be refused before it comes to that read.
            self._read(list(expected))

    def read_catalog(self, statement: Statement) -> Rows:
        return self._rows(CatalogRead(True, statement))

    def resolve_names(self, statement: Statement) -> Rows:
        return self._rows(CatalogRead(False, statement))

    def run(self, statement: Statement) -> Rows:
        return self._session.run(statement)

    def step(self, *statements: Statement) -> list[Rows]:
        return self._session.step(*statements)

    def warn(self, message: str, hint: str) -> None:
        self._session.warn(message, hint)

    def check_for_interrupts(self) -> None:
        self._session.check_for_interrupts()

    def _rows(self, read: CatalogRead) -> Rows:
        if read.key not in self._results:
            self._read([read])
        self.reads[read.key] = read
        return self._results[read.key]

    def _read(self, reads: list[CatalogRead]) -> None:
        if not reads:
            return
        unpinned = [each for each in reads if not each.pins_search_path]
        ordered = [
            *unpinned,
            CatalogRead(False, PIN_SEARCH_PATH),
            *(each for each in reads if each not in unpinned),
        ]
        results = self.step(*(each.statement for each in ordered))
        self._results |= {each.key: rows for each, rows in zip(ordered, results, strict=True)}
