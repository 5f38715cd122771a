"""Having a reranker's workers score released text."""

import time
from collections.abc import Callable
from typing import NamedTuple

from ..definitions import Reranker
from ..errors import bad_state
from ..host import Host
from ..workers import admission, failover, frames
from ..workers.failover import Attempt
from ..workers.frames import Answer, Greeting
from ..workers.link import Waiting
from .envelope import Envelope, new_request_id
from .release import Released

# A worker on the same machine greets within this time, and then one read is enough.
JUST_READ_SECONDS = 0.005


class Scored(NamedTuple):
    #: What the answer is for, with each text as it was sent.
    asked: list[Released]
    answer: Answer


def score(
    host: Host,
    reranker: Reranker,
    query: str,
    released: list[Released],
    *,
    still_allowed: Callable[[list[Released]], list[Released]],
    allow_external: bool,
    deadline: float,
) -> Scored:
    """A worker may greet long after the rows were read, and a second address later still. Then,
    just before the text is sent, `still_allowed` says which rows may go."""
    started = time.monotonic()
    if reranker.switched_off:
        return Scored(released, Answer({}, "disabled", reranker.switched_off))
    deadline = min(deadline, started + reranker.max_timeout_millis / 1000)
    identity = reranker.model, reranker.model_revision
    has_sent = False

    def talk(attempt: Attempt[Scored], greeting: Greeting) -> Waiting[Scored | None]:
        nonlocal has_sent
        served = greeting.matching(*identity)
        if not served:
            return None
        current, allowed = reranker, released
        if has_sent or time.monotonic() - started > JUST_READ_SECONDS:
            current = admission.reranker(host.definitions, reranker.name)
            admission.require_listed(current)
            allowed = still_allowed(released)
        if current.switched_off:
            return Scored(allowed, Answer({}, "disabled", current.switched_off))
        if not allowed:
            return Scored([], Answer({}))
        if served[0].external:
            admission.require_egress(
                current.name, source_allows=allow_external, role_is_listed=current.caller_is_listed
            )
        admission.require_at_most(len(allowed), served[0].max_candidates, "the model's manifest")
        # On the worker's clock, which may differ from ours.
        expiry = greeting.now_micros + int((deadline - attempt.started) * 1e6)
        whole = Envelope(new_request_id(), *identity, query, allowed)
        envelope, line = whole.fitted(host.session, expiry, served[0].max_request_bytes)
        has_sent = True
        answer = frames.read_answer((yield from attempt.link.ask(line)), envelope.asked)
        if answer.failure:
            attempt.failure = answer._replace(cause="the worker said so; see its log")
            return None
        return Scored(envelope.released, answer)

    attempts = failover.try_addresses(
        host.session, reranker.addresses, reranker.tls, deadline, talk
    )
    for attempt in attempts:
        if attempt.result:
            return attempt.result
    if any(each.link.greeting and not each.link.greeting.matching(*identity) for each in attempts):
        raise bad_state(
            f'a worker of reranker "{reranker.name}" does not serve its model and revision',
            "Run check_reranker(). If the model was changed on purpose, register it again.",
        ).blame_reranker()
    return Scored(released, failover.why_none_answered(attempts))
