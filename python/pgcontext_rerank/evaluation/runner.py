"""Running one retriever over judged queries, stage by stage."""

import itertools
import time
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pgcontext_engine.limits import FUSION_DEPTH
from pgcontext_engine.retrievers.definition import DEFAULT_CANDIDATES

from .. import arguments
from ..backends import Backend
from ..database.session import ClientSession
from ..errors import NotReady, RerankError
from ..results import BranchReport, Retrieved, decode
from .datasets import Query
from .judged_keys import JudgedTable
from .metrics import CUTOFF

# These reasons for skipping the reranker are not failures.
NOTHING_TO_RERANK = (None, "no_candidates", "query_empty")


class Stage(NamedTuple):
    #: This many candidates are reranked. Zero means no reranking.
    depth: int
    #: If it is set, only this branch runs.
    branch: str | None = None


@dataclass
class QueryResult:
    """The result of one query at one stage."""

    keys: list[str]
    #: It is None if the call failed or was not made.
    millis: float | None = None
    #: This says why the answer was degraded, if it was.
    failure: str | None = None
    incomplete_reason: str | None = None
    branches: list[BranchReport] = field(default_factory=list)

    def has_run(self, branch: str) -> bool:
        return any((each.name, each.status) == (branch, "completed") for each in self.branches)

    @property
    def failed_branches(self) -> dict[str, str | None]:
        """Return the reason for each failed branch, by its name."""
        return {each.name: each.reason for each in self.branches if each.status == "failed"}


class EvalRunner:
    """Runs one retriever and collects its results. `described` is from describe_retriever."""

    def __init__(
        self,
        backend: Backend,
        session: ClientSession,
        described: dict[str, Any],
        judged: list[Query],
        table: JudgedTable,
    ) -> None:
        self._backend, self._session = backend, session
        self.name, self.revision = described["name"], described["revision"]
        self.definition = described["definition"]
        self.parameters = {each["name"] for each in described["params"]}
        rerank = self.definition.get("rerank", {})
        self.depth = rerank.get("max_candidates", DEFAULT_CANDIDATES) if described["reranks"] else 0
        self._table = table
        self.queries, self.notes = self._table.match(judged)
        # Fetch extra rows, to make up for repeated documents and for the query's own row.
        may_repeat = table.document_column not in (None, self.definition.get("group_by"))
        wanted = FUSION_DEPTH if may_repeat else CUTOFF + judged[0].may_be_document
        self._max_rows = min(wanted, described["max_rows"], rerank.get("top_n", wanted))
        if self._max_rows < CUTOFF:
            self.notes.append(
                f"The retriever returns at most {self._max_rows} rows, which lowers every figure."
            )
        self.results: dict[Stage, list[QueryResult]] = {}

    @property
    def branches(self) -> dict[str, str | None]:
        """Return each branch's kind, by its name."""
        listed = self.definition["branches"]
        return {each.get("name") or each["kind"]: each.get("kind") for each in listed}

    def run_stages(self, stages: list[Stage], args: dict[str, Any]) -> None:
        """Run one query at each stage. The first shows which branches can run alone."""
        fused = None
        for stage in stages:
            if fused and stage.branch and not fused.has_run(stage.branch):
                # A call that failed outright has no branch reports, so each shares its failure.
                own_failure = fused.failed_branches.get(stage.branch)
                result = QueryResult([], failure=own_failure if fused.branches else fused.failure)
            else:
                result = self.run_stage(stage, args)
            fused = fused or result
            self.results.setdefault(stage, []).append(result)

    def run_stage(self, stage: Stage, args: dict[str, Any]) -> QueryResult:
        request = arguments.request(
            self.name,
            args,
            max_rows=self._max_rows,
            revision=self.revision,
            rerank=bool(stage.depth),
            rerank_depth=stage.depth or None,
            branch=stage.branch,
        )
        started = time.perf_counter()
        try:
            found = decode(self._backend.retrieve(self._session, request), Retrieved)
        except RerankError as error:
            if not (error.by_reranker or isinstance(error, NotReady)):
                raise
            return QueryResult([], failure=str(error))
        millis = (time.perf_counter() - started) * 1000
        keys = [row.key for row in found.rows]
        result = QueryResult(keys, millis, None, found.incomplete_reason, found.branches)
        if failed := result.failed_branches:
            result.failure = next(iter(failed.values()))
        elif stage.depth and found.rerank.reason not in NOTHING_TO_RERANK:
            result.failure = f"the reranker failed: {found.rerank.reason}"
        return result

    def map_to_documents(self) -> None:
        """Replace each result's row keys with document IDs, keeping each document's best rank."""
        all_results = itertools.chain(*self.results.values())
        documents = self._table.documents({key for each in all_results for key in each.keys})
        own_rows, too_short = set(), set()
        for results in self.results.values():
            for query, result in zip(self.queries, results, strict=True):
                was_full = len(result.keys) == self._max_rows >= CUTOFF
                names = dict.fromkeys(documents[key] for key in result.keys)
                if query.may_be_document and query.id in names and query.id not in query.grades:
                    del names[query.id]
                    own_rows.add(query.id)
                if was_full and len(names) < CUTOFF:
                    too_short.add(query.id)
                result.keys = list(names)
        if own_rows:
            self.notes.append(
                f"For {len(own_rows)} queries, the row with the query's own ID is left out, as BEIR does."
            )
        if too_short:
            self.notes.append(
                f"For {len(too_short)} queries, {self._max_rows} rows held fewer than {CUTOFF} documents."
            )
