"""Running a retriever: its branches, then fusion, then reranking."""

import os
import time
from typing import NamedTuple

from .. import limits, values
from ..errors import Refusal, bad_state, denied, invalid, too_large
from ..host import Host
from ..ranking.candidates import FUSION_K, Candidate
from ..ranking.recheck import is_unchanged
from ..ranking.release import Released
from ..ranking.rerank import Call, Options
from ..sources import keys
from ..sources.binding import Binding
from ..sources.rows import Reader, Row, filtered
from . import fusion, retrievers
from .branches import Branches, Outcome, millis_since
from .definition import Definition
from .parameters import Arguments, read_arguments

DEFAULT_ROWS = 10
ESCAPES_ROW_SECURITY = """
    SELECT oid::pg_catalog.regclass::pg_catalog.text AS name FROM pg_catalog.pg_class
    WHERE oid OPERATOR(pg_catalog.=) ANY ($1::pg_catalog.oid[])
      AND relrowsecurity AND NOT pg_catalog.row_security_active(oid)"""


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


class Choice(NamedTuple):
    """A row that may be returned."""

    candidate: Candidate
    #: The row as the reranker was offered it, if it was.
    released: Released | None = None
    score: float | None = None


class RerankReport(NamedTuple):
    """What the second stage did, or why it did nothing."""

    applied: bool = False
    reason: str | None = None
    reranker: str | None = None
    model: str | None = None
    model_revision: int | None = None
    candidates: int = 0
    millis: float = 0


class Retrieved(NamedTuple):
    retriever: str
    revision: int
    rows: list[tuple[Choice, Row]]
    branches: list[Outcome]
    rerank: RerankReport
    #: Why rows that match may be missing.
    incomplete_reason: str | None

    def as_json(self) -> str:
        answer = {
            "retriever": self.retriever,
            "revision": self.revision,
            "trace_id": os.urandom(16).hex(),
            "complete": self.incomplete_reason is None,
            "incomplete_reason": self.incomplete_reason,
            "branches": [each.report() for each in self.branches],
            "rerank": self.rerank._asdict(),
        }
        rows = (_row_json(rank, *each) for rank, each in enumerate(self.rows, 1))
        return values.dumps_with(answer, "rows", f"[{', '.join(rows)}]")


def retrieve(host: Host, request: Request) -> Retrieved:
    deadline = None
    if request.timeout_millis is not None:
        deadline = time.monotonic() + values.timeout(request.timeout_millis) / 1000
    retriever = retrievers.get(host, request.retriever, request.revision)
    definition = Definition(retriever.definition_json)
    document = values.parse(request.args_json, "args", limits.LARGE_JSON)
    arguments = read_arguments(definition.parameters, document)
    count = _row_count(host, definition, request.max_rows)
    binding = retrievers.bind(host, retriever, definition)
    reader = filtered(binding, request.filter_json, deadline)
    if values.boolean(request.require_row_security, "require_row_security"):
        _require_row_security(binding)
    reranking = Reranking(host, definition, arguments, request)

    outcomes = Branches(reader, definition, arguments).run()
    if all(each.status == "skipped" and each.branch.optional for each in outcomes):
        raise invalid(
            f"every branch was skipped: {outcomes[0].reason}", "Give the arguments of one."
        )
    rankings = [
        fusion.Ranking(each.branch.name, each.branch.weight, each.keys) for each in outcomes
    ]
    choices, changed_while_scored = reranking.apply(reader, fusion.fuse(rankings, FUSION_K))
    rows, changed_since = _read_first(reader, choices, count, definition.columns)

    failure = next((each.reason for each in outcomes if each.status == "failed"), None)
    if failure and not rows:
        raise bad_state(
            f"nothing was found, but {failure}", "Rows may match all the same. Mend that branch."
        )
    if changed_since and not rows:
        raise _every_row_changed()
    reason = _omission(definition, outcomes)
    if changed_while_scored or changed_since:
        reason = reason or "rows_changed"
    return Retrieved(retriever.name, retriever.revision, rows, outcomes, reranking.report, reason)


