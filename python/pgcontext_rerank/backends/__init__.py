"""A set of retrievers, wherever they are defined. The commands and the fronts work on any."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

from pgcontext_engine.search.filling import Unembedded
from pgcontext_engine.search.pipeline import Request

from ..database.session import ClientSession

Transaction = Callable[[], AbstractContextManager[object]]


class Backend(Protocol):
    """Each answer is JSON text, so that no number loses digits on the way."""

    def list_retrievers(
        self, session: ClientSession, query: str | None, skip: int, size: int
    ) -> str:
        """The retrievers that the caller may run, and that match the query."""

    def describe(self, session: ClientSession, name: str) -> str: ...

    def retrieve(self, session: ClientSession, request: Request) -> str: ...

    def fetch_text(
        self,
        session: ClientSession,
        name: str,
        key: str,
        start: int,
        max_chars: int,
        *,
        require_row_security: bool = False,
    ) -> str: ...

    def unembedded_rows(
        self, session: ClientSession, name: str, limit: int, full_scan: bool
    ) -> Unembedded:
        """The rows of a search that need a vector. Only a thorough look finds another model's."""

    def embed_rows(
        self, session: ClientSession, name: str, keys: list[str], transaction: Transaction
    ) -> int:
        """Embed these rows. Returns how many now have their text's vector."""

    def check_embedder(self, session: ClientSession, name: str) -> None:
        """Fail unless a search's embedder can embed anything at all."""
