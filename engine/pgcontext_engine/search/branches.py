"""Running a retriever's branches: as the caller, read-only, leaving no lock."""

import math
import time
from typing import NamedTuple

from .. import limits
from ..errors import DENIED, DatabaseError, EngineError, bad_state
from ..session import Rows, timed_step
from ..sources.keys import Key
from ..sources.rows import Visibility
from ..workers import admission, embedding
from ..workers.frames import WorkerFailure
from . import groups, keywords, nearest, omissions, placeholders
from .definition import Branch, Definition, KeywordBranch, SqlBranch, VectorBranch
from .parameters import Arguments
from .scans import Scan

INVALID_AUTHORIZATION = "28"


class Outcome(NamedTuple):
    """What one branch did."""

    branch: Branch
    #: Best first, each with the branch's own score if it has one.
    keys: dict[Key, float | None]
    status: str = "completed"
    #: For people: why it was skipped, or failed.
    reason: str | None = None
    #: Why rows that match may be missing from it.
    omission: str | None = None
    millis: float = 0.0
    #: The score of every row that it does not list, where that is known.
    floor: float | None = None
    #: The wire's word for its embedder's failure.
    embedder_failure: str | None = None

    def report(self) -> dict[str, object]:
        fields = {"name": self.branch.name, "status": self.status, "reason": self.reason}
        return {**fields, "candidates": len(self.keys), "millis": self.millis}


