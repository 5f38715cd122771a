"""Running a retriever: its branches, then fusion, then reranking, then a last read of the page."""

import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from .. import limits, values
from ..branches.base import BranchResult, Query
from ..branches.parameters import read_arguments, vector_names
from ..branches.scan import Scan
from ..definitions import Retriever
from ..errors import bad_state, every_row_changed, invalid, too_large
from ..host import Host
from ..ranking import ordering
from ..ranking.candidates import FUSION_K, Candidate
from ..ranking.recheck import is_unchanged
from ..retrievers import lookup
from ..retrievers.definition import Definition
from ..sources import row_security
from ..sources.rows import RowReader, SourceRow, make_reader
from ..storage import analyzer
from ..storage.columns import storage_of
from . import fusion, groups
from .passage_reader import PassageReader
from .reranking import RerankStage
from .results import Result, Retrieved

DEFAULT_ROWS = 10


class Request(NamedTuple):
    """The arguments of one call, not yet checked."""

    retriever: object
    args_json: str | None = None
    max_rows: int | None = None
    filter_json: str | None = None
    timeout_millis: int | None = None
    revision: int | None = None
    rerank: bool | None = True
    rerank_depth: int | None = None
    require_row_security: bool | None = False
    skip: int | None = 0
    #: It overrides the retriever's own, for its reranker and its embedder.
    failure_policy: str | None = None
    #: With a question, the call is a search: it needs no other argument, and rows have passages.
    question: object = None
    vector: object = None
    #: It overrides the host's, for a caller that has logged this one.
    request_id: object = None
    #: The name of the only branch to run, to learn what it finds by itself.
    branch: object = None


def run(host: Host, request: Request) -> Retrieved:
    if request.request_id is not None:
        request_id = values.integer(request.request_id, "request_id", 1, limits.JS_INTEGER_LIMIT)
        host = host._replace(request_id=request_id)
    retriever = lookup.get(host, request.retriever, request.revision)
    definition = Definition(retriever.document)
    query = _query(retriever, definition, request)
    _select_branches(retriever, definition, query, request.branch)
    skip, count = _page(host, definition, request)
    reader, rerank = _reader(host, retriever, definition, request), definition.rerank
    is_wanted = values.boolean(request.rerank, "rerank")
    reranking = RerankStage(
        host, rerank, query.question, is_wanted, request.rerank_depth, request.failure_policy
    )

    scored_depth = max(limits.SCORED_ROWS, rerank.max_candidates if rerank else 0)
    depth = max(scored_depth, skip + count)
    scan = Scan(reader, storage_of(reader.binding), depth, scored_depth, definition.group_by)
    branches = _run_branches(definition, scan, query)
    hits = [hit for each in branches for hit in each.hits]
    row_groups = groups.number(reader, definition.group_by, hits)

    # A retriever with only SQL branches was written to give just its `columns`.
    returns_passages = request.question is not None or definition.has_built_in_branch
    passages = None
    if returns_passages or (rerank and rerank.blend is not None):
        passages = PassageReader(reader, hits, _idf(host, branches, query.question))
    ranked = reranking.run(reader, passages, _fuse(definition, branches), row_groups)
    if not ranked:
        _require_a_working_branch(branches)
    firsts = groups.first_of_each((each.candidate.key for each in ranked), row_groups)
    results = [ranked[index] for index in firsts][skip : rerank.top_n if rerank else None]

    read = passages.read if passages and returns_passages else reader.read
    rows, rows_changed = _read_page(partial(read, columns=definition.columns), results, count)
    if rows_changed and not rows:
        raise every_row_changed()
    reason = _incomplete_reason(definition, branches)
    if reranking.rows_changed or rows_changed:
        reason = reason or "rows_changed"
    # A later page would make each built-in branch look deeper.
    may_go_on = len(results) > count or (len(rows) == count and skip + count >= depth)
    return Retrieved(
        retriever=retriever.name,
        revision=retriever.revision,
        rows=rows,
        first_rank=skip + 1,
        branches=branches,
        rerank=reranking.report,
        incomplete_reason=reason,
        next_skip=skip + count if may_go_on and skip + 2 * count <= limits.BRANCH_ROWS else None,
        request_id=host.request_id,
    )


def _query(retriever: Retriever, definition: Definition, request: Request) -> Query:
    """Check the arguments. A search's question and vector become arguments too."""
    given = values.parse(request.args_json, "args", limits.LARGE_JSON)
    if request.question is not None and isinstance(given, dict | None):
        if not definition.query_param:
            raise invalid(
                f'retriever "{retriever.name}" takes no question', "Give it a query_param."
            )
        question = values.string(request.question, "question", limits.QUERY_BYTES)
        given = {**(given or {}), definition.query_param: question}
        if request.vector is not None:
            if len(names := vector_names(definition.parameters)) != 1:
                raise invalid(
                    f'retriever "{retriever.name}" takes no single vector',
                    "A search takes one only if it has a vector column and no embedder.",
                )
            given[names[0]] = request.vector
    policy = request.failure_policy
    may_degrade = None if policy is None else ordering.allows_fallback(policy)
    arguments = read_arguments(definition.parameters, given)
    return Query(definition.parameters, arguments, definition.query_param, may_degrade)


