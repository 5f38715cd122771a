"""A search as a LlamaIndex retriever."""

import asyncio
import copy
from typing import Any, Self, Unpack

from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import NodeWithScore, QueryBundle, TextNode

from ..database.connections import is_async
from ..database.identity import Identity
from ..results import Hits
from ..search import Search, SearchOptions
from . import shared


class SearchRetriever(BaseRetriever):
    """Use it through `acting_as`, because LlamaIndex passes a retriever only the question."""

    def __init__(self, search: Search, connection: Any, **options: Unpack[SearchOptions]) -> None:
        """`connection` and `options` are as for `Search.run`, or `Search.run_async`."""
        super().__init__()
        self._search, self._connection = search, connection
        self._options: dict[str, Any] = dict(options)

    def acting_as(self, identity: Identity, **options: Unpack[SearchOptions]) -> Self:
        """Return a cheap copy that retrieves as `identity`."""
        clone = copy.copy(self)
        clone._options = shared.merge_options(self._options, {**options, "identity": identity})
        return clone

    def _retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        options = self._checked_options()
        return _nodes(self._search.run(self._connection, query_bundle.query_str, **options))

    async def _aretrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        if not is_async(self._connection):
            return await asyncio.to_thread(self._retrieve, query_bundle)
        question, options = query_bundle.query_str, self._checked_options()
        return _nodes(await self._search.run_async(self._connection, question, **options))

    def _checked_options(self) -> dict[str, Any]:
        shared.require_identity(self._options.get("identity"), "acting_as(…).retrieve(question)")
        return self._options


def _nodes(hits: Hits) -> list[NodeWithScore]:
    return [
        NodeWithScore(
            node=TextNode(
                id_=identifier,
                text=row.passage or "",
                metadata=metadata,
                excluded_llm_metadata_keys=[shared.METADATA_KEY],
                excluded_embed_metadata_keys=[shared.METADATA_KEY],
            ),
            score=row.score,
        )
        for identifier, row, metadata in shared.documents(hits)
    ]
