"""The details of a retriever that are not in its definition: its table, filter keys and an example."""

from ..branches.parameters import Parameter
from ..definitions import Retriever
from ..errors import EngineError
from ..host import Host
from ..sources import tenants
from ..sources.binding import Binding
from ..sources.datatypes import FIRST_USER_OID
from . import lookup
from .definition import Definition

EMPTY_DETAILS: dict[str, object] = {
    "table": None,
    "key_columns": [],
    "tenant_column": None,
    "filter_keys": [],
    "max_rows": None,
    "example": None,
}
SAMPLES = {"STRING": "some words", "INT": 1, "NUMBER": 1.5, "BOOL": True}
#: An example test for each type, by the first word of its name. Other types get is_null.
SAMPLE_TESTS: dict[tuple[str, ...], dict[str, object]] = {
    ("text", "character", "jsonb"): {"match": "a value"},
    ("smallint", "integer", "bigint"): {"match": {"any": [1, 2]}},
    ("numeric", "real", "double"): {"range": {"gte": 1.5}},
    ("date", "timestamp"): {"range": {"gte": "2020-01-31"}},
    ("boolean",): {"match": True},
}


def details(host: Host, retriever: Retriever) -> dict[str, object]:
    """Return a retriever's details, or `EMPTY_DETAILS` if its table cannot be used."""
    try:
        definition = Definition(retriever.document)
        binding = lookup.bind(host, retriever, definition)
        tenant_column = tenants.column(binding)
    except EngineError:
        return EMPTY_DETAILS
    table, collection = binding.table, binding.collection
    types = {
        name: "jsonb" if each.path else _type_name(binding, each.column)
        for name, each in sorted(collection.registered.filters.items())
        if name in collection.registered.filter_names and not collection.drift(each.snapshots)
    }
    needed = [
        each
        for each in definition.parameters.values()
        if each.required or each.name == definition.query_param
    ]
    example: dict[str, object] = {"args": {each.name: _sample(each) for each in needed}}
    if types:
        key = next(iter(types))
        example["filter"] = {"must": [{"key": key, **_sample_test(types[key])}]}
    return {
        "table": table.sql,
        "key_columns": binding.key.names,
        "tenant_column": tenant_column,
        "filter_keys": [{"key": name, "type": kind} for name, kind in types.items()],
        "max_rows": lookup.max_rows(host, definition),
        "example": example,
    }


def _type_name(binding: Binding, column: str) -> str:
    """Return the column's type. A domain's name would not say which values fit, so it gives its base type."""
    declared, base = binding.table.column(column), binding.type_of(column).name
    is_domain = int(declared.type_oid) >= FIRST_USER_OID and base.startswith("pg_catalog.")
    return base.removeprefix("pg_catalog.") if is_domain else declared.type


def _sample(parameter: Parameter) -> object:
    if parameter.type == "IDENT":
        return parameter.values[0]
    if parameter.type == "VECTOR":  # A real vector would be too long to help.
        return f"an array of {parameter.dimensions or 'some'} numbers"
    sample = SAMPLES[parameter.type.removesuffix("[]")]
    return [sample] if parameter.type.endswith("[]") else sample


def _sample_test(type_name: str) -> dict[str, object]:
    first_word = type_name.removesuffix("[]").split()[0]
    tests = (test for names, test in SAMPLE_TESTS.items() if first_word in names)
    return next(tests, {"is_null": False})
