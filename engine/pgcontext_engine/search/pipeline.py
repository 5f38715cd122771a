"""Running a retriever: its branches, then fusion, then reranking, then a last read of the page."""

import time
from collections.abc import Callable

from .. import limits, values
from ..analysis import analyzer
from ..branches.base import BranchResult, Matching, Query
from ..branches.scan import Scan
from ..errors import EngineError, bad_state, every_row_changed, invalid
from ..host import Host
from ..ranking.candidates import Candidate
from ..ranking.recheck import is_unchanged
from ..retrievers import lookup
from ..retrievers.definition import Definition
from ..sources.rows import RowReader, SourceRow, make_reader
from ..storage.choice import storage_of
from . import boosts, chunks, fusion, groups
from .passage_reader import PassageReader
from .request import Request
from .reranking import RerankStage
from .results import Result, Retrieved

# A column, a table, a schema or a function.
UNDEFINED_OBJECT = ("42703", "42P01", "3F000", "42883")
PageReader = Callable[[list[Result]], list[SourceRow | None]]


def run(host: Host, request: Request, *, with_highlights: bool = True) -> Retrieved:
    try:
        return _run(host, request, with_highlights)
    except EngineError as error:
        if error.sqlstate not in UNDEFINED_OBJECT:
            raise
    # A column or an index that the call chose to read may just have been dropped, in favour of another.
    host.session.forget_catalog()
    return _run(host, request, with_highlights)


def _run(host: Host, request: Request, with_highlights: bool) -> Retrieved:
    if request.request_id is not None:
        request_id = values.integer(request.request_id, "request_id", 1, limits.JS_INTEGER_LIMIT)
        host = host._replace(request_id=request_id)
    retriever = lookup.get(host, request.retriever, request.revision)
    definition = Definition(retriever.document)
    query, rerank = request.query(definition), definition.rerank
    if request.branch is not None:
        by_name = {each.name: each for each in definition.branches}
        definition.branches = [by_name[values.choice(request.branch, "branch", list(by_name))]]
    elif retriever.is_search and query.arguments.get("vector") is None:
        definition.drop_unused_vectors()
    skip, count = request.page(definition, lookup.max_rows(host, definition))
    deadline = None
    if request.timeout_millis is not None:
        deadline = time.monotonic() + values.timeout(request.timeout_millis) / 1000
    binding = lookup.bind(host, retriever, definition, request.require_row_security)
    reader = make_reader(
        binding, request.filter_json, deadline, size_limits=limits.SEARCH_FILTER_JSON
    )
    reranking = RerankStage(reader, rerank, query.question, request)

    fusion_depth = max(limits.FUSION_DEPTH, rerank.max_candidates if rerank else 0)
    depth = max(fusion_depth, skip + count)
    storage = storage_of(binding, definition.index_table)
    per_row = request.passage_count(definition)
    n_chunks = max(per_row, chunks.MIN_CHUNKS_PER_ROW)
    scan = Scan(
        reader, storage, depth, fusion_depth, definition.group_by, n_chunks, definition.relevance
    )
    branches = _run_branches(definition, scan, query)
    if any(each.are_all_hidden for each in branches) and not any(each.hits for each in branches):
        branches = _run_branches(definition, scan, query)  # The rows may just have been replaced.
    hits = [hit for each in branches for hit in each.hits]
    row_groups = groups.assign_ids(reader, definition.group_by, hits)

    returns_passages = request.returns_passages(definition)
    passages = matching = None
    if returns_passages or (rerank and rerank.blend is not None):
        matching = _matching(host, branches, query.question)
        passages = PassageReader(reader, hits, matching)
    fused = boosts.apply(_fuse(definition, branches), branches, definition.relevance)
    candidates = chunks.by_chunk(fused, branches, passages, per_row)
    ranked = reranking.run(passages, candidates, row_groups, chunks.top_chunks(branches))
    ranked = boosts.phrases_first(ranked)
    if not ranked:
        _require_a_working_branch(branches)
    firsts = groups.first_of_each((each.candidate.key for each in ranked), row_groups, per_row)
    ranked = [ranked[index] for index in firsts]
    results = ranked[skip : rerank.top_n if rerank else None]

    read = _page_reader(definition, reader, passages if returns_passages else None, ranked)
    rows, rows_changed = _read_page(read, results, count)
    if rows_changed and not (rows or (passages and passages.any_outdated)):
        raise every_row_changed()
    reason = _incomplete_reason(definition, branches)
    if (reranking.rows_changed or rows_changed) and reason in (None, "approximate"):
        reason = "rows_changed"
    marked = {}
    if matching and with_highlights:
        from . import highlights  # Each new backend compiles what it imports.

        texts = [row.passage.text for _, row in rows if row.passage]
        marked = highlights.find(host.session, matching, texts)
    # The branches stopped at `depth`, so a full page that ends there may not be the last.
    has_more = len(results) > count or (len(rows) == count and skip + count >= depth)
    return Retrieved(
        retriever=retriever.name,
        revision=retriever.revision,
        rows=rows,
        first_rank=skip + 1,
        branches=branches,
        rerank=reranking.report,
        incomplete_reason=reason,
        next_skip=skip + count if has_more and skip + 2 * count <= limits.BRANCH_ROWS else None,
        request_id=host.request_id,
        matching=matching,
        highlights=marked,
    )


