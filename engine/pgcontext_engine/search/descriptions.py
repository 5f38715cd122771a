"""What a caller needs to know of a retriever, beyond what its definition says."""

from ..definitions import Retriever
from ..errors import Refusal
from ..host import Host
from . import retrievers
from .definition import Definition

UNKNOWN: dict[str, object] = {"table": None, "key_columns": [], "filter_keys": [], "max_rows": None}


def details(host: Host, retriever: Retriever) -> dict[str, object]:
    """`UNKNOWN` for one whose table cannot be used."""
    try:
        definition = Definition(retriever.definition_json)
        binding = retrievers.bind(host, retriever, definition)
    except Refusal:
        return UNKNOWN
    table, collection = binding.table, binding.collection
    return {
        "table": table.sql,
        "key_columns": binding.key.names,
        "filter_keys": [
            {"key": name, "type": "jsonb" if each.path else table.pin(each.column).type}
            for name, each in sorted(collection.registered.filters.items())
            if not collection.drift(each.pins)
        ],
        "max_rows": retrievers.ceiling(host, definition),
    }
