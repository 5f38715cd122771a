"""A search is the retriever that its settings generate. This converts between the two.

The definition is the stored form, because users may edit, certify and dump it as any retriever's.
"""

from collections.abc import Mapping
from typing import Any

from ..definitions import FilterKey, RegisteredCollection
from ..errors import invalid
from ..sources import validation
from ..storage.protocol import Storage
from .definition import Definition
from .settings import SETTINGS, SearchSettings

SOURCE = "text"
QUESTION = {"name": "q", "type": "STRING", "required": True, "description": "In plain words"}
VECTOR = {"name": "vector", "type": "VECTOR", "description": "The question's vector"}
# How much of the fused score, which is from 0 to 1, is added to the reranker's logit.
BLEND, BLEND_WITHOUT_VECTORS = 5, 3
#: These are stored with the collection, and not in the definition.
TABLE_SETTINGS = (
    "source_table",
    "text_columns",
    "key_columns",
    "filter_columns",
    "filter_paths",
    "allow_external",
)
#: A definition may have these fields and still be a search's, though no setting gives them.
LABELS = ("synonyms", "tags")

Document = dict[str, Any]


def for_storage(
    name: str, settings: SearchSettings, storage: Storage, unmarked_model: str | None = None
) -> Document:
    """Return a search's definition, with the defaults that depend on its table."""
    # The language is written down, so that it outlives the column that it came from.
    language = settings["language"] or storage.default_language(settings["words_column"])
    return definition(name, {**settings, "language": language}, storage.has_vectors, unmarked_model)


def definition(
    name: str,
    settings: Mapping[str, Any],
    has_vectors: bool = False,
    unmarked_model: str | None = None,
) -> Document:
    params: list[object] = [QUESTION]
    branches = [
        _present(kind="keyword", column=settings["words_column"], language=settings["language"])
    ]
    if settings["embedder"] or settings["vector_column"] or has_vectors:
        if not settings["embedder"]:
            params.append(VECTOR)
        vector = _present(
            kind="vector",
            column=settings["vector_column"],
            embedder=settings["embedder"],
            model=unmarked_model,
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
        description=settings["description"],
        allowed_roles=settings["allowed_roles"],
        collection=name,
        source=SOURCE,
        columns=settings["columns"],
        params=params,
        query_param=QUESTION["name"],
        branches=branches,
        group_by=settings["group_by"],
        rerank=settings["reranker"] and rerank,
    )
    # Any setting that has no place above, such as min_score with no reranker, is stored by its name.
    stated = definition_settings(document)
    others = {key: settings[key] for key in stated if settings[key] != stated[key]}
    return document | _present(settings=others or None)


def definition_settings(document: Document) -> dict[str, Any]:
    """Return the settings that a definition holds, which are all but `TABLE_SETTINGS`."""
    keyword, vector, rerank = (
        _branch(document, "keyword"),
        _branch(document, "vector"),
        document.get("rerank", {}),
    )
    stated = _present(
        language=keyword.get("language"),
        words_column=keyword.get("column"),
        vector_column=vector.get("column"),
        embedder=vector.get("embedder"),
        approximate=vector.get("approximate"),
        reranker=rerank.get("reranker"),
        failure_policy=rerank.get(
            "failure_policy", None if vector.get("optional", True) else "require_reranker"
        ),
        rerank_depth=rerank.get("max_candidates"),
        min_score=rerank.get("min_score"),
        **{
            key: document.get(key)
            for key in ("columns", "group_by", "description", "allowed_roles")
        },
    )
    given = document.get("settings", {}) | stated
    return {
        key: given.get(key, each.default)
        for key, each in SETTINGS.items()
        if key not in TABLE_SETTINGS
    }


def table_settings(collection: RegisteredCollection, source_table: str) -> dict[str, Any]:
    source = collection.sources.get(SOURCE)
    keys = sorted(collection.filters.values(), key=lambda each: each.id)
    return {
        "source_table": source_table,
        "text_columns": source and source.text_columns,
        "key_columns": None if collection.key_is_primary else collection.key_columns,
        "filter_columns": [each.name for each in keys if not each.path and each.name == each.column]
        or None,
        "filter_paths": {each.name: [each.column, *each.path] for each in keys if each.path}
        or None,
        "allow_external": bool(source and source.allow_external),
    }


def is_generated(document: Document) -> bool:
    """Return whether a search's settings say all that a definition does."""
    vector = _branch(document, "vector")
    again = definition(
        document["collection"], definition_settings(document), bool(vector), vector.get("model")
    )
    return again == {key: value for key, value in document.items() if key not in LABELS}


def drop_unused_vectors(definition: Definition) -> None:
    """Make a search whose call has no vector a plain keyword search, unless it names a vector column."""
    if [(each.name, each.is_built_in, each.column) for each in definition.branches[1:]] == [
        ("vector", True, None)
    ]:
        del definition.branches[1]
        if definition.rerank and definition.rerank.blend == BLEND:
            definition.rerank.blend = BLEND_WITHOUT_VECTORS


def filter_keys(settings: Mapping[str, Any]) -> dict[str, FilterKey]:
    keys = {
        name: validation.parse_filter_key(name, name, None)
        for name in settings["filter_columns"] or []
    }
    for name, (column, *path) in (settings["filter_paths"] or {}).items():
        if name in keys:
            raise invalid(f"filter_paths.{name} is also in filter_columns", "Keep one of the two.")
        keys[name] = validation.parse_filter_key(name, column, path)
    return keys


def _branch(document: Document, kind: str) -> Document:
    return next((each for each in document["branches"] if each.get("kind") == kind), {})


def _present(**fields: object) -> Document:
    return {name: value for name, value in fields.items() if value is not None}
