"""The SQL functions that run retrievers."""

from typing import Any

from pgcontext_engine import limits, values
from pgcontext_engine.host import Host
from pgcontext_engine.search import pipeline
from pgcontext_engine.search.fetch_text import fetch_text as fetch_row_text
from pgcontext_engine.search.request import Request
from pgcontext_engine.search.results import Retrieved
from pgcontext_engine.sources import keys

from . import degraded, roles

#: The field of `Request` for each argument of pgcontext._search(), in order.
SEARCH_ARGUMENTS = """
    retriever question max_rows filter_json skip vector failure_policy timeout_millis require_row_security"""


def retrieve(host: Host, *arguments: Any) -> str:
    roles.require_execute(host, "retrieve")
    return _run(host, Request(*arguments)).as_json()


def retrieve_with_options(host: Host, *arguments: Any) -> str:
    """Run a retriever with any of `Request`'s options, given as JSON."""
    name, args_json, filter_json, options_json = arguments
    given = {"retriever": name, "args_json": args_json, "filter_json": filter_json}
    known = [each for each in Request._fields if each not in given]
    document = values.parse(options_json, "options", limits.LARGE_JSON)
    options = values.record(document, "options", optional=known)
    if "require_row_security" in document:  # For this one, null is not the default.
        options["require_row_security"] = document["require_row_security"]
    for function in ("search", "retrieve") if "question" in options else ("retrieve",):
        roles.require_execute(host, function)
    return _run(host, Request(**given, **options)).as_json()


def search(host: Host, *arguments: Any) -> list[tuple[object, ...]]:
    roles.require_execute(host, "search", "retrieve")
    request = Request(**dict(zip(SEARCH_ARGUMENTS.split(), arguments, strict=True)))
    values.string(request.question, "question", limits.QUERY_BYTES)  # NULL would mean retrieve.
    answer = _run(host, request, with_highlights=False)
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


def _run(host: Host, request: Request, *, with_highlights: bool = True) -> Retrieved:
    answer = pipeline.run(host, request, with_highlights=with_highlights)
    if answer.degradation:
        subject = f'retriever "{answer.retriever}"'
        degraded.log(host._replace(request_id=answer.request_id), subject, answer.degradation)
    return answer


def fetch_text(host: Host, *arguments: Any) -> str:
    roles.require_execute(host, "retrieve")
    return values.dumps(fetch_row_text(host, *arguments))
