"""Authorizing and serializing changes to a collection, which belongs to its table's current owner."""

from pgcontext_engine.errors import denied
from pgcontext_engine.host import Host
from pgcontext_engine.sources import collection as collections
from pgcontext_engine.sources.collection import Collection

from .. import gate, roles

# Unlike an advisory lock, this one can be taken only through the gate. Being an update, it also
# fails a transaction whose snapshot misses another's change, such as a new source.
LOCK = "UPDATE pgcontext._collections SET name = name WHERE name = $1"


def may_manage(host: Host, collection: Collection) -> bool:
    if collection.table:
        return roles.has_rights_of(host, collection.table.owner)
    return roles.owns_database(host)


def require_manager(host: Host, collection: Collection) -> None:
    if not may_manage(host, collection):
        raise denied(
            f"must be owner of {collection.title}",
            "It belongs to the owner of its table, or of the database once the table is gone.",
        )


def lock(host: Host, collection: Collection) -> Collection | None:
    """Lock the collection until the transaction ends, and return its current state.

    Check privileges before, so that other roles cannot queue for the lock, and again after.
    """
    gate.run(host, LOCK, "text", collection.name)
    return collections.find(host, collection.name)


def lock_owned(host: Host, name: object) -> Collection:
    """Lock and return a collection, or raise if the caller may not change it."""
    collection = collections.get(host, name)
    require_manager(host, collection)
    collection = lock(host, collection) or collections.get(host, name)
    require_manager(host, collection)
    return collection
