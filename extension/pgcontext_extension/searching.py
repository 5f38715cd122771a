"""The SQL functions that run retrievers."""

from typing import Any

from pgcontext_engine import limits, values
from pgcontext_engine.host import Host
from pgcontext_engine.search import pipeline
from pgcontext_engine.search.fetch_text import fetch_text as fetch_row_text
from pgcontext_engine.search.pipeline import Request
from pgcontext_engine.search.results import Retrieved
from pgcontext_engine.sources import keys

from . import degraded, roles


def retrieve(host: Host, *arguments: Any) -> str:
    roles.require_execute(host, "retrieve")
    return _run(host, Request(*arguments)).as_json()


def retrieve_with_options(
    host: Host,
    name: str | None,
    args_json: str | None,
    filter_json: str | None,
    options_json: str | None,
) -> str:
    """`retrieve`, with all the options that the engine has."""
    given: dict[str, Any] = {"retriever": name, "args_json": args_json, "filter_json": filter_json}
    known = [each for each in Request._fields if each not in given]
    options = values.record(
        values.parse(options_json, "options", limits.LARGE_JSON), "options", (), known
    )
    for function in ("search", "retrieve") if "question" in options else ("retrieve",):
        roles.require_execute(host, function)
    return _run(host, Request(**given, **options)).as_json()


def search(
    host: Host,
    name: str | None,
    question: str | None,
    top_n: int | None,
    filter_json: str | None,
    skip: int | None,
    vector: list[object] | None,
    failure_policy: str | None,
    timeout_millis: int | None,
    require_row_security: bool | None,
) -> list[tuple[object, ...]]:
    for function in ("search", "retrieve"):
        roles.require_execute(host, function)
    request = Request(
        name,
        None,
        top_n,
        filter_json,
        timeout_millis,
        skip=skip,
        failure_policy=failure_policy,
        require_row_security=require_row_security,
    )
    question = values.string(question, "question", limits.QUERY_BYTES)  # NULL would mean retrieve.
    answer = _run(host, request._replace(question=question, vector=vector))
    if answer.incomplete_reason and not answer.rows:  # No row is left to carry the reason.
        message = f"nothing was found, but rows may be missing: {answer.incomplete_reason}"
        host.session.warn(message, "retrieve() says what each branch did.")
    return [
        (
            rank,
            keys.as_string(row.key),
            result.score,
            row.passage.text,
            row.passage.start,
            row.columns,
            *answer.status_and_reason,
        )
        for rank, (result, row) in enumerate(answer.rows, answer.first_rank)
        if row.passage
    ]


def _run(host: Host, request: Request) -> Retrieved:
    answer = pipeline.run(host, request)
    if answer.degradation:
        subject = f'retriever "{answer.retriever}"'
        degraded.log(host._replace(request_id=answer.request_id), subject, answer.degradation)
    return answer


def fetch_text(host: Host, *arguments: Any) -> str:
    roles.require_execute(host, "retrieve")
    return values.dumps(fetch_row_text(host, *arguments))
