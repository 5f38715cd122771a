"""Creating and dropping searches. A search is a collection and a retriever of one name.

Its retriever holds no SQL, so the table's owner needs no grant to register it.
"""

import json
from collections.abc import Mapping
from typing import Any

from pgcontext_engine import limits, values
from pgcontext_engine.definitions import Registration
from pgcontext_engine.errors import EngineError
from pgcontext_engine.host import Host
from pgcontext_engine.search.searches import SOURCE, Search
from pgcontext_engine.sources import words
from pgcontext_engine.sources.binding import Binding
from pgcontext_engine.sources.collection import get as get_collection
from pgcontext_engine.workers import admission, frames

from .. import gate, roles
from . import collections, ownership, retrievers, sources

# What has the name already.
HOLDERS = """
    SELECT c.name IS NOT NULL AS has_collection, c.is_search, c.table_schema, c.table_name,
           r.definition::text, to_regrole(quote_ident(nullif(r.orphaned_by, '')))::oid::int8 AS left_by
    FROM (SELECT) one
    LEFT JOIN pgcontext._collections c ON c.name = $1
    LEFT JOIN pgcontext._retrievers r ON r.name = $1"""
MARK = "UPDATE pgcontext._collections SET is_search = true WHERE name = $1 AND NOT is_search"
SET_ASIDE = "UPDATE pgcontext._retrievers SET orphaned_by = '', columns = '{}' WHERE name = $1"
DROP_RETRIEVER = """
    DELETE FROM pgcontext._retrievers WHERE name = $1 AND definition ->> 'collection' = $1"""


def create(
    host: Host,
    name: str | None,
    source_table: str | None,
    text_columns: list[str] | None,
    columns: list[str] | None,
    filter_columns: list[str] | None,
    key_columns: list[object] | None,
    language: str | None,
    *more: Any,
) -> int:
    *options, allow_external, revision = more
    name = retrievers.check_name(name, "search")
    roles.require_execute(host, "create_collection")
    filter_keys = values.names(filter_columns or [], "filter_columns", limits.LIST_ENTRIES)
    (held,) = gate.run(host, HOLDERS, "text", name)
    earlier = json.loads(held["definition"] or "null")
    if not _is_free(host, name, held, earlier):
        raise EngineError(
            "42710",
            f'"{name}" is a collection, a retriever, or a search of another role\'s',
            "Pick another name.",
        )
    before = ownership.take(host, name).registered if held["is_search"] else None
    if before:
        _set_aside(host, before, text_columns, filter_keys)
    collections.create(host, name, source_table, key_columns)
    gate.run(host, MARK, "text", name)
    sources.register_source(host, name, SOURCE, text_columns or [], None, None, allow_external)
    for column in filter_keys:
        sources.register_filter_column(host, name, column, column)

    binding = Binding(host, get_collection(host, name), SOURCE)
    # The language is written down, so that it outlives the column that it came from.
    search = Search(columns, language, *options).settled(host.session, binding.table)
    if search.words_column is None and (warning := words.why_unused(binding, search.language)):
        host.session.warn(*warning)
    if (held["table_schema"], held["table_name"]) != (binding.table.schema, binding.table.name):
        earlier = None
    definition = search.for_table(
        host.session, name, binding.table, _unmarked_model(host, search, earlier)
    )
    has_changed = binding.collection.registered != before
    return retrievers.save(host, name, definition, revision, has_changed)


def drop(host: Host, name: str | None) -> bool:
    if not gate.run(host, HOLDERS, "text", values.name(name, "search"))[0]["is_search"]:
        return False
    dropped = collections.drop(host, name)
    if dropped:
        gate.run(host, DROP_RETRIEVER, "text", name)
    return dropped


def _set_aside(
    host: Host, before: Registration, text_columns: list[str] | None, filter_keys: list[str]
) -> None:
    """Moving the collection would warn of these parts, which are about to be replaced."""
    gate.run(host, SET_ASIDE, "text", before.name)
    for key in before.filters.keys() - filter_keys:
        sources.drop_filter(host, before.name, key)
    if SOURCE in before.sources and before.sources[SOURCE].text_columns != text_columns:
        sources.drop_source(host, before.name, SOURCE)


def _is_free(host: Host, name: str, held: Mapping[str, Any], definition: Any) -> bool:
    """Free, or the caller's own search, or what drop_collection() has left of that."""
    if definition and definition["collection"] != name:
        return False
    if held["has_collection"]:
        return bool(held["is_search"]) and ownership.may_manage(host, get_collection(host, name))
    if definition is None:
        return True
    has_sql = any("sql" in branch for branch in definition["branches"])
    return not has_sql and bool(held["left_by"]) and roles.has_rights_of(host, held["left_by"])


def _unmarked_model(host: Host, search: Search, earlier: Any) -> str | None:
    """Vectors with no mark stay those of the model that the search first had."""
    for branch in earlier["branches"] if earlier else []:
        if "model" in branch and branch.get("column") == search.vector_column:
            return str(branch["model"])
    if search.embedder is None:
        return None
    embedder = admission.model(host.definitions, "embedder", search.embedder)
    return frames.identity(embedder.model, embedder.model_revision)
