"""A search's settings: one record for SQL, the configuration file, Python and HTTP.

To add a setting, add a field to `OptionalSettings` and its name to `definition.FURTHER_SETTINGS`, and
run `python -m tools.schemas`. It is then checked, stored, and published in each schema.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple, TypedDict, cast, get_type_hints

from .. import limits, values
from ..branches.relevance import Relevance
from ..errors import invalid
from ..ranking.ordering import POLICIES


class ValueType(NamedTuple):
    #: Takes a value and the name of its field, and returns the value once it is checked.
    check: Callable[[Any, str], object]
    json_schema: dict[str, Any]


def named(of: str) -> ValueType:
    """Return the type of a name. Its schema's `format` tells a form which names to offer."""
    return ValueType(values.name, {"type": "string", "format": of})


def names(of: str, max_items: int = limits.LIST_ENTRIES) -> ValueType:
    schema = {"type": "array", "items": named(of).json_schema, "maxItems": max_items}
    return ValueType(partial(values.names, max_items=max_items), schema | {"uniqueItems": True})


def integer(low: int, high: int) -> ValueType:
    schema = {"type": "integer", "minimum": low, "maximum": high}
    return ValueType(partial(values.integer, low=low, high=high), schema)


def number(low: float, high: float) -> ValueType:
    def check(value: object, field: str) -> float:
        return values.number_between(value, field, low, high)

    return ValueType(check, {"type": "number", "minimum": low, "maximum": high})


def _paths(value: object, field: str) -> dict[str, list[str]]:
    hint = 'Give each key a column and the path within it, as in "tier": ["attrs", "shop", "tier"].'
    if not isinstance(value, dict):
        raise invalid(f"{field} must be a mapping", hint)
    for key, steps in value.items():
        is_names = isinstance(steps, list) and all(isinstance(each, str) for each in steps)
        if not (is_names and len(steps) > 1):
            raise invalid(f"{field}.{values.name(key, f'each key of {field}')} has no path", hint)
    return value


COLUMN, COLUMNS = named("column"), names("column")
#: False matters only without the extension, where it lets a call for a tenant search a shared table.
TENANT_COLUMN = COLUMN._replace(
    check=lambda value, field: None if value is False else values.name(value, field)
)
#: In the extension, these are registered models' names. Without it, they are ways to reach a worker.
EMBEDDER, RERANKER = named("embedder"), named("reranker")
BOOLEAN = ValueType(values.boolean, {"type": "boolean"})
NUMBER = ValueType(values.number, {"type": "number"})
TEXT = ValueType(values.description, {"type": "string"})
POLICY = ValueType(partial(values.choice, choices=POLICIES), {"enum": [*POLICIES]})
PATH = {"type": "array", "minItems": 2, "items": {"type": "string"}}
PATHS = ValueType(_paths, {"type": "object", "additionalProperties": PATH})


class Setting(NamedTuple):
    type: ValueType
    description: str
    default: object = None


RELEVANCE = Relevance()
Names = Sequence[str] | None


