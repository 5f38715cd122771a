"""Sending one request to a model's workers, if the model is enabled and the caller may use it."""

import time
from collections.abc import Callable
from typing import NamedTuple

from ..definitions import Model
from ..errors import EngineError, bad_state
from ..host import Host
from ..session import Session
from . import admission, failover
from .connection import NonBlocking, WorkerConnection
from .failover import Attempt, T
from .frames import Greeting, ServedModel, WorkerFailure

# A local worker's greeting arrives within this time, so the rows need no second read.
RECHECK_AFTER_SECONDS = 0.005


class ReadyWorker(NamedTuple):
    """A connected worker that serves the model and is allowed to receive the text."""

    connection: WorkerConnection
    served: ServedModel
    #: On the worker's clock, which may differ from ours.
    expires_at_micros: int
    #: True for a retry or a slow greeting. The rows must then be read again before they are sent.
    needs_recheck: bool


def send(
    host: Host,
    model: Model,
    exchange: Callable[[ReadyWorker], NonBlocking[T | WorkerFailure]],
    *,
    allow_external: bool,
    deadline: float,
) -> T | WorkerFailure:
    """Run `exchange` with each worker in turn, and return the first result or else the failure."""
    started = time.monotonic()
    if model.disabled_reason:
        return WorkerFailure("disabled", model.disabled_reason)
    deadline = min(deadline, started + model.max_timeout_millis / 1000)
    has_sent = False

    def on_greeting(
        attempt: Attempt[T | WorkerFailure], greeting: Greeting
    ) -> NonBlocking[T | WorkerFailure | None]:
        nonlocal has_sent
        served = _served_model(model, greeting)
        if not served:
            return None
        needs_recheck = has_sent or time.monotonic() - started > RECHECK_AFTER_SECONDS
        current = model
        if needs_recheck:
            current = admission.get_model(host.definitions, model.kind, model.name)
        if current.disabled_reason:
            return WorkerFailure("disabled", current.disabled_reason)
        admission.require_allowed_role(current)
        if served.external:
            admission.require_egress(
                model.kind,
                model.name,
                source_allows=allow_external and not model.must_be_internal,
                role_is_allowed=current.caller_is_allowed,
            )
        has_sent = True
        expiry = greeting.now_micros + int((deadline - attempt.started) * 1e6)
        result = yield from exchange(ReadyWorker(attempt.connection, served, expiry, needs_recheck))
        if isinstance(result, WorkerFailure):
            attempt.failure = result._replace(cause="reported by the worker; see its log")
            return None
        return result

    attempts = failover.try_addresses(
        host.session, model.addresses, model.tls, deadline, on_greeting
    )
    for attempt in attempts:
        if attempt.result is not None:
            return attempt.result
    greetings = [each.connection.greeting for each in attempts]
    if any(each and not _served_model(model, each) for each in greetings):
        raise _model_mismatch(model)
    return failover.overall_failure(attempts)


def resolve_model(session: Session, model: Model) -> Model | WorkerFailure:
    """Return the model with its name and revision, asking a worker for them if they are unknown."""
    if model.model and model.model_revision:
        return model
    greeting = failover.fetch_greeting(session, model.addresses, model.tls)
    if isinstance(greeting, WorkerFailure):
        return greeting
    served = _served_model(model, greeting)
    if served is None:
        raise _model_mismatch(model)
    return model._replace(model=served.model, model_revision=served.model_revision)


def check_addresses(session: Session, model: Model) -> list[tuple[str, bool | None, str | None]]:
    """Return (address, is external, problem) for each of the model's addresses."""
    report: list[tuple[str, bool | None, str | None]] = []
    for address in model.addresses:
        greeting = failover.fetch_greeting(session, [address], model.tls)
        if isinstance(greeting, WorkerFailure):
            report.append((address, None, greeting.cause))
        elif served := _served_model(model, greeting):
            report.append((address, served.external, None))
        else:
            report.append((address, None, "the worker serves another model or revision"))
    return report


def _served_model(model: Model, greeting: Greeting) -> ServedModel | None:
    return greeting.only_match(model.kind, model.model, model.model_revision)


def _model_mismatch(model: Model) -> EngineError:
    return bad_state(
        f"a worker of {model.title} does not serve its model and revision",
        f"Give the worker that {model.kind}'s manifest, or name the model that it serves now.",
    ).as_worker_error()
