"""The shapes that the fronts publish in their schemas."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

# Bounded only so that it binds as an integer. The retriever's ceiling is PostgreSQL's to apply.
RowCount = Annotated[
    int | None, Field(ge=1, lt=2**31, description="By default, the retriever's own.")
]
Skip = Annotated[int, Field(ge=0, lt=2**31, description="The last page's next_skip.")]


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
    #: These four are null or empty while its table cannot be used.
    table: str | None
    key_columns: list[str]
    filter_keys: list[dict[str, str]]
    max_rows: int | None
    definition: dict[str, Any]


@dataclass
class Listing:
    retrievers: list[Summary]
    #: The `skip` that gives the next page, if there is one.
    next_skip: int | None
    may_edit: bool
    may_certify: bool


@dataclass
class Problem:
    #: The SQLSTATE, if the database refused.
    code: str | None
    message: str
    hint: str | None


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Registration(Body):
    name: str
    definition: dict[str, Any]


class Invocation(Body):
    args: dict[str, Any] | None = None
    max_rows: RowCount = None
    rerank: bool = Field(default=True, description="False gives the first-stage order.")


class Certification(Body):
    status: Literal["CERTIFIED", "DEPRECATED"] = "CERTIFIED"
    revision: int | None = Field(
        default=None, ge=1, lt=2**63, description="The revision that you reviewed."
    )


def name_the_fields(errors: Sequence[Mapping[str, Any]]) -> str:
    """What is wrong with a request, without quoting it."""
    error = errors[0]
    if error["type"] == "extra_forbidden":
        return "there is an unknown field"
    return f"{'.'.join(map(str, error['loc'][:2]))}: {error['msg']}"
