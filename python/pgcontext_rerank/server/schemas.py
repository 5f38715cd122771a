"""The request and response types in the OpenAPI document and the MCP tools' schemas."""

import json
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from pgcontext_engine import limits
from pgcontext_engine.retrievers import settings

FILTER = """\
Which rows to search, by the filter_keys that describe_retriever gives. It has `must`, `should` (at \
least one) or `must_not`, each a list of conditions or of further filters. A condition has a `key` \
and one test: {"key": "lang", "match": "en"}, "match": {"any": [...]}, "range": {"gte": 1, "lt": 9}, \
or "is_null": true. Quote a number of more than 15 digits. Leave it out to search all rows."""


def _no_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("it must be a number")
    return value


def _key_as_text(value: object) -> object:
    return json.dumps(value) if type(value) in (int, list) else value


# These are bounded only so that they bind as integers. The real limits are the engine's to apply.
Count = Annotated[int, Field(ge=1, lt=2**31), BeforeValidator(_no_boolean)]
Offset = Annotated[int, Field(ge=0, lt=2**31), BeforeValidator(_no_boolean)]

EditedRevision = Annotated[
    Offset | None, Field(description="The revision that you edited, or 0 to create.")
]
SeenRevision = Annotated[
    int | None, Field(ge=1, lt=2**63, description="Fail unless it still has this revision.")
]
PassageCount = Annotated[
    Count | None,
    Field(
        description=f"Up to {limits.PASSAGES_PER_ROW} passages of one long row, each as a result."
    ),
]
RowCount = Annotated[Count | None, Field(description="By default, the retriever's own.")]
Skip = Annotated[Offset, Field(description="The last page's next_skip.")]
Start = Annotated[Offset, Field(description="In characters, from 0.")]
MaxChars = Annotated[Count, Field(description="How much to read.")]
RowKey = Annotated[
    str, Field(description="The row's key, as given."), BeforeValidator(_key_as_text)
]
ListQuery = Annotated[
    str, Field(description="Words to look for. Empty lists them all.", coerce_numbers_to_str=True)
]
Arguments = Annotated[dict[str, Any] | None, Field(description="Values for its params, by name.")]
RowFilter = Annotated[dict[str, Any] | None, Field(description=FILTER)]
Rerank = Annotated[bool, Field(description="False gives the first stage's order, sooner.")]
Detail = Annotated[
    bool, Field(description="Also give how each row was scored, and the whole of its cut_columns.")
]


@dataclass
class Summary:
    name: str
    revision: int
    status: Literal["DRAFT", "CERTIFIED", "STALE", "DEPRECATED"]
    certification_by: str | None
    certification_at: str | None
    description: str
    synonyms: list[str]
    tags: list[str]
    params: list[dict[str, Any]]
    reranks: bool
    usable: bool
    problem: str | None


@dataclass
class Description(Summary):
    #: These six are null or empty while its table cannot be used.
    table: str | None
    key_columns: list[str]
    tenant_column: str | None
    filter_keys: list[dict[str, str]]
    max_rows: int | None
    example: dict[str, Any] | None
    definition: dict[str, Any]


@dataclass
class Listing:
    retrievers: list[Summary]
    #: The `skip` that gives the next page, if there is one.
    next_skip: int | None


@dataclass
class Caller:
    role: str
    #: The functions that change retrievers and searches, and that this role can call.
    may: list[str]
    #: The searches on tables that this role owns.
    own_searches: list[str]
    #: The token's tenant, and the server's file of searches, for the commands that the console shows.
    tenant: str | None
    config: str | None


@dataclass
class Choices:
    tables: list[dict[str, Any]]
    sources: list[dict[str, Any]]
    rerankers: list[dict[str, Any]]
    embedders: list[dict[str, Any]]
    languages: list[str]
    #: The JSON Schema of each setting of a search.
    settings: dict[str, dict[str, Any]]


@dataclass
class Problem:
    #: The SQLSTATE, if the database refused.
    code: str | None
    message: str
    hint: str | None


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, given: object) -> object:
        if not isinstance(given, dict):
            return given
        known = cls.model_fields
        return {key: each for key, each in given.items() if each is not None or key not in known}


class Registration(Body):
    name: str
    definition: dict[str, Any]
    revision: EditedRevision = None


def _add_settings(schema: dict[str, Any]) -> None:
    nullable = {
        name: {"anyOf": [each, {"type": "null"}]} for name, each in settings.json_schema().items()
    }
    schema.update(properties=schema["properties"] | nullable, additionalProperties=False)


class SearchChanges(BaseModel):
    """Settings of a search. A null resets one."""

    # The engine checks the settings, so they pass through as extra fields.
    model_config = ConfigDict(extra="allow", json_schema_extra=_add_settings)

    revision: EditedRevision = None


class NamedSearch(SearchChanges):
    """A search's settings, of which source_table and text_columns are required."""

    name: str


class Invocation(Body):
    args: Arguments = None
    max_rows: RowCount = None
    filter: RowFilter = None
    skip: Skip = 0
    rerank: Rerank = True
    passages_per_row: PassageCount = None
    revision: Count | None = Field(default=None, description="Fail unless it has this revision.")


class Reading(Body):
    key: RowKey
    start: Start = 0
    max_chars: MaxChars = limits.DEFAULT_FETCHED_CHARS


class Review(Body):
    revision: SeenRevision = None


class Certification(Review):
    status: Literal["CERTIFIED", "DEPRECATED"] = "CERTIFIED"