class OptionalSettings(TypedDict, total=False):
    description: Annotated[str | None, Setting(TEXT, "It tells people and agents what is in here.")]
    columns: Annotated[Names, Setting(COLUMNS, "Columns to return with each row.")]
    filter_columns: Annotated[Names, Setting(COLUMNS, "Columns that a filter may name.")]
    embedder: Annotated[Any, Setting(EMBEDDER, "The model that finds rows by their meaning.")]
    reranker: Annotated[
        Any, Setting(RERANKER, "The model that reads the best rows, and orders them.")
    ]
    rerank_depth: Annotated[
        int,
        Setting(
            integer(1, limits.CANDIDATES),
            "The most rows that the reranker reads.",
            limits.RERANK_DEPTH,
        ),
    ]
    min_score: Annotated[
        float | None,
        Setting(NUMBER, "The least score from the reranker, from 0 to 1, that a row needs."),
    ]
    passages_per_row: Annotated[
        int, Setting(integer(1, limits.PASSAGES_PER_ROW), "How many passages one row may give.", 1)
    ]
    passage_chars: Annotated[
        int | None,
        Setting(integer(100, limits.PASSAGE_CHARS), "A passage's length. By default, about 500."),
    ]
    title_weight: Annotated[
        float,
        Setting(
            number(1, 10),
            "How much a title counts. With 1, it is body text.",
            RELEVANCE.title_weight,
        ),
    ]
    typo_tolerance: Annotated[
        bool,
        Setting(BOOLEAN, "Complete or correct a word that no row has.", RELEVANCE.typo_tolerance),
    ]
    recency_column: Annotated[
        str | None, Setting(COLUMN, "A date by which newer rows win near-ties.")
    ]
    recency_half_life_days: Annotated[
        float,
        Setting(
            number(0.01, 100_000),
            "The age at which recency counts half.",
            RELEVANCE.recency_half_life_days,
        ),
    ]
    language: Annotated[
        str | None,
        Setting(named("language"), "It decides stems and stop words. By default, the index's."),
    ]
    group_by: Annotated[str | None, Setting(COLUMN, "Return only the best row for each value.")]
    tenant_column: Annotated[
        str | Literal[False] | None,
        Setting(
            TENANT_COLUMN, "Require a tenant, and show only its rows. By default, the index's."
        ),
    ]
    allowed_roles: Annotated[Names, Setting(names("role"), "Who may use it. By default, everyone.")]
    allow_external: Annotated[
        bool, Setting(BOOLEAN, "Let the table's text go to a hosted model.", False)
    ]
    failure_policy: Annotated[
        str,
        Setting(
            POLICY, "Whether to answer without a model that has failed.", "allow_fused_fallback"
        ),
    ]
    filter_paths: Annotated[
        Mapping[str, Sequence[str]] | None,
        Setting(PATHS, "For each further filter key, a JSON column and then the path within it."),
    ]
    key_columns: Annotated[
        Names,
        Setting(
            names("column", limits.KEY_COLUMNS),
            "What tells rows apart. By default, the primary key.",
        ),
    ]
    index_table: Annotated[
        str | None, Setting(named("table"), "For a view, the table whose index to use.")
    ]
    approximate: Annotated[bool, Setting(BOOLEAN, "Always use the HNSW index.", False)]
    words_column: Annotated[str | None, Setting(COLUMN, "A tsvector column of your own to search.")]
    vector_column: Annotated[str | None, Setting(COLUMN, "A column of your own vectors to search.")]


class SearchSettings(OptionalSettings):
    source_table: Annotated[str, Setting(named("table"), "The table or view to search.")]
    text_columns: Annotated[
        list[str],
        Setting(
            names("text-column"), "The text to search, in order. All but the last are the title."
        ),
    ]


REQUIRED = ("source_table", "text_columns")
SETTINGS: dict[str, Setting] = {
    name: hint.__metadata__[0]
    for name, hint in get_type_hints(SearchSettings, include_extras=True).items()
}


def check(given: object, field: str, required: Sequence[str] = ()) -> dict[str, Any]:
    """Return the given settings, checked. Those that are null are left out."""
    optional = [name for name in SETTINGS if name not in required]
    present = values.record(given, field, required, optional, is_public=True)
    return {name: SETTINGS[name].type.check(value, name) for name, value in present.items()}


def parse(given: object) -> SearchSettings:
    """Return every setting, with its default unless it is given."""
    defaults = {name: each.default for name, each in SETTINGS.items()}
    return cast(SearchSettings, defaults | check(given, "the search", REQUIRED))


def json_schema(model: dict[str, Any] | None = None) -> dict[str, dict[str, Any]]:
    """Return the JSON Schema of each setting. `model` replaces that of an embedder or a reranker."""
    schemas = {}
    for key in dict.fromkeys([*REQUIRED, *SETTINGS]):
        kind, description, default = SETTINGS[key]
        schema = model if model and kind in (EMBEDDER, RERANKER) else kind.json_schema
        schemas[key] = schema | {"description": description}
        schemas[key] |= {} if default is None else {"default": default}
    return schemas
