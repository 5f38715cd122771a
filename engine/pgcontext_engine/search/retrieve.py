"""Running a retriever: its branches, then fusion, then reranking."""

import time
from typing import NamedTuple

from .. import limits, values
from ..definitions import Retriever
from ..errors import bad_state, every_row_changed, invalid, too_large
from ..host import Host
from ..ranking import answers
from ..ranking.candidates import FUSION_K, Candidate
from ..ranking.recheck import is_unchanged
from ..sources import row_security, words
from ..sources.rows import Reader, Row, filtered
from . import fusion, keywords, retrievers
from .branches import Branches, Outcome
from .definition import Definition, SqlBranch, VectorBranch
from .groups import few_of_each
from .parameters import read_arguments
from .passages import Chooser
from .results import Choice, Found, Retrieved
from .scans import ROWS_IN_A_GROUP, Scan
from .second_stage import SecondStage

DEFAULT_ROWS = 10
MOST_BYTES_IN_A_CHARACTER = 4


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
    #: In place of the retriever's own, for its reranker and its embedder.
    failure_policy: str | None = None
    #: With a question, it is a search: that is the only argument needed, and rows have passages.
    question: object = None
    vector: object = None
    #: In place of the host's, for a caller that has logged this one.
    request_id: object = None
    #: The only one to run, to learn what it finds by itself.
    branch: object = None


def answer(host: Host, request: Request) -> Retrieved:
    if request.request_id is not None:
        own = values.integer(request.request_id, "request_id", 1, limits.EXACT_IN_JAVASCRIPT)
        host = host._replace(request_id=own)
    retriever = retrievers.get(host, request.retriever, request.revision)
    definition = Definition(retriever.definition_json)
    if request.branch is not None:
        definition.keep_only(request.branch)
    document = values.parse(request.args_json, "args", limits.LARGE_JSON)
    if request.question is None:
        # Only a search gives passages here. Others were written to give just their `columns`.
        return _run(host, retriever, definition, document, request, bool(definition.built_in))
    if isinstance(document, dict | None):
        document = (document or {}) | _question(retriever, definition, request)
    if request.max_rows == DEFAULT_ROWS:  # The default must suit a retriever with a lower ceiling.
        request = request._replace(max_rows=min(DEFAULT_ROWS, retrievers.ceiling(host, definition)))
    return _run(host, retriever, definition, document, request, True)


def _question(retriever: Retriever, definition: Definition, request: Request) -> dict[str, object]:
    """The arguments that a question, and perhaps its vector, stand for."""
    if not definition.query_param:
        raise invalid(f'retriever "{retriever.name}" takes no question', "Give it a query_param.")
    question = values.string(request.question, "question", limits.QUERY_BYTES)
    if request.vector is None:
        return {definition.query_param: question}
    if len(definition.vector_parameters) != 1:
        raise invalid(
            f'retriever "{retriever.name}" takes no single vector',
            "A search takes one only if it has a vector column and no embedder.",
        )
    (parameter,) = definition.vector_parameters
    return {definition.query_param: question, parameter: request.vector}


def _run(
    host: Host,
    retriever: Retriever,
    definition: Definition,
    document: object,
    request: Request,
    with_passages: bool,
) -> Retrieved:
    arguments, settings = read_arguments(definition.parameters, document), definition.rerank
    skip, count = _page(host, definition, request)
    policy = request.failure_policy
    may_degrade = None if policy is None else answers.allows_fallback(policy)
    needs_passages = with_passages or bool(settings and settings.blend is not None)
    reader = _reader(host, retriever, definition, request, needs_passages)
    scored_depth = max(limits.SCORED_ROWS, settings.max_candidates if settings else 0)
    scan = Scan(reader, max(scored_depth, skip + count), scored_depth, definition.group_by)
    branches = Branches(scan, definition, arguments, may_degrade)
    is_wanted = values.boolean(request.rerank, "rerank")
    second = SecondStage(host, settings, branches.question, is_wanted, request.rerank_depth, policy)

    outcomes = branches.run()
    rarities = _rarities(host, branches) if needs_passages else {}
    chooser = Chooser(rarities, host.session.check_for_interrupts)
    fused, groups = _fuse(definition, outcomes, scan), branches.groups
    fused = few_of_each(fused, lambda each: each.key, groups, ROWS_IN_A_GROUP)
    ranked = second.apply(reader, fused, chooser)
    choices = few_of_each(ranked, lambda each: each.candidate.key, groups, 1)
    choices = choices[skip : settings.top_n if settings else None]
    rows, rows_changed = _read_first(reader, choices, count, definition.columns, with_passages)

    if not ranked:
        _require_a_sound_branch(outcomes)
    if rows_changed and not rows:
        raise every_row_changed()
    reason = _omission(definition, outcomes)
    if second.rows_changed or rows_changed:
        reason = reason or "rows_changed"
    found = [
        _found(reader, rank, choice, row, chooser if with_passages else None)
        for rank, (choice, row) in enumerate(rows, skip + 1)
    ]
    # A longer page would make each built-in branch look deeper.
    may_go_on = len(choices) > count or (len(found) == count and skip + count >= scan.depth)
    next_skip = skip + count if may_go_on and skip + 2 * count <= limits.BRANCH_ROWS else None
    report = second.report
    return Retrieved(
        retriever.name,
        retriever.revision,
        found,
        outcomes,
        report,
        reason,
        next_skip,
        host.request_id,
    )