def _run_branches(definition: Definition, scan: Scan, query: Query) -> list[BranchResult]:
    results = []
    for branch in definition.branches:
        started = time.monotonic()
        result = branch.run(scan, query)
        scan = scan._replace(sees_most=scan.sees_most or result.sees_most)
        results.append(result._replace(millis=round((time.monotonic() - started) * 1000, 2)))
    return results


def _fuse(definition: Definition, branches: list[BranchResult]) -> list[Candidate]:
    rankings = []
    for each in branches:
        scores = {hit.key: hit.score for hit in each.hits}
        name, weight = each.branch.name, each.branch.weight
        rankings.append(
            fusion.Ranking(
                name, weight, scores, each.unlisted_score, each.n_fused, each.branch.is_built_in
            )
        )
    return fusion.by_score(rankings) if definition.fusion == "score" else fusion.by_rank(rankings)


def _matching(host: Host, branches: list[BranchResult], question: str) -> Matching:
    """Return what the keyword branches searched for. With no such branch, all terms count alike."""
    known = [each.matching for each in branches if each.matching]
    if not known:
        default = analyzer.current(host.session)
        return Matching(default, dict.fromkeys(default.terms(host.session, question), 1.0))
    return known[0]._replace(
        idf={term: idf for each in known for term, idf in each.idf.items()},
        corrections={word: found for each in known for word, found in each.corrections.items()},
    )


def _page_reader(
    definition: Definition, reader: RowReader, passages: PassageReader | None, ranked: list[Result]
) -> PageReader:
    columns, resizing = definition.columns, None
    if passages is None:
        return lambda page: reader.read(
            [each.candidate.key for each in page],
            digest=any(each.released for each in page),
            columns=columns,
        )
    if definition.passage_chars:
        from .resizing import Resizing  # Each new backend compiles what it imports.

        spans = ((each.candidate.key, passages.span_of(each.candidate)) for each in ranked)
        resizing = Resizing(definition.passage_chars, spans)
    return lambda page: passages.read(
        [each.candidate for each in page], columns=columns, resizing=resizing
    )


def _read_page(
    read: PageReader, results: list[Result], count: int
) -> tuple[list[tuple[Result, SourceRow]], bool]:
    """Read the first `count` rows that are still unchanged. Also return whether any had changed."""
    page: list[tuple[Result, SourceRow]] = []
    n_read = 0
    while batch := results[n_read : n_read + count - len(page)]:
        n_read += len(batch)
        for each, row in zip(batch, read(batch), strict=True):
            if row and (each.released is None or is_unchanged(each.released, row)):
                page.append((each, row))
    return page, len(page) < n_read


def _require_a_working_branch(branches: list[BranchResult]) -> None:
    """Refuse an empty answer if that may only be because branches were skipped or failed."""
    if all(each.status == "skipped" and each.branch.optional for each in branches):
        hint = "Give the arguments of one."
        raise invalid(f"every branch was skipped: {branches[0].reason}", hint)
    for each in branches:
        if each.status == "failed":
            hint = "Rows may still match. Fix that branch."
            if each.embedder_failure:
                hint = "Rows may still match. Start the embedder's worker, or run `pgcontext-rerank doctor`."
            error = bad_state(f"nothing was found, but {each.reason}", hint)
            raise error.as_worker_error() if each.embedder_failure else error


def _incomplete_reason(definition: Definition, branches: list[BranchResult]) -> str | None:
    reasons = [each.incomplete_reason for each in branches]
    completed = [each.branch for each in branches if each.status == "completed"]
    # A search by vector makes up for a question that has no searchable word.
    if any(each.uses_vector(definition.parameters) for each in completed):
        reasons = [each for each in reasons if each != "no_searchable_word"]
    return next(filter(None, reasons), None)
