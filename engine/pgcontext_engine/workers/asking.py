"""Asking a model's workers for one thing, under its switch, its roles and the egress rules."""

import time
from collections.abc import Callable
from typing import NamedTuple

from ..definitions import Model
from ..errors import bad_state
from ..host import Host
from . import admission, failover
from .failover import Attempt, Result
from .frames import Answer, Greeting, ServedModel
from .link import Link, Waiting

# A worker on the same machine greets within this time, and then one read of the rows is enough.
JUST_READ_SECONDS = 0.005


class Turn(NamedTuple):
    """A worker that has greeted, serves the model, and may have the text."""

    link: Link
    served: ServedModel
    #: On the worker's clock, which may differ from ours.
    expires_at_micros: int
    #: Whether it is a later send, or the worker greeted late. Then read the rows again first.
    is_late: bool


def ask(
    host: Host,
    model: Model,
    exchange: Callable[[Turn], Waiting[Result | Answer]],
    *,
    allow_external: bool,
    deadline: float,
) -> Result | Answer:
    """The first result. An Answer is a failure, both from `exchange` and from here."""
    started = time.monotonic()
    if model.switched_off:
        return Answer({}, "disabled", model.switched_off)
    deadline = min(deadline, started + model.max_timeout_millis / 1000)
    identity = model.kind, model.model, model.model_revision
    has_sent = False

    def talk(
        attempt: Attempt[Result | Answer], greeting: Greeting
    ) -> Waiting[Result | Answer | None]:
        nonlocal has_sent
        served = greeting.matching(*identity)
        if not served:
            return None
        is_late = has_sent or time.monotonic() - started > JUST_READ_SECONDS
        current = admission.model(host.definitions, model.kind, model.name) if is_late else model
        if current.switched_off:
            return Answer({}, "disabled", current.switched_off)
        admission.require_listed(current)
        if served[0].external:
            admission.require_egress(
                model.kind,
                model.name,
                source_allows=allow_external,
                role_is_listed=current.caller_is_listed,
            )
        has_sent = True
        expiry = greeting.now_micros + int((deadline - attempt.started) * 1e6)
        result = yield from exchange(Turn(attempt.link, served[0], expiry, is_late))
        if isinstance(result, Answer):
            attempt.failure = result._replace(cause="the worker said so; see its log")
            return None
        return result

    attempts = failover.try_addresses(host.session, model.addresses, model.tls, deadline, talk)
    for attempt in attempts:
        if attempt.result is not None:
            return attempt.result
    if any(each.link.greeting and not each.link.greeting.matching(*identity) for each in attempts):
        raise bad_state(
            f"a worker of {model.title} does not serve its model and revision",
            f"Run check_{model.kind}(). If the model was changed on purpose, register it again.",
        ).blame_reranker()
    return failover.why_none_answered(attempts)
