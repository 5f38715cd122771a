"""Running one retriever over judged queries, stage by stage."""

import time
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pgcontext_engine.limits import SCORED_ROWS
from pgcontext_engine.retrievers.definition import DEFAULT_CANDIDATES

from .. import arguments
from ..database.session import ClientSession
from ..errors import NotReady, RerankError
from ..library import Library
from ..results import BranchReport, Retrieved, decode
from .datasets import Query
from .judged_keys import JudgedTable
from .metrics import CUTOFF

# Reasons for not reranking that are no fault of the reranker.
NOTHING_TO_RERANK = (None, "no_candidates", "query_empty")


class Stage(NamedTuple):
    #: How many candidates are reranked, which may be none.
    depth: int
    #: The only one that runs, unless they all do.
    branch: str | None = None


@dataclass
class Trial:
    """One query at one stage."""

    keys: list[str]
    #: None where nothing could be run.
    millis: float | None = None
    #: Why the answer was degraded.
    failure: str | None = None
    incomplete_reason: str | None = None
    branches: list[BranchReport] = field(default_factory=list)

    def has_run(self, branch: str) -> bool:
        return any((each.name, each.status) == (branch, "completed") for each in self.branches)

    def failure_of(self, branch: str) -> str | None:
        """If the whole call failed, it has no reports, and each branch shares its failure."""
        failed = {each.name: each.reason for each in self.branches if each.status == "failed"}
        return failed.get(branch) if self.branches else self.failure


class Subject:
    """A retriever under test. `described` is what describe_retriever says of it."""

    def __init__(
        self,
        library: Library,
        session: ClientSession,
        described: dict[str, Any],
        judged: list[Query],
        table: JudgedTable,
    ) -> None:
        self._library, self._session = library, session
        self.name, self.revision = described["name"], described["revision"]
        self.definition = described["definition"]
        self.parameters = {each["name"] for each in described["params"]}
        rerank = self.definition.get("rerank", {})
        self.depth = rerank.get("max_candidates", DEFAULT_CANDIDATES) if described["reranks"] else 0
        self._table = table
        self.queries, self.notes = self._table.match(judged)
        # More rows stand in for a document's further chunks, and for the query's own row.
        may_repeat = table.document_column not in (None, self.definition.get("group_by"))
        wanted = SCORED_ROWS if may_repeat else CUTOFF + judged[0].may_be_a_row
        self._rows = min(wanted, described["max_rows"], rerank.get("top_n", wanted))
        if self._rows < CUTOFF:
            self.notes.append(
                f"The retriever returns at most {self._rows} rows, which lowers every figure."
            )
        self.trials: dict[Stage, list[Trial]] = {}

    @property
    def branches(self) -> dict[str, str | None]:
        """The kind of each, by its name."""
        listed = self.definition["branches"]
        return {each.get("name") or each["kind"]: each.get("kind") for each in listed}

    def try_stages(self, stages: list[Stage], args: dict[str, Any]) -> None:
        """The first stage has all the branches, and shows which of them can run by themselves."""
        whole = None
        for stage in stages:
            if whole and stage.branch and not whole.has_run(stage.branch):
                trial = Trial([], failure=whole.failure_of(stage.branch))
            else:
                trial = self.ask(stage, args)
            whole = whole or trial
            self.trials.setdefault(stage, []).append(trial)

    def ask(self, stage: Stage, args: dict[str, Any]) -> Trial:
        request = arguments.request(
            self.name,
            args,
            max_rows=self._rows,
            revision=self.revision,
            rerank=bool(stage.depth),
            rerank_depth=stage.depth or None,
            branch=stage.branch,
        )
        started = time.perf_counter()
        try:
            found = decode(self._library.ask(self._session, request), Retrieved)
        except RerankError as error:
            if not (error.by_reranker or isinstance(error, NotReady)):
                raise
            return Trial([], failure=str(error))
        millis = (time.perf_counter() - started) * 1000
        failures = [each.reason for each in found.branches if each.status == "failed"]
        if stage.depth and found.rerank.reason not in NOTHING_TO_RERANK:
            failures.append(f"the reranker failed: {found.rerank.reason}")
        keys = [row.key for row in found.rows]
        return Trial(
            keys, millis, next(iter(failures), None), found.incomplete_reason, found.branches
        )

    def name_as_judged(self) -> None:
        """Turn each trial's rows into what the judgments name: a document counts once."""
        every_key = {key for trials in self.trials.values() for each in trials for key in each.keys}
        documents = self._table.documents(every_key)
        own_rows, too_short = set(), set()
        for trials in self.trials.values():
            for query, trial in zip(self.queries, trials, strict=True):
                was_full = len(trial.keys) == self._rows >= CUTOFF
                names = dict.fromkeys(documents[key] for key in trial.keys)
                if query.may_be_a_row and query.id in names and query.id not in query.grades:
                    del names[query.id]
                    own_rows.add(query.id)
                if was_full and len(names) < CUTOFF:
                    too_short.add(query.id)
                trial.keys = list(names)
        if own_rows:
            self.notes.append(
                f"For {len(own_rows)} queries, the row with the query's own ID is left out, as BEIR does."
            )
        if too_short:
            self.notes.append(
                f"For {len(too_short)} queries, {self._rows} rows held fewer than {CUTOFF} documents."
            )
