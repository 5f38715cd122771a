"""Code shared by the LangChain and LlamaIndex retrievers."""

import logging
from collections.abc import Iterator
from typing import Any

from ..database.identity import Identity
from ..results import Hits, RetrievedRow

#: The key in a document's metadata that holds its score and the search's status.
METADATA_KEY = "pgcontext"


def require_identity(identity: object, usage: str) -> Identity:
    """Require an explicit identity, because one retriever is shared by many users."""
    if not isinstance(identity, Identity):
        raise TypeError(
            f"say whom this call is for, as in {usage}. Identity() stands for the connection's own role."
        )
    return identity


def merge_options(defaults: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Override the retriever's options with a call's. A call's filter can only narrow the rows."""
    filters = [each["filter"] for each in (defaults, overrides) if each.get("filter") is not None]
    return defaults | overrides | {"filter": {"must": filters} if filters else None}


def documents(hits: Hits) -> Iterator[tuple[str, RetrievedRow, dict[str, Any]]]:
    """Yield each passage's ID, row and metadata. IDs must differ, or a framework drops passages."""
    if not (hits or hits.complete):  # There is no document whose metadata could report this.
        message = "nothing was found, but rows may be missing: %s"
        logging.getLogger("pgcontext_rerank").warning(message, hits.incomplete_reason)
    seen = set()
    for row in hits:
        identifier = f"{row.key}#{row.passage_start}" if row.key in seen else row.key
        seen.add(row.key)
        details = {
            "key": row.key,
            "score": row.score,
            "passage_start": row.passage_start,
            "highlights": row.highlights,
            "status": hits.status,
            "degraded_reason": hits.degraded_reason,
        }
        yield identifier, row, row.columns | {METADATA_KEY: details}
