"""What a framework's retriever makes of a search."""

import logging
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..database.identity import Identity
from ..results import Hits

#: The name, among a document's metadata, of what the search says of it.
METADATA_KEY = "pgcontext"


class Passage(NamedTuple):
    key: str
    text: str
    score: float
    metadata: dict[str, Any]


def require_identity(identity: object, usage: str) -> Identity:
    """A retriever outlives its callers, so it never guesses whose call this is."""
    if not isinstance(identity, Identity):
        raise TypeError(
            f"say whom this call is for, as in {usage}. Identity() stands for the connection's own role."
        )
    return identity


def merge_options(defaults: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """A call's options replace the retriever's, except that its filter can only narrow."""
    filters = [each["filter"] for each in (defaults, own) if each.get("filter") is not None]
    return defaults | own | {"filter": {"must": filters} if filters else None}


def passages(hits: Hits) -> Iterator[Passage]:
    if not (hits or hits.complete):  # No document is left to carry the reason.
        message = "nothing was found, but rows may be missing: %s"
        logging.getLogger("pgcontext_rerank").warning(message, hits.incomplete_reason)
    for row in hits:
        own = {
            "key": row.key,
            "score": row.score,
            "passage_start": row.passage_start,
            "status": hits.status,
            "degraded_reason": hits.degraded_reason,
        }
        yield Passage(row.key, row.passage or "", row.score, row.columns | {METADATA_KEY: own})
