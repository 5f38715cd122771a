"""A search is the retriever that its settings generate. This converts between the two.

The definition is the stored form, because users may edit, certify and dump it as any retriever's.
"""

from typing import Any

from ..definitions import TENANT_KEY, FilterKey, RegisteredCollection
from ..errors import invalid
from ..sources import validation
from ..storage.choice import Storage
from .definition import BLEND, BLEND_WITHOUT_VECTORS
from .settings import REQUIRED, SETTINGS, SearchSettings

SOURCE = "text"
QUESTION = {"name": "q", "type": "STRING", "required": True, "description": "In plain words"}
VECTOR = {"name": "vector", "type": "VECTOR", "description": "The question's vector"}
#: These are stored with the collection, and not in the definition.
OPTIONAL_TABLE_SETTINGS = (
    "key_columns",
    "filter_columns",
    "filter_paths",
    "tenant_column",
    "allow_external",
)
TABLE_SETTINGS = *REQUIRED, *OPTIONAL_TABLE_SETTINGS
#: These are fields of a definition too, under the same names.
TOP_LEVEL_SETTINGS = "description", "allowed_roles", "columns", "group_by"
#: A definition may have these fields and still be a search's, though no setting gives them.
LABELS = ("synonyms", "tags")

Document = dict[str, Any]


def for_storage(
    name: str, settings: SearchSettings, storage: Storage, untagged_model: str | None = None
) -> Document:
    """Return a search's definition, with the defaults that depend on its table."""
    # The language is written down, so that it outlives the column that it came from.
    language = settings["language"] or storage.default_language(settings["words_column"])
    resolved = {**settings, "language": language}
    return definition(name, resolved, storage.has_vectors(), untagged_model)


def definition(
    name: str, settings: Document, has_vectors: bool = False, untagged_model: str | None = None
) -> Document:
    params: list[object] = [QUESTION]
    language = settings["language"]
    branches = [_present(kind="keyword", column=settings["words_column"], language=language)]
    if settings["embedder"] or settings["vector_column"] or has_vectors:
        params += [] if settings["embedder"] else [VECTOR]
        vector = _present(
            kind="vector",
            column=settings["vector_column"],
            embedder=settings["embedder"],
            model=untagged_model,
            param=None if settings["embedder"] else VECTOR["name"],
            optional=settings["failure_policy"] == "allow_fused_fallback",
            approximate=settings["approximate"] or None,
        )
        branches.append(vector)
    rerank = _present(
        reranker=settings["reranker"],
        max_candidates=settings["rerank_depth"],
        blend=BLEND if len(branches) > 1 else BLEND_WITHOUT_VECTORS,
        failure_policy=settings["failure_policy"],
        min_score=settings["min_score"],
    )
    document = _present(
        **{key: settings[key] for key in TOP_LEVEL_SETTINGS},
        collection=name,
        source=SOURCE,
        params=params,
        query_param=QUESTION["name"],
        branches=branches,
        rerank=settings["reranker"] and rerank,
    )
    # Any setting that has no place above, such as min_score with no reranker, is stored by its name.
    stated = definition_settings(document)
    others = {key: settings[key] for key in stated if settings[key] != stated[key]}
    return document | _present(settings=others or None)


def definition_settings(document: Document) -> Document:
    """Return the settings that a definition holds, which are all but `TABLE_SETTINGS`."""
    by_kind = {each.get("kind"): each for each in document["branches"]}
    keyword, vector = by_kind.get("keyword", {}), by_kind.get("vector", {})
    rerank = document.get("rerank", {})
    vector_policy = None if vector.get("optional", True) else "require_reranker"
    stated = _present(
        **{key: document.get(key) for key in TOP_LEVEL_SETTINGS},
        language=keyword.get("language"),
        words_column=keyword.get("column"),
        vector_column=vector.get("column"),
        embedder=vector.get("embedder"),
        approximate=vector.get("approximate"),
        reranker=rerank.get("reranker"),
        failure_policy=rerank.get("failure_policy", vector_policy),
        rerank_depth=rerank.get("max_candidates"),
        min_score=rerank.get("min_score"),
    )
    defaults = {key: each.default for key, each in SETTINGS.items() if key not in TABLE_SETTINGS}
    stored = defaults | document.get("settings", {}) | stated
    return {key: stored[key] for key in defaults}


def table_settings(collection: RegisteredCollection, source_table: str) -> Document:
    source, tenant = collection.sources.get(SOURCE), collection.filters.get(TENANT_KEY)
    keys = sorted(collection.filters.values(), key=lambda each: each.id)
    columns = [each.name for each in keys if not each.path and each.name == each.column]
    paths = {each.name: [each.column, *each.path] for each in keys if each.path}
    return {
        "source_table": source_table,
        "text_columns": source and source.text_columns,
        "key_columns": None if collection.key_is_primary else collection.key_columns,
        "filter_columns": columns or None,
        "filter_paths": paths or None,
        "tenant_column": tenant.column if tenant else None,
        "allow_external": bool(source and source.allow_external),
    }


def is_generated(document: Document) -> bool:
    """Return whether a search's settings say all that a definition does."""
    last, settings = document["branches"][-1], definition_settings(document)
    has_vectors = last.get("kind") == "vector"
    again = definition(document["collection"], settings, has_vectors, last.get("model"))
    return again == {key: value for key, value in document.items() if key not in LABELS}


def filter_keys(settings: SearchSettings) -> dict[str, FilterKey]:
    columns = settings["filter_columns"] or []
    keys = {name: validation.parse_filter_key(name, name, None) for name in columns}
    for name, (json_column, *path) in (settings["filter_paths"] or {}).items():
        if name in keys:
            raise invalid(f"filter_paths.{name} is also in filter_columns", "Keep one of the two.")
        keys[name] = validation.parse_filter_key(name, json_column, [*path])
    if column := settings["tenant_column"]:
        keys[TENANT_KEY] = validation.parse_filter_key(TENANT_KEY, column, None)
    return keys


def _present(**fields: object) -> Document:
    return {name: value for name, value in fields.items() if value is not None}