class Branches:
    """`may_degrade` overrides whether a vector branch may go without its embedder."""

    def __init__(
        self, scan: Scan, definition: Definition, arguments: Arguments, may_degrade: bool | None
    ) -> None:
        self._scan, self._reader = scan, scan.reader
        self._host = scan.reader.binding.host
        self._definition = definition
        self._arguments = arguments
        self._may_degrade = may_degrade
        self.question: str = arguments.get(definition.query_param) or ""
        #: Of the question's words, once a keyword branch has run.
        self.rarities: dict[str, float] | None = None
        self.groups: groups.Groups = {}
        self._printed_groups: dict[Key, str | None] = {}

    def run(self) -> list[Outcome]:
        """Each outcome holds only rows that the caller sees: a rank or a count could betray others."""
        outcomes, all_were_gone = self._run_once()
        if all_were_gone:  # Perhaps they were replaced while the branches ran.
            outcomes, _ = self._run_once()
        self.groups = groups.of(self._reader, self._scan.group_by, self._printed_groups)
        return outcomes

    def _run_once(self) -> tuple[list[Outcome], bool]:
        """A built-in branch reads as the engine does. A SQL branch may name any key."""
        outcomes = [self._run_branch(each) for each in self._definition.branches]
        by_sql = [each for each in outcomes if isinstance(each.branch, SqlBranch)]
        if not by_sql:
            return outcomes, False
        named = list(dict.fromkeys(key for each in by_sql for key in each.keys))
        sightings = dict(zip(named, self._reader.sight(named, self._scan.group_by), strict=True))
        self._printed_groups |= {each.key: each.group for each in sightings.values() if each}
        sifted = [_sifted(each, sightings) if each in by_sql else each for each in outcomes]
        is_any_left = any(sightings.values()) or any(each.keys for each in sifted)
        return sifted, bool(named) and not is_any_left

    def _run_branch(self, branch: Branch) -> Outcome:
        started = time.monotonic()
        if isinstance(branch, KeywordBranch):
            outcome = self._by_keywords(branch)
        elif isinstance(branch, VectorBranch):
            outcome = self._by_vector(branch)
        else:
            assert isinstance(branch, SqlBranch)
            outcome = self._by_sql(branch)
        return outcome._replace(millis=millis_since(started))

    def _by_keywords(self, branch: KeywordBranch) -> Outcome:
        (keys, printed_groups), rarities, omission = keywords.search(
            self._scan, branch, self.question
        )
        self._printed_groups |= printed_groups
        self.rarities = (self.rarities or {}) | (rarities or {})
        floor = 0 if len(keys) < self._scan.scored_rows else None
        return Outcome(branch, keys, omission=omission, floor=floor)

    def _by_vector(self, branch: VectorBranch) -> Outcome:
        model, vector = None, self._arguments.get(branch.param or "")
        if branch.embedder and self.question.strip():
            embedder = admission.model(self._host.definitions, "embedder", branch.embedder)
            patience = time.monotonic() + limits.QUESTION_EMBEDDING_SECONDS
            deadline = min(patience, self._reader.deadline or math.inf)
            answer = embedding.embed(self._host, embedder, "query", {0: self.question}, deadline)
            if isinstance(answer, WorkerFailure):
                refusal = embedding.failed(answer)
                if not (branch.optional if self._may_degrade is None else self._may_degrade):
                    raise refusal
                return _failed(branch, refusal)._replace(embedder_failure=answer.reason)
            model, vector = answer.model, answer.vectors[0]
        if vector is None:
            return _skipped(branch, branch.param or self._definition.query_param)
        (keys, printed_groups), omission = nearest.search(self._scan, branch, model, vector)
        self._printed_groups |= printed_groups
        return Outcome(branch, keys, omission=omission)

    def _by_sql(self, branch: SqlBranch) -> Outcome:
        for name in branch.placeholders:
            parameter = self._definition.parameters.get(name)
            # Ordered by their distance to NULL, rows would come back at random.
            is_needed = parameter and (branch.optional or parameter.type == "VECTOR")
            if is_needed and self._arguments[name] is None:
                return _skipped(branch, name)
        try:
            rows, omission = self._fetch(branch)
            return Outcome(branch, self._keys(branch, rows), omission=omission)
        except EngineError as error:
            is_about_rights = error.sqlstate.startswith((DENIED, INVALID_AUTHORIZATION))
            if not branch.optional or is_about_rights:
                raise
            return _failed(branch, error)

    def _fetch(self, branch: SqlBranch) -> tuple[Rows, str | None]:
        session, reader, arguments = self._host.session, self._reader, self._arguments
        statement = placeholders.compose(
            session, self._definition, branch, arguments, reader.filter, reader.binding.key
        )
        uses = omissions.approximate_index_uses(session)
        try:
            answers = timed_step(session, reader.deadline, *uses, statement, *uses)
            rows = answers[len(uses)]
            if uses and omissions.may_have_grown(answers[0], answers[-1]):
                return rows, "approximate"
            if not rows and omissions.has_no_searchable_word(session, branch, arguments):
                return rows, "no_searchable_word"
            return rows, None
        except DatabaseError as error:
            hint = "Run its SQL by hand, as this role, to see the cause."
            raise error.without_content(f'branch "{branch.name}"', hint) from None

    def _keys(self, branch: Branch, rows: Rows) -> dict[Key, float | None]:
        columns = self._reader.binding.key
        keys: dict[Key, float | None] = {}
        for row in rows:
            if key := columns.from_row(row):
                is_finite = row["score"] is not None and math.isfinite(row["score"])
                keys.setdefault(key, row["score"] if is_finite else None)
        try:
            field = f'a key from branch "{branch.name}"'
            columns.check(self._host.session, list(keys), lambda _: field)
        except EngineError as error:
            raise bad_state(str(error), "It must return the collection's key first.") from None
        return keys


def millis_since(started: float) -> float:
    return round((time.monotonic() - started) * 1000, 2)


def _sifted(outcome: Outcome, sightings: dict[Key, Visibility | None]) -> Outcome:
    passed: dict[Key, float | None] = {}
    omission = outcome.omission
    for key, score in outcome.keys.items():
        if (seen := sightings[key]) and seen.passes_filter:
            passed.setdefault(seen.key, score)
        elif seen:
            omission = omission or "filtered_after_limit"
    return outcome._replace(keys=passed, omission=omission)


def _skipped(branch: Branch, argument: str) -> Outcome:
    return Outcome(branch, {}, "skipped", f'no argument "{argument}"', "branch_skipped")


def _failed(branch: Branch, error: EngineError) -> Outcome:
    return Outcome(branch, {}, "failed", f"{error} ({error.sqlstate})", "branch_failed")
