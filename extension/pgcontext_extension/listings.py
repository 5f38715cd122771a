"""The parts of the views and of describe_retriever() that need the engine, such as drift."""

from pgcontext_engine import values
from pgcontext_engine.host import Host
from pgcontext_engine.retrievers import descriptions, health, lookup
from pgcontext_engine.sources import collection as collections

from . import roles

DESCRIBE = """
    SELECT pg_catalog.to_jsonb(r) OPERATOR(pg_catalog.||) $2
    FROM pgcontext.retrievers r WHERE name OPERATOR(pg_catalog.=) $1"""


def collection_problem(
    host: Host, name: str, source_name: str | None, filter_key: str | None
) -> str | None:
    found = collections.find(host, name)
    if found is None:
        return "it has just been dropped"
    registered = found.registered
    part = registered.sources.get(source_name or "") or registered.filters.get(filter_key or "")
    return found.problem(part)


def retriever_health(host: Host, name: str) -> tuple[bool, str | None]:
    """Return whether the retriever is usable, and its problem if it has one."""
    problem = health.problem(host, lookup.get(host, name))
    return (not problem.is_fatal, problem.message) if problem else (True, None)


def describe_index(host: Host, name: str | None) -> str:
    # Each new backend compiles what it imports.
    from pgcontext_engine.retrievers import index_state

    roles.require_execute(host, "retrieve")
    return values.dumps(vars(index_state.describe(host, name)))


def describe_retriever(host: Host, name: str | None) -> str:
    details = values.dumps(descriptions.details(host, lookup.get(host, name)))
    return str(host.session.query_value(DESCRIBE, "text jsonb", name, details))
