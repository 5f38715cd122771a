"""Running a retriever: its branches, then fusion, then the rerank core."""

from __future__ import annotations

import os
import time

from . import branches, catalog, db, fusion, limits, retrievers, values
from .binding import Binding
from .candidates import FUSION_K, Candidate
from .definition import Definition
from .errors import Refusal, bad_state, denied, invalid, too_large
from .hints import Record
from .parameters import read_arguments
from .rerank import Call
from .rerankers import check_timeout
from .rows import Reader

DEFAULT_ROWS = 10
ESCAPES_ROW_SECURITY = """
    SELECT relrowsecurity AND NOT pg_catalog.row_security_active(oid)
    FROM pg_catalog.pg_class WHERE oid OPERATOR(pg_catalog.=) $1"""

# A candidate, its score from the reranker or None, and its row from the last read.
Found = tuple[Candidate, float | None, Record]


def retrieve(
    name: str | None,
    args_json: str | None,
    max_rows: int | None,
    filter_json: str | None,
    timeout_millis: int | None,
    revision: int | None,
    rerank: bool | None,
    rerank_depth: int | None,
    require_row_security: bool | None,
) -> str:
    db.require_execute("retrieve")
    stored = retrievers.load(name, revision)
    definition = Definition(stored["definition"])
    arguments = read_arguments(
        definition.parameters, values.parse(args_json, "args", limits.LARGE_JSON)
    )
    search = Search(definition, values.loads(stored["columns"]), filter_json, max_rows)
    if values.boolean(require_row_security, "require_row_security"):
        search.require_row_security()
    reranking = Reranking(
        definition, arguments, values.boolean(rerank, "rerank"), rerank_depth, timeout_millis
    )

    outcomes = search.run_branches(arguments)
    fused = fusion.fuse(
        [(each.branch.name, each.branch.weight, each.keys) for each in outcomes], FUSION_K
    )
    found = reranking.apply(search, fused) if reranking.call and fused else search.read(fused)
    if not found and any(each.status == "failed" for each in outcomes):
        reason = next(each.reason for each in outcomes if each.status == "failed")
        raise bad_state(
            f"nothing was found, but {reason}", "Rows may match all the same. Mend that branch."
        )

    answer = {
        "retriever": name,
        "revision": stored["revision"],
        "trace_id": os.urandom(16).hex(),
        "branches": [each.report() for each in outcomes],
        "rerank": reranking.report,
    }
    rows = (_row(rank, *each) for rank, each in enumerate(found, 1))
    return values.dumps_with(answer, "rows", f"[{', '.join(rows)}]")


class Search:
    """The first stage, and the table behind it."""

    def __init__(
        self, definition: Definition, pins: Record, filter_json: str | None, max_rows: int | None
    ) -> None:
        self.definition = definition
        self.rows = _row_count(definition, max_rows)
        binding = Binding(catalog.collection(definition.collection), definition.source, pins)
        self.reader = Reader(binding, filter_json)

    def require_row_security(self) -> None:
        table = self.reader.binding.table
        if db.value(ESCAPES_ROW_SECURITY, "oid", table.oid):
            raise denied(
                f"this role escapes the row-level security of table {table.sql}",
                "Use a role that is no superuser, lacks BYPASSRLS and does not own the table. "
                "To bind its owner, ALTER TABLE ... FORCE ROW LEVEL SECURITY.",
            )

    def run_branches(self, arguments: Record) -> list[branches.Outcome]:
        """Each outcome holds only rows that the caller sees: a rank or a count could betray others."""
        definition, key_type = self.definition, self.reader.binding.key_type
        outcomes = [
            branches.run(definition, each, arguments, key_type) for each in definition.branches
        ]
        if all(each.status == "skipped" for each in outcomes):
            raise invalid(
                f"every branch was skipped: {outcomes[0].reason}", "Give the arguments of one."
            )
        named = list(dict.fromkeys(key for each in outcomes for key in each.keys))
        rows = dict(zip(named, self.reader.read(named, digest=False), strict=True))
        for outcome in outcomes:
            visible: dict[str, float | None] = {}
            for key, score in outcome.keys.items():
                if row := rows[key]:
                    visible.setdefault(row["key"], score)
            outcome.keys = visible
        return outcomes

    def read(self, fused: list[Candidate]) -> list[Found]:
        """The first rows in fused order. Some spare ones stand in for any that just vanished."""
        first = fused[: 2 * self.rows + DEFAULT_ROWS]
        rows = self.reader.read(
            [each.key for each in first], digest=False, columns=self.definition.columns
        )
        found: list[Found] = [
            (each, None, row) for each, row in zip(first, rows, strict=True) if row
        ]
        return found[: self.rows]


class Reranking:
    """The second stage. `report` says what it did, or why it did nothing."""

    def __init__(
        self,
        definition: Definition,
        arguments: Record,
        wanted: bool,
        depth: int | None,
        timeout_millis: int | None,
    ) -> None:
        self._started = time.monotonic()
        self._budget_millis = None if timeout_millis is None else check_timeout(timeout_millis)
        self.call: Call | None = None
        self.report: Record = dict.fromkeys(("reranker", "model", "model_revision"))
        self.report |= {"applied": False, "reason": "not_configured", "candidates": 0, "millis": 0}
        settings = definition.rerank
        if settings is None:
            return
        self._depth = settings.max_candidates
        if depth is not None:
            self._depth = _within(depth, "rerank_depth", settings.max_candidates)
        self.report["reranker"] = settings.reranker
        query = arguments[definition.query_param] or ""
        if not (wanted and settings.enabled):
            self.report["reason"] = "disabled"
        elif not query.strip():
            self.report["reason"] = "query_empty"
        else:
            self.report["reason"] = "no_candidates"
            options = settings.min_score, settings.failure_policy, settings.timeout_millis
            self.call = Call(query, settings.reranker, None, *options)
            self.call.reranker.admit(self._depth)

    def apply(self, search: Search, fused: list[Candidate]) -> list[Found]:
        call, started = self.call, time.monotonic()
        assert call is not None
        if self._budget_millis:
            left = self._budget_millis - int(branches.millis_since(self._started))
            call.timeout_millis = max(1, min(call.timeout_millis, left))
        ranking, recheck = call.rank_rows(
            search.reader, fused[: self._depth], search.definition.columns
        )
        if recheck.edited and not recheck.kept:
            raise Refusal(
                "40001", "every row found was edited while it was scored", "Run the search again."
            )
        if ranking.order:
            self.report |= {
                "applied": not ranking.degraded_reason,
                "reason": ranking.degraded_reason,
            }
        self.report |= {
            "model": call.reranker.model,
            "model_revision": call.reranker.model_revision,
            "candidates": len(recheck.kept),
            "millis": branches.millis_since(started),
        }
        selected = call.select(ranking, list(recheck.kept))[: search.rows]
        return [(each, score, recheck.kept[each]) for each, score in selected]


def _row_count(definition: Definition, asked: int | None) -> int:
    ceiling = min(retrievers.database_max_rows(), definition.max_rows or limits.BRANCH_ROWS)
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


def _row(rank: int, candidate: Candidate, score: float | None, row: Record) -> str:
    fields = {
        "key": row["key"],
        "rank": rank,
        "score": candidate.fused_score if score is None else score,
        "score_kind": "fused" if score is None else "reranker",
        "source_version": row["version"],
        "contributions": candidate.contributions,
    }
    # The columns stay JSON text, so that no number loses digits on the way.
    return values.dumps_with(fields, "columns", row.get("columns", "{}"))
