"""A retriever's answer as an agent gets it: small, and with no number that its host would round."""

import json
from decimal import Decimal
from typing import Any, NotRequired

from typing_extensions import TypedDict

from pgcontext_engine import limits

from .. import exact

LONGEST_VALUE = 1000
# The SDK refuses to write much deeper than this.
DEEPEST = 64
ONLY_IN_DETAIL = ("score_kind", "source_version", "contributions", "reranker_score")


class Row(TypedDict):
    key: str
    rank: int
    score: float
    truncated: bool
    columns: dict[str, Any]
    passage: NotRequired[str]
    passage_start: NotRequired[int]
    cut_columns: NotRequired[list[str]]
    score_kind: NotRequired[str]
    source_version: NotRequired[int | str | None]
    contributions: NotRequired[list[dict[str, Any]]]
    reranker_score: NotRequired[float | None]


class Answer(TypedDict):
    retriever: str
    revision: int
    trace_id: str
    rows: list[Row]
    next_skip: int | None
    status: str
    degraded_reason: str | None
    complete: bool
    incomplete_reason: str | None
    branches: list[dict[str, Any]]
    rerank: dict[str, Any]


def portable(text: str) -> Any:
    """JSON in which each number that JavaScript cannot hold is a string."""

    def spell(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: spell(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(spell, value))
        is_large = isinstance(value, int) and abs(value) >= limits.JS_INTEGER_LIMIT
        return str(value) if is_large or isinstance(value, Decimal) else value

    return spell(exact.loads(exact.flattened(text, DEEPEST)))


def shortened(answer: Any) -> Any:
    answer["branches"] = [each for each in answer["branches"] if each["status"] != "completed"]
    answer["rerank"] = {field: answer["rerank"][field] for field in ("applied", "reason")}
    for row in answer["rows"]:
        for field in ONLY_IN_DETAIL:
            row.pop(field, None)
        for name, value in row["columns"].items():
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            if len(text) > LONGEST_VALUE:
                row["columns"][name] = text[:LONGEST_VALUE]
                row.setdefault("cut_columns", []).append(name)
    return answer
