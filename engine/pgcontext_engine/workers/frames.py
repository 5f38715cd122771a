"""Parsing and validating a worker's greeting and responses, none of which is trusted."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from .. import limits, values
from ..definitions import Kind
from ..errors import CANCELLED, EngineError, invalid

FAILURE_REASONS = ("unavailable", "timeout", "crash", "partial_output", "expired")
# Only the caller may report a cancellation. Otherwise a worker could abort the caller's statement.
CALLER_REASONS = (*FAILURE_REASONS, "cancelled")
RESPONSE_FIELDS = ("version", "request_id", "model", "model_revision", "scores")
FAILURE_FIELDS = ("version", "request_id", "error", "failure_reason")
SCORE_FIELDS = ("occurrence_id", "score")


class ServedModel(NamedTuple):
    model: str
    model_revision: int
    external: bool
    max_candidates: int
    max_request_bytes: int


def model_tag(model: str | None, revision: int | None) -> str:
    """Return the label that is stored with a row's vector to identify its model."""
    return f"{model}@{revision}"


class Greeting(NamedTuple):
    now_micros: int
    models: dict[Kind, list[ServedModel]]

    def matching(self, kind: Kind, model: str | None, revision: int | None) -> list[ServedModel]:
        """Return the served models with this name and revision. None matches any."""
        return [
            each
            for each in self.models[kind]
            if model in (None, each.model) and revision in (None, each.model_revision)
        ]

    def only_match(self, kind: Kind, model: str | None, revision: int | None) -> ServedModel | None:
        matches = self.matching(kind, model, revision)
        if len(matches) > 1:
            hint = "Give model, and model_revision if need be."
            raise invalid(f"the worker serves several models that could be the {kind}", hint)
        return matches[0] if matches else None


class ExpectedResponse(NamedTuple):
    """The fields of a request that its response must match."""

    request_id: int
    model: str
    model_revision: int
    occurrence_ids: Collection[int]


class WorkerFailure(NamedTuple):
    #: The protocol's failure_reason.
    reason: str
    #: A human-readable explanation.
    cause: str = ""


#: Scores by occurrence ID.
Scores = dict[int, float]
WorkerAnswer = Scores | WorkerFailure


def read_greeting(line: bytes) -> Greeting | None:
    """Return the greeting, or None if it is invalid. Unknown fields from newer workers are ignored."""
    try:
        greeting = values.parse(line.decode(), "greeting", limits.LARGE_JSON)
        values.integer(greeting["version"], "version", 1, 1)
        models: dict[Kind, list[ServedModel]] = {
            "reranker": _parse_models(greeting["models"]),
            "embedder": _parse_models(greeting.get("embedders", [])),
        }
        return Greeting(values.integer(greeting["now_micros"], "now_micros", 0, 2**62), models)
    except (EngineError, UnicodeError, LookupError, TypeError):
        return None


def _parse_models(listed: object) -> list[ServedModel]:
    return [
        ServedModel(
            values.name(each["model"], "model"),
            values.integer(each["model_revision"], "model_revision"),
            values.boolean(each["external"], "external"),
            values.integer(each["max_candidates"], "max_candidates"),
            values.integer(each["max_request_bytes"], "max_request_bytes"),
        )
        for each in values.array(listed, "models")
    ]


def read_answer(line: bytes, expected: ExpectedResponse) -> WorkerAnswer:
    """Parse a line that came directly from a worker. A malformed one is a worker error."""
    try:
        return from_line(parse(line.decode(), "it"), expected, FAILURE_REASONS)
    except UnicodeError:
        raise malformed("it is not UTF-8") from None
    except EngineError as error:
        raise malformed(str(error)) from None


def malformed(problem: str) -> EngineError:
    message = f"the worker's answer is malformed: {problem}"
    return invalid(message, "Check what listens at its address.").as_worker_error()


def parse(text: str | None, field: str) -> object:
    return values.parse(text, field, limits.ANSWER_JSON)


def from_reason(reason: object, known: Sequence[str] = CALLER_REASONS) -> WorkerFailure:
    if values.choice(reason, "failure_reason", known) == "cancelled":
        raise EngineError(CANCELLED, "reranking was cancelled", "The request stays open.")
    return WorkerFailure(str(reason))


def require_same_request(response: dict[str, Any], expected: ExpectedResponse) -> None:
    for field in ("request_id", "model_revision"):
        response[field] = values.integer(response[field], f"response.{field}")
    for field in ("request_id", "model", "model_revision"):
        if response[field] != getattr(expected, field):
            raise invalid(
                f"response.{field} does not match the request", "Pass the response to this request."
            )


def is_failure(document: object) -> bool:
    return isinstance(document, dict) and ("failure_reason" in document or "error" in document)


def from_response(document: object, expected: ExpectedResponse) -> Scores:
    response = values.record(document, "response", RESPONSE_FIELDS)
    values.integer(response["version"], "response.version", 3, 3)
    require_same_request(response, expected)
    unanswered, scores = set(expected.occurrence_ids), {}
    for index, entry in enumerate(values.array(response["scores"], "response.scores")):
        field = f"response.scores[{index}]"
        given = values.record(entry, field, SCORE_FIELDS)
        occurrence = values.integer(given["occurrence_id"], f"{field}.occurrence_id")
        if occurrence not in unanswered:
            raise invalid(
                f"{field}.occurrence_id is unknown or repeated", "Score each candidate once."
            )
        unanswered.remove(occurrence)
        scores[occurrence] = values.number(given["score"], f"{field}.score")
    return scores


def from_line(
    document: object, expected: ExpectedResponse, known: Sequence[str] = CALLER_REASONS
) -> WorkerAnswer:
    if is_failure(document):
        return from_failure(document, expected, known)
    return from_response(document, expected)


def from_failure(
    document: object, expected: ExpectedResponse, known: Sequence[str]
) -> WorkerFailure:
    line = values.record(document, "line", FAILURE_FIELDS)
    values.integer(line["version"], "line.version", 1, 1)
    hint = "Pass the worker's line unchanged."
    if values.integer(line["request_id"], "line.request_id") != expected.request_id:
        raise invalid("line.request_id does not match the request", hint)
    reason = line["failure_reason"]
    if line["error"] != reason and (line["error"], reason) != ("circuit_open", "unavailable"):
        raise invalid("line.error does not match line.failure_reason", hint)
    return from_reason(reason, known)
