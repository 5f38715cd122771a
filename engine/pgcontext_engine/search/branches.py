"""Running a retriever's branches: as the caller, read-only, leaving no lock."""

import math
import time
from typing import NamedTuple

from ..errors import DENIED, DatabaseError, Refusal, bad_state
from ..session import Rows, timed_step
from ..sources.keys import Key
from ..sources.rows import Reader
from . import omissions, placeholders
from .definition import Branch, Definition
from .parameters import Arguments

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

    def report(self) -> dict[str, object]:
        fields = {"name": self.branch.name, "status": self.status, "reason": self.reason}
        return {**fields, "candidates": len(self.keys), "millis": self.millis}


class Branches:
    def __init__(self, reader: Reader, definition: Definition, arguments: Arguments) -> None:
        self._reader = reader
        self._session = reader.binding.host.session
        self._definition = definition
        self._arguments = arguments
        self._approximate = omissions.ApproximateIndexes(self._session)

    def run(self) -> list[Outcome]:
        """Each outcome holds only rows that the caller sees: a rank or a count could betray others."""
        outcomes, all_were_gone = self._run_once()
        # Perhaps they were replaced while the branches ran.
        return self._run_once()[0] if all_were_gone else outcomes

    def _run_once(self) -> tuple[list[Outcome], bool]:
        outcomes = [self._run_branch(each) for each in self._definition.branches]
        named = list(dict.fromkeys(key for each in outcomes for key in each.keys))
        sightings = dict(zip(named, self._reader.sight(named), strict=True))
        sifted = []
        for outcome in outcomes:
            passed: dict[Key, float | None] = {}
            omission = outcome.omission
            for key, score in outcome.keys.items():
                if (seen := sightings[key]) and seen.passes_filter:
                    passed.setdefault(seen.key, score)
                elif seen:
                    omission = omission or "filtered_after_limit"
            sifted.append(outcome._replace(keys=passed, omission=omission))
        return sifted, bool(named) and not any(sightings.values())

    def _run_branch(self, branch: Branch) -> Outcome:
        started = time.monotonic()
        for name in branch.placeholders:
            parameter = self._definition.parameters.get(name)
            # Ordered by their distance to NULL, rows would come back at random.
            is_needed = parameter and (branch.optional or parameter.type == "VECTOR")
            if is_needed and self._arguments[name] is None:
                return Outcome(branch, {}, "skipped", f'no argument "{name}"', "branch_skipped")
        try:
            rows, omission = self._fetch(branch)
            outcome = Outcome(branch, self._keys(branch, rows), omission=omission)
        except Refusal as error:
            is_about_rights = error.sqlstate.startswith((DENIED, INVALID_AUTHORIZATION))
            if not branch.optional or is_about_rights:
                raise
            reason = f"{error} ({error.sqlstate})"
            outcome = Outcome(branch, {}, "failed", reason, "branch_failed")
        return outcome._replace(millis=millis_since(started))

    def _fetch(self, branch: Branch) -> tuple[Rows, str | None]:
        session, reader, arguments = self._session, self._reader, self._arguments
        statement = placeholders.compose(
            session, self._definition, branch, arguments, reader.filter, reader.binding.key
        )

        def fetch() -> tuple[Rows, str | None]:
            uses = self._approximate.uses()
            rows = session.run(*statement)
            if self._approximate.uses() != uses:
                return rows, "approximate"
            if not rows and omissions.has_no_searchable_word(session, branch, arguments):
                return rows, "no_searchable_word"
            return rows, None

        try:
            return timed_step(session, reader.deadline, fetch)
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
            columns.check(self._session, list(keys), lambda _: f'a key from branch "{branch.name}"')
        except Refusal as error:
            raise bad_state(str(error), "It must return the collection's key first.") from None
        return keys


def millis_since(started: float) -> float:
    return round((time.monotonic() - started) * 1000, 2)
