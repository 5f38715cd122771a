"""Making all of a call's catalog reads in one round trip."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from pgcontext_engine.errors import DatabaseError
from pgcontext_engine.session import PIN_SEARCH_PATH, Rows, Session, Statement


class Read(NamedTuple):
    has_pinned_names: bool
    statement: Statement

    @property
    def key(self) -> str:
        return repr(self)  # Its values may be lists.


class ReadingAhead(Session):
    """A session for one call, which begins by making the reads that the last such call made.

    Only the questions are remembered between calls, never the answers, so nothing can be stale.
    """

    def __init__(self, session: Session, cache: dict[object, Any], usual: Iterable[Read]) -> None:
        self._session, self.cache = session, cache
        self._answers: dict[str, Rows] = {}
        #: Those that this call has made.
        self.reads: dict[str, Read] = {}
        with suppress(DatabaseError):  # This caller may be refused before it comes to that read.
            self._read(list(usual))

    def read_catalog(self, statement: Statement) -> Rows:
        return self._answer(Read(True, statement))

    def resolve_names(self, statement: Statement) -> Rows:
        return self._answer(Read(False, statement))

    def run(self, statement: Statement) -> Rows:
        return self._session.run(statement)

    def step(self, *statements: Statement) -> list[Rows]:
        return self._session.step(*statements)

    def warn(self, message: str, hint: str) -> None:
        self._session.warn(message, hint)

    def check_for_interrupts(self) -> None:
        self._session.check_for_interrupts()

    def _answer(self, read: Read) -> Rows:
        if read.key not in self._answers:
            self._read([read])
        self.reads[read.key] = read
        return self._answers[read.key]

    def _read(self, reads: list[Read]) -> None:
        if not reads:
            return
        own = [each for each in reads if not each.has_pinned_names]
        ordered = [*own, Read(False, PIN_SEARCH_PATH), *(each for each in reads if each not in own)]
        answers = self.step(*(each.statement for each in ordered))
        self._answers |= {each.key: rows for each, rows in zip(ordered, answers, strict=True)}
