"""One search or retriever, checked as far as that is possible without the database."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pgcontext_engine import limits, values
from pgcontext_engine.definitions import FilterKey, Kind, Source
from pgcontext_engine.errors import invalid
from pgcontext_engine.search import searches
from pgcontext_engine.search.definition import Definition
from pgcontext_engine.search.searches import SOURCE
from pgcontext_engine.sources import registering

from ..arguments import plain
from ..errors import translated
from . import models
from .models import ModelSource

KINDS: tuple[Kind, ...] = ("embedder", "reranker")
TABLE_KEYS = (
    "source_table",
    "text_columns",
    "key_columns",
    "filter_columns",
    "filter_paths",
    "version_column",
    "max_text_chars",
    "allow_external",
)


@dataclass(frozen=True)
class Entry:
    name: str
    #: As SQL would have it.
    source_table: str
    key_columns: list[str] | None
    #: These two have no pins. Each call takes those from the table as it then is.
    source: Source
    filters: dict[str, FilterKey]
    models: dict[tuple[Kind, str], ModelSource]
    #: A search's definition depends on its table. This is what it is for one that init has not seen.
    definition_json: str
    search: searches.Search | None


def search(name: str | None, settings: Mapping[str, Any], folder: Path) -> Entry:
    """By default, it has its table's name."""
    with translated():
        name = name or values.name(settings.get("source_table"), "source_table")
        given = {key: value for key, value in settings.items() if value is not None}
        sources: dict[tuple[Kind, str], ModelSource] = {}
        for kind in KINDS:
            if kind in given:
                sources[kind, name] = models.read(given[kind], kind, folder)
                given[kind] = name
        given = {key: plain(value, key) for key, value in given.items()}
        wanted = searches.Search(**{key: given[key] for key in given.keys() - TABLE_KEYS})
        definition = wanted.definition(name, has_default_vectors=False)
        return _entry(name, given, sources, definition, wanted)


def retriever(name: str, settings: Mapping[str, Any], folder: Path) -> Entry:
    """The file's schema has checked the shape of its settings."""
    with translated():
        given = plain(settings, "the retriever")
        sources: dict[tuple[Kind, str], ModelSource] = {}
        if rerank := given.get("rerank"):
            sources["reranker", name] = models.read(rerank["reranker"], "rerank.reranker", folder)
            rerank["reranker"] = name
        for index, branch in enumerate(given["branches"]):
            if "embedder" in branch:
                field = f"branches[{index}].embedder"
                source = models.read(branch["embedder"], field, folder)
                branch["embedder"] = f"{name}.{field}"
                sources["embedder", branch["embedder"]] = source
        own = {key: value for key, value in given.items() if key not in TABLE_KEYS}
        definition = values.dumps({"collection": name, "source": SOURCE, **own})
        return _entry(name, given, sources, definition, None)


def _entry(
    name: str,
    given: Mapping[str, Any],
    sources: dict[tuple[Kind, str], ModelSource],
    definition_json: str,
    wanted: searches.Search | None,
) -> Entry:
    Definition(definition_json)
    key_columns = given.get("key_columns")
    return Entry(
        name=name,
        source_table=values.name(given.get("source_table"), "source_table"),
        key_columns=key_columns and values.names(key_columns, "key_columns", limits.KEY_COLUMNS),
        source=registering.source(
            SOURCE,
            given.get("text_columns"),
            given.get("version_column"),
            given.get("max_text_chars"),
            given.get("allow_external", False),
        ),
        filters=_filters(given.get("filter_columns", []), given.get("filter_paths", {})),
        models=sources,
        definition_json=definition_json,
        search=wanted,
    )


def _filters(columns: object, paths: object) -> dict[str, FilterKey]:
    names = values.names(columns, "filter_columns", limits.LIST_ENTRIES)
    filters = {name: registering.filter_key(name, name, None) for name in names}
    hint = (
        'Give each key a column and the path within it, as in {tier = ["attrs", "shop", "tier"]}.'
    )
    if not isinstance(paths, dict):
        raise invalid("filter_paths must be a mapping", hint)
    for key, steps in paths.items():
        if key in filters or not isinstance(steps, list) or len(steps) < 2:
            raise invalid(f"filter_paths.{key} has no path, or is also in filter_columns", hint)
        filters[key] = registering.filter_key(key, steps[0], steps[1:])
    return filters
