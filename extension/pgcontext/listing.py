"""What the listing views ask of the drift check."""

from __future__ import annotations

from . import catalog


def problem(name: str, source_name: str | None, filter_key: str | None) -> str | None:
    collection = catalog.collection(name)
    registration = collection.sources.get(source_name or "")
    return collection.problem(registration or collection.filters.get(filter_key or ""))