class Reranking:
    """The second stage."""

    def __init__(
        self, host: Host, definition: Definition, arguments: Arguments, request: Request
    ) -> None:
        is_wanted, settings = values.boolean(request.rerank, "rerank"), definition.rerank
        self._call: Call | None = None
        self.report = RerankReport(reason="not_configured")
        if settings is None:
            return
        self._depth = settings.max_candidates
        if request.rerank_depth is not None:
            self._depth = _within(request.rerank_depth, "rerank_depth", settings.max_candidates)
        query = arguments[definition.query_param] or ""
        if not (is_wanted and settings.enabled):
            reason = "disabled"
        elif not query.strip():
            reason = "query_empty"
        else:
            reason = "no_candidates"
            policy = settings.min_score, settings.failure_policy, settings.timeout_millis
            self._call = Call(host, query, Options(settings.reranker, None, *policy))
            self._call.admit(self._depth)
        self.report = RerankReport(reason=reason, reranker=settings.reranker)

    def apply(self, reader: Reader, fused: list[Candidate]) -> tuple[list[Choice], bool]:
        """The rows, best first, and whether any was left out because it changed."""
        if not (self._call and fused):
            return [Choice(each) for each in fused], False
        started, candidates = time.monotonic(), fused[: self._depth]
        reader.deadline = min(started + self._call.seconds, reader.deadline or float("inf"))
        reranked = self._call.rank_rows(reader, candidates, reader.deadline)
        if not reranked.kept:
            raise _every_row_changed()
        self.report = self.report._replace(
            applied=not reranked.degraded_reason,
            reason=reranked.degraded_reason,
            model=reranked.model,
            model_revision=self._call.reranker.model_revision,
            candidates=reranked.kept,
            millis=millis_since(started),
        )
        choices = [Choice(row.candidate, row, score) for row, score in reranked.rows]
        return choices, reranked.kept < len(candidates)


def _read_first(
    reader: Reader, choices: list[Choice], count: int, columns: list[str]
) -> tuple[list[tuple[Choice, Row]], bool]:
    """The last read, which alone fetches the columns, and only of the rows that are returned.

    The next row stands in for one that has just changed. Also says whether any had.
    """
    found: list[tuple[Choice, Row]] = []
    tried = 0
    while batch := choices[tried : tried + count - len(found)]:
        tried += len(batch)
        was_released = batch[0].released is not None
        rows = reader.read(
            [each.candidate.key for each in batch], digest=was_released, columns=columns
        )
        for each, row in zip(batch, rows, strict=True):
            if row and (each.released is None or is_unchanged(each.released, row)):
                found.append((each, row))
    return found, len(found) < tried


def _omission(definition: Definition, outcomes: list[Outcome]) -> str | None:
    """A search by vector makes up for a question that has no searchable word."""
    vectors = {name for name, each in definition.parameters.items() if each.type == "VECTOR"}
    had_vector = any(
        each.status == "completed" and vectors.intersection(each.branch.placeholders)
        for each in outcomes
    )
    excused = (None, "no_searchable_word") if had_vector else (None,)
    return next((each.omission for each in outcomes if each.omission not in excused), None)


def _every_row_changed() -> Refusal:
    return Refusal("40001", "every row found changed while it was ranked", "Run the search again.")


def _require_row_security(binding: Binding) -> None:
    table = binding.table
    oids = [table.oid, *(each.oid for each in table.beneath.tables if each.is_read_as_caller)]
    if escaped := binding.host.session.query(ESCAPES_ROW_SECURITY, "oid[]", oids):
        raise denied(
            f"this role escapes the row-level security of table {escaped[0]['name']}",
            "Use a role that is no superuser, lacks BYPASSRLS and does not own the table. "
            "To bind its owner, ALTER TABLE ... FORCE ROW LEVEL SECURITY.",
        )


def _row_count(host: Host, definition: Definition, asked: int | None) -> int:
    ceiling = min(host.definitions.max_rows(), definition.max_rows or limits.BRANCH_ROWS)
    top_n = definition.rerank.top_n if definition.rerank else None
    usual = definition.default_rows or top_n or DEFAULT_ROWS
    rows = min(usual, ceiling) if asked is None else _within(asked, "max_rows", ceiling)
    return min(rows, top_n or rows)


def _within(asked: int, field: str, ceiling: int) -> int:
    if values.integer(asked, field) > ceiling:
        raise too_large(
            f"{field} is above this retriever's ceiling of {ceiling}", "Ask for no more than that."
        )
    return asked


def _row_json(rank: int, choice: Choice, row: Row) -> str:
    fields = {
        "key": keys.as_string(row.key),
        "rank": rank,
        "score": choice.candidate.fused_score if choice.score is None else choice.score,
        "score_kind": "fused" if choice.score is None else "reranker",
        "truncated": bool(choice.released and choice.released.truncated),
        "source_version": row.version,
        "contributions": [each._asdict() for each in choice.candidate.contributions],
    }
    return values.dumps_with(fields, "columns", row.columns)
