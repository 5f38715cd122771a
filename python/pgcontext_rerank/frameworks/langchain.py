"""A search as a LangChain retriever."""

from typing import Any

from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnableConfig, ensure_config, run_in_executor
from pydantic import Field

from ..database.connections import is_async
from ..results import Hits
from ..search import Search
from . import shared

USAGE = 'invoke(question, identity=…), or config={"configurable": {"identity": …}} in a chain'


class SearchRetriever(BaseRetriever):
    """Each call must pass an `identity`, and may pass any option of `Search.run`."""

    search: Search
    #: Anything that `Search.run` or `Search.run_async` accepts. Use a pool for a shared retriever.
    connection: Any = Field(repr=False)
    #: Default options for `Search.run`.
    options: dict[str, Any] = Field(default_factory=dict, repr=False)
    #: This embeds the question, for a search that has no embedder.
    embeddings: Embeddings | None = None

    def invoke(
        self, input: str, config: RunnableConfig | None = None, **kwargs: Any
    ) -> list[Document]:
        return super().invoke(input, config, **_with_identity(config, kwargs))

    async def ainvoke(
        self, input: str, config: RunnableConfig | None = None, **kwargs: Any
    ) -> list[Document]:
        return await super().ainvoke(input, config, **_with_identity(config, kwargs))

    def _get_relevant_documents(
        self, query: str, *, run_manager: Any, **overrides: Any
    ) -> list[Document]:
        if self.embeddings:
            overrides["vector"] = self.embeddings.embed_query(query)
        options = shared.merge_options(self.options, overrides)
        return _documents(self.search.run(self.connection, query, **options))

    async def _aget_relevant_documents(
        self, query: str, *, run_manager: Any, **overrides: Any
    ) -> list[Document]:
        if not is_async(self.connection):
            blocking = self._get_relevant_documents
            return await run_in_executor(None, blocking, query, run_manager=None, **overrides)
        if self.embeddings:
            overrides["vector"] = await self.embeddings.aembed_query(query)
        options = shared.merge_options(self.options, overrides)
        return _documents(await self.search.run_async(self.connection, query, **options))


def _with_identity(config: RunnableConfig | None, overrides: dict[str, Any]) -> dict[str, Any]:
    identity = overrides.get("identity") or ensure_config(config)["configurable"].get("identity")
    return overrides | {"identity": shared.require_identity(identity, USAGE)}


def _documents(hits: Hits) -> list[Document]:
    return [
        Document(row.passage or "", id=identifier, metadata=metadata)
        for identifier, row, metadata in shared.documents(hits)
    ]