def _reader(
    host: Host, retriever: Retriever, definition: Definition, request: Request, for_passages: bool
) -> Reader:
    deadline = None
    if request.timeout_millis is not None:
        deadline = time.monotonic() + values.timeout(request.timeout_millis) / 1000
    binding = retrievers.bind(host, retriever, definition)
    if values.boolean(request.require_row_security, "require_row_security"):
        row_security.require(host.session, binding.table)
    reader = filtered(binding, request.filter_json, deadline)
    if for_passages:
        reader.text_bytes = limits.SEARCHED_CHARS * MOST_BYTES_IN_A_CHARACTER
    return reader


def _fuse(definition: Definition, outcomes: list[Outcome], scan: Scan) -> list[Candidate]:
    rankings = []
    for each in outcomes:
        scored = None if isinstance(each.branch, SqlBranch) else scan.scored_rows
        name, weight = each.branch.name, each.branch.weight
        rankings.append(fusion.Ranking(name, weight, each.keys, each.floor, scored))
    if definition.fusion == "score":
        return fusion.fuse_scores(rankings)
    return fusion.fuse(rankings, FUSION_K)


def _rarities(host: Host, branches: Branches) -> dict[str, float]:
    """With no keyword branch to tell how rare each word is, they all count alike."""
    if branches.rarities is not None:
        return branches.rarities
    recipe = words.new_recipe(host.session, None)
    return dict.fromkeys(keywords.terms(host.session, recipe, branches.question), 1.0)


def _read_first(
    reader: Reader, choices: list[Choice], count: int, columns: list[str], with_text: bool
) -> tuple[list[tuple[Choice, Row]], bool]:
    """The last read, which alone fetches the columns, and only of the rows that are returned.

    The next row stands in for one that has just changed. Also says whether any had.
    """
    found: list[tuple[Choice, Row]] = []
    tried = 0
    while batch := choices[tried : tried + count - len(found)]:
        tried += len(batch)
        keys = [each.candidate.key for each in batch]
        were_released = any(each.released for each in batch)
        rows = reader.read(keys, digest=were_released, text=with_text, columns=columns)
        for each, row in zip(batch, rows, strict=True):
            if row and (each.released is None or is_unchanged(each.released, row)):
                found.append((each, row))
    return found, len(found) < tried


def _found(reader: Reader, rank: int, choice: Choice, row: Row, chooser: Chooser | None) -> Found:
    text = row.text.decode(errors="ignore")
    start = text[: reader.binding.source.max_text_chars][: limits.SEARCHED_CHARS]
    truncated = len(start) < len(text) or bool(choice.released and choice.released.truncated)
    return Found(rank, choice, row, truncated, chooser.passage(start) if chooser else None)


def _require_a_sound_branch(outcomes: list[Outcome]) -> None:
    """For when nothing was found."""
    if all(each.status == "skipped" and each.branch.optional for each in outcomes):
        raise invalid(
            f"every branch was skipped: {outcomes[0].reason}", "Give the arguments of one."
        )
    for each in outcomes:
        if each.status == "failed":
            hint = "Rows may match all the same. Mend that branch."
            refusal = bad_state(f"nothing was found, but {each.reason}", hint)
            raise refusal.as_worker_error() if each.embedder_failure else refusal


def _omission(definition: Definition, outcomes: list[Outcome]) -> str | None:
    """A search by vector makes up for a question that has no searchable word."""
    had_vector = any(
        isinstance(branch, VectorBranch)
        or (isinstance(branch, SqlBranch) and definition.vector_parameters & {*branch.placeholders})
        for branch in (each.branch for each in outcomes if each.status == "completed")
    )
    excused = (None, "no_searchable_word") if had_vector else (None,)
    return next((each.omission for each in outcomes if each.omission not in excused), None)


def _page(host: Host, definition: Definition, request: Request) -> tuple[int, int]:
    """How many rows to pass over, and how many to return."""
    ceiling, asked = retrievers.ceiling(host, definition), request.max_rows
    top_n = definition.rerank.top_n if definition.rerank else None
    usual = definition.default_rows or top_n or DEFAULT_ROWS
    count = (
        min(usual, ceiling)
        if asked is None
        else values.at_most(asked, "max_rows or top_n", ceiling)
    )
    skip = values.integer(request.skip, "skip", 0)
    if skip + count > limits.BRANCH_ROWS:
        raise too_large(f"the page ends past row {limits.BRANCH_ROWS}", "Narrow the question.")
    return skip, count