def _select_branches(
    retriever: Retriever, definition: Definition, query: Query, only: object
) -> None:
    """Remove from the definition the branches that this call does not use."""
    names = [each.name for each in definition.branches]
    if only is not None:
        definition.branches = [
            definition.branches[names.index(values.choice(only, "branch", names))]
        ]
    elif retriever.is_search and query.arguments.get("vector", "absent") is None:
        from ..retrievers import searches  # Each new backend compiles what it imports.

        searches.drop_unused_vectors(definition)


def _page(host: Host, definition: Definition, request: Request) -> tuple[int, int]:
    """Return how many rows to skip, and how many to return."""
    ceiling, count = lookup.max_rows(host, definition), request.max_rows
    if count is None:
        top_n = definition.rerank.top_n if definition.rerank else None
        count = min(definition.default_rows or top_n or DEFAULT_ROWS, ceiling)
    elif count == DEFAULT_ROWS and request.question is not None:
        count = min(count, ceiling)  # The default of search() must suit a lower ceiling.
    count, skip = (
        values.at_most(count, "max_rows or top_n", ceiling),
        values.integer(request.skip, "skip", 0),
    )
    if skip + count > limits.BRANCH_ROWS:
        raise too_large(f"the page ends past row {limits.BRANCH_ROWS}", "Narrow the question.")
    return skip, count


def _reader(
    host: Host, retriever: Retriever, definition: Definition, request: Request
) -> RowReader:
    deadline = None
    if request.timeout_millis is not None:
        deadline = time.monotonic() + values.timeout(request.timeout_millis) / 1000
    binding = lookup.bind(host, retriever, definition)
    if values.boolean(request.require_row_security, "require_row_security"):
        row_security.require(host.session, binding.table)
    return make_reader(binding, request.filter_json, deadline)


def _run_branches(
    definition: Definition, scan: Scan, query: Query, may_retry: bool = True
) -> list[BranchResult]:
    results = []
    for branch in definition.branches:
        started = time.monotonic()
        result = branch.run(scan, query)
        results.append(result._replace(millis=round((time.monotonic() - started) * 1000, 2)))
    if (
        may_retry
        and any(each.are_all_hidden for each in results)
        and not any(each.hits for each in results)
    ):
        return _run_branches(
            definition, scan, query, False
        )  # The rows may just have been replaced.
    return results


def _fuse(definition: Definition, branches: list[BranchResult]) -> list[Candidate]:
    rankings = []
    for each in branches:
        scores = {hit.key: hit.score for hit in each.hits}
        name, weight = each.branch.name, each.branch.weight
        rankings.append(fusion.Ranking(name, weight, scores, each.unlisted_score, each.n_scored))
    return (
        fusion.by_score(rankings)
        if definition.fusion == "score"
        else fusion.by_rank(rankings, FUSION_K)
    )


def _idf(host: Host, branches: list[BranchResult], question: str) -> dict[str, float]:
    """Return each term's idf. With no keyword branch to give that, all terms count alike."""
    known = [each.idf for each in branches if each.idf is not None]
    if known:
        return {term: idf for each in known for term, idf in each.items()}
    return dict.fromkeys(analyzer.current(host.session).terms(host.session, question), 1.0)


def _read_page(
    read: Callable[..., list[SourceRow | None]], results: list[Result], count: int
) -> tuple[list[tuple[Result, SourceRow]], bool]:
    """Read the first `count` rows that are still unchanged. Also return whether any had changed."""
    page: list[tuple[Result, SourceRow]] = []
    n_read = 0
    while batch := results[n_read : n_read + count - len(page)]:
        n_read += len(batch)
        rows = read(
            [each.candidate.key for each in batch], digest=any(each.released for each in batch)
        )
        for each, row in zip(batch, rows, strict=True):
            if row and (each.released is None or is_unchanged(each.released, row)):
                page.append((each, row))
    return page, len(page) < n_read


def _require_a_working_branch(branches: list[BranchResult]) -> None:
    """Refuse an empty answer if that may only be because branches were skipped or failed."""
    if all(each.status == "skipped" and each.branch.optional for each in branches):
        raise invalid(
            f"every branch was skipped: {branches[0].reason}", "Give the arguments of one."
        )
    for each in branches:
        if each.status == "failed":
            error = bad_state(
                f"nothing was found, but {each.reason}", "Rows may still match. Fix that branch."
            )
            raise error.as_worker_error() if each.embedder_failure else error


def _incomplete_reason(definition: Definition, branches: list[BranchResult]) -> str | None:
    reasons = [each.incomplete_reason for each in branches]
    # A search by vector makes up for a question that has no searchable word.
    if any(
        each.status == "completed" and each.branch.uses_vector(definition.parameters)
        for each in branches
    ):
        reasons = [each for each in reasons if each != "no_searchable_word"]
    return next(filter(None, reasons), None)
