"""Finding a retriever for a call, and binding it to its table."""

import re

from .. import limits, values
from ..definitions import Retriever
from ..errors import EngineError, bad_state, denied, not_found
from ..host import Host
from ..sources import collection as collections
from ..sources.binding import Binding
from .definition import Definition

# It must be safe in a URL, where /search is taken.
NAME = re.compile(r"(?!search$)[A-Za-z0-9][A-Za-z0-9_.-]{0,62}")


def get(host: Host, name: object, revision: int | None = None) -> Retriever:
    """A retriever that the caller may use, at the revision expected."""
    found = host.definitions.retriever(values.name(name, "retriever"))
    if found is None:
        raise not_found(
            f'retriever "{name}" does not exist', "The view pgcontext.retrievers lists them."
        )
    if found.caller_is_listed is False:
        raise not_allowed(found.name)
    if revision not in (None, found.revision):
        raise other_revision(found.name)
    return found


def not_allowed(name: str) -> EngineError:
    return denied(f'this role may not use retriever "{name}"', "It is not in its allowed_roles.")


def other_revision(name: str) -> EngineError:
    return bad_state(
        f'retriever "{name}" is at another revision', "Describe it again, and review the change."
    )


def bind(host: Host, retriever: Retriever, definition: Definition) -> Binding:
    collection = collections.get(host, definition.collection)
    if collection.registered.id != retriever.collection_id:
        raise bad_state(
            f'collection "{collection.name}" is not the one that the retriever was registered on',
            "That one was dropped, or has another table, key or owner. Review the retriever, and register it again.",
        )
    return Binding(host, collection, definition.source, retriever.snapshots)


def ceiling(host: Host, definition: Definition) -> int:
    """The most rows that one call may return."""
    return min(host.definitions.max_rows(), definition.max_rows or limits.BRANCH_ROWS)
