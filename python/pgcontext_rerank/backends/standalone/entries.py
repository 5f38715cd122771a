"""A search or a retriever, validated as far as is possible without the database."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pgcontext_engine import values
from pgcontext_engine.definitions import FilterKey, Kind, TextSource
from pgcontext_engine.retrievers import searches, settings
from pgcontext_engine.retrievers.definition import OPTIONAL_FIELDS, Definition
from pgcontext_engine.retrievers.searches import SOURCE, TABLE_SETTINGS, Document
from pgcontext_engine.retrievers.settings import SearchSettings
from pgcontext_engine.sources import validation

from ...errors import translated
from . import models
from .models import ModelLocation

KINDS: tuple[Kind, ...] = ("embedder", "reranker")
SOURCE_FIELDS = ("version_column", "max_text_chars")

Models = dict[tuple[Kind, str], ModelLocation]


@dataclass(frozen=True)
class Entry:
    name: str
    #: A retriever has only the settings that describe its table.
    settings: SearchSettings
    is_search: bool
    #: A search's definition depends on its table. This one assumes that `init` has not run.
    document: Document
    #: `source` and `filters` have no column snapshots, because each call takes its own.
    source: TextSource
    filters: dict[str, FilterKey]
    models: Models
    #: If it names no text columns, its settings as they were given, and their folder. Each call then
    #: takes the columns and the models from the table's index.
    incomplete: tuple[Mapping[str, Any], Path] | None = None
    #: Whether tenant_column is false, which says that all tenants share the table.
    is_shared: bool = False

    @property
    def manifests(self) -> list[Path]:
        return [each.manifest for each in self.models.values() if each.manifest]


def search(name: str | None, given: object, folder: Path) -> Entry:
    """Check a search's settings. By default, its name is its table's."""
    if isinstance(given, Mapping) and given.get("text_columns") is None:
        entry = search(name, {**given, "text_columns": ["text"]}, folder)
        return replace(entry, incomplete=(given, folder))
    with translated():
        locations: Models = {}
        if isinstance(given, Mapping):
            name = name or values.name(given.get("source_table"), "source_table")
            kinds = [kind for kind in KINDS if given.get(kind) is not None]
            locations = {(kind, name): models.read(given[kind], kind, folder) for kind in kinds}
            given = {**given, **dict.fromkeys(kinds, name)}
        checked = settings.parse(given)
        name = name or checked["source_table"]
        entry = _entry(name, checked, searches.definition(name, {**checked}), locations, None)
        return replace(entry, is_shared=_is_shared(given))


def retriever(name: str, given: object, folder: Path) -> Entry:
    """Check a retriever from a file, which names its table in place of a collection and a source."""
    with translated():
        required = (*settings.REQUIRED, "branches")
        table_fields = [each for each in TABLE_SETTINGS if each not in required]
        optional = " ".join([*table_fields, *SOURCE_FIELDS, OPTIONAL_FIELDS])
        fields = values.Fields(given, "the retriever", required, optional).fields
        checked = settings.parse({key: fields.pop(key, None) for key in TABLE_SETTINGS})
        source_fields = [fields.pop(key, None) for key in SOURCE_FIELDS]
        locations: Models = {}

        def name_model(part: object, kind: Kind, field: str, model_name: str) -> None:
            if isinstance(part, dict) and kind in part:
                locations[kind, model_name] = models.read(part[kind], field, folder)
                part[kind] = model_name

        name_model(fields.get("rerank"), "reranker", "rerank.reranker", name)
        for index, branch in enumerate(values.array(fields["branches"], "branches")):
            field = f"branches[{index}].embedder"
            name_model(branch, "embedder", field, f"{name}.{field}")
        document = {"collection": name, "source": SOURCE, **fields}
        entry = _entry(name, checked, document, locations, source_fields)
        return replace(entry, is_shared=_is_shared(given))


def _is_shared(given: object) -> bool:
    return isinstance(given, Mapping) and given.get("tenant_column") is False


def _entry(
    name: str,
    checked: SearchSettings,
    document: Document,
    locations: Models,
    source_fields: list[Any] | None,
) -> Entry:
    Definition(document)  # This validates it.
    version_column, max_text_chars = source_fields or (None, None)
    source = validation.parse_source(
        SOURCE, checked["text_columns"], version_column, max_text_chars, checked["allow_external"]
    )
    is_search, filters = source_fields is None, searches.filter_keys(checked)
    return Entry(name, checked, is_search, document, source, filters, locations)
