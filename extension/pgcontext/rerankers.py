"""Asking a registered reranker for scores, with its roles, ceilings and egress rules."""

from __future__ import annotations

import time

from . import answers, db, limits, values, wire
from .candidates import Candidate
from .errors import Refusal, bad_state, denied, invalid, not_found, too_large
from .hints import Record, Waiting
from .race import Attempt, race

LOAD = """
    SELECT *, pgcontext._has_any_role(allowed_roles) AS caller_is_listed
    FROM pgcontext.rerankers WHERE reranker OPERATOR(pg_catalog.=) $1"""


class Reranker:
    def __init__(self, name: object) -> None:
        rows = db.query(LOAD, "text", values.name(name, "reranker"))
        if not rows:
            raise not_found(
                f'reranker "{name}" does not exist',
                "The view pgcontext.rerankers lists them; register_reranker() adds one.",
            )
        self.stored = rows[0]
        self.name: str = self.stored["reranker"]
        self.model: str = self.stored["model"]
        self.model_revision: int = self.stored["model_revision"]

    def admit(self, candidates: int) -> None:
        """Refuse a caller or a size before any row is read."""
        if self.stored["caller_is_listed"] is False:
            raise self._not_listed()
        self.check_size(candidates)

    def check_size(self, candidates: int) -> None:
        _require_at_most(candidates, self.stored["max_candidates"], f'reranker "{self.name}"')

    def served_by(self, attempt: Attempt) -> Record | None:
        """This reranker's model in a worker's greeting."""
        for model in attempt.models or []:
            if (model["model"], model["model_revision"]) == (self.model, self.model_revision):
                return model
        return None

    def ask(
        self, query: str, candidates: list[Candidate], timeout_millis: int, *, allow_external: bool
    ) -> answers.Answer:
        if not self.stored["usable"]:
            return answers.Answer({}, "disabled", self.stored["problem"])
        deadline = time.monotonic() + min(timeout_millis, self.stored["max_timeout_millis"]) / 1000
        envelope = wire.Envelope(
            wire.new_request_id(), self.model, self.model_revision, query, candidates
        )

        def talk(attempt: Attempt) -> Waiting[answers.Answer | None]:
            envelope.work_ahead()  # While the worker is accepting the connection.
            yield from attempt.read_greeting()
            model = self.served_by(attempt)
            if model is None:
                return None
            if model["external"]:
                self.check_egress(allow_external, self.stored["caller_is_listed"])
            _require_at_most(len(candidates), model["max_candidates"], "the model's manifest")
            # On the worker's clock, which may differ from ours.
            expiry = attempt.clock_micros + int((deadline - attempt.started) * 1e6)
            yield from attempt.link.send(
                envelope.fitted_line(expiry, model["max_request_bytes"]) + b"\n"
            )
            answer = _validate((yield from attempt.link.receive_line()), envelope)
            if answer.failure:
                attempt.failure, attempt.cause = answer.failure, "the worker said so; see its log"
                return None
            return answer

        attempts = race(self.stored["addresses"], self.stored, deadline, talk)
        for attempt in attempts:
            if isinstance(attempt.result, answers.Answer):
                return attempt.result
        if any(each.models is not None and not self.served_by(each) for each in attempts):
            raise bad_state(
                f'a worker of reranker "{self.name}" does not serve its model and revision',
                "Run check_reranker(). If the model was changed on purpose, register it again.",
            ).by_reranker()
        if not attempts or not all(each.finished for each in attempts):
            return answers.Answer({}, "timeout", "no answer came in time")
        return answers.Answer({}, attempts[-1].failure, attempts[-1].cause)

    def check_egress(self, source_allows: bool, role_is_listed: bool | None) -> None:
        if not source_allows:
            raise denied(
                f'reranker "{self.name}" is external, and the source does not allow that',
                "The table's owner can register the source with allow_external => true.",
            )
        if not role_is_listed:
            raise self._not_listed()

    def _not_listed(self) -> Refusal:
        return denied(
            f'this role may not use reranker "{self.name}"',
            "Register the reranker with the role in allowed_roles. An external one has none by default.",
        )


def _require_at_most(candidates: int, ceiling: int, whose: str) -> None:
    if candidates > ceiling:
        raise too_large(f"{whose} takes at most {ceiling} candidates", "Lower the search's LIMIT.")


def _validate(line: bytes, envelope: wire.Envelope) -> answers.Answer:
    try:
        document = answers.parse_line(line.decode(), "it")
        # A worker cannot cancel the caller's statement.
        return answers.from_line(document, envelope, answers.FAILURE_REASONS)
    except (UnicodeError, Refusal) as error:
        problem = error if isinstance(error, Refusal) else "it is not UTF-8"
        refusal = invalid(
            f"the worker's answer is malformed: {problem}", "Check what listens at its address."
        )
        raise refusal.by_reranker() from None


def check_timeout(timeout_millis: object) -> int:
    return values.integer(timeout_millis, "timeout_millis", 1, limits.WAIT_MILLIS)
