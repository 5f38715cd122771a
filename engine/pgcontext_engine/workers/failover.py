"""Trying several addresses in order, within one deadline, staying cancellable."""

import time
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from ..definitions import Tls
from ..session import Session
from .addresses import Address
from .connection import NonBlocking, WorkerConnection, wait
from .frames import Greeting, WorkerFailure

T = TypeVar("Result")

INTERRUPT_CHECK_SECONDS = 0.02
FAILOVER_DELAY_SECONDS = 1.0
GREETING_TIMEOUT_SECONDS = 3
TIMED_OUT = WorkerFailure("timeout", "no answer came in time")


class Attempt(Generic[T]):
    """A conversation with one address. Once the worker has greeted, `on_greeting` leads it."""

    def __init__(self, connection: WorkerConnection, on_greeting: "GreetingHandler[T]") -> None:
        self.connection = connection
        self.started = time.monotonic()
        self.event = 0
        self.is_finished = False
        self.result: T | None = None
        #: Why there is no result.
        self.failure = TIMED_OUT
        self._steps = self._run(on_greeting)

    def advance(self) -> None:
        try:
            self.event = next(self._steps)
        except StopIteration as end:
            self.is_finished, self.result = True, end.value
        except OSError as error:
            self.is_finished, self.failure = True, self.connection.failure(error)

    def _run(self, on_greeting: "GreetingHandler[T]") -> NonBlocking[T | None]:
        greeting = yield from self.connection.handshake()
        return (yield from on_greeting(self, greeting))


#: It returns None to let the next address try.
GreetingHandler = Callable[[Attempt[T], Greeting], NonBlocking[T | None]]


def try_addresses(
    session: Session,
    addresses: Sequence[str],
    tls: Tls,
    deadline: float,
    on_greeting: GreetingHandler[T],
) -> list[Attempt[T]]:
    """The attempts made, ending as soon as one has a result.

    The next address starts when the last has failed, or has used its share of the time.
    A slow attempt is not abandoned for that: it may still answer first.
    """
    attempts: list[Attempt[T]] = []
    ready: list[WorkerConnection] = []
    next_check = time.monotonic() + INTERRUPT_CHECK_SECONDS
    try:
        while (now := time.monotonic()) < deadline:
            untried = len(addresses) - len(attempts)
            if untried and (
                not attempts or now >= _next_attempt_time(attempts[-1], deadline, untried)
            ):
                attempts.append(
                    Attempt(
                        WorkerConnection(Address.parse(addresses[len(attempts)]), tls), on_greeting
                    )
                )
                ready.append(attempts[-1].connection)
            for attempt in attempts:
                if attempt.connection in ready:
                    attempt.advance()
                    if attempt.result is not None:
                        return attempts
            waiting = [(each.connection, each.event) for each in attempts if not each.is_finished]
            if not waiting and len(attempts) == len(addresses):
                break
            ready = wait(waiting, min(next_check, deadline) - time.monotonic()) if waiting else []
            if time.monotonic() >= next_check:
                session.check_for_interrupts()
                next_check = time.monotonic() + INTERRUPT_CHECK_SECONDS
        return attempts
    finally:
        for attempt in attempts:
            attempt.connection.close()


def fetch_greeting(
    session: Session, addresses: Sequence[str], tls: Tls
) -> Greeting | WorkerFailure:
    """The first greeting, or else why none came."""

    def return_greeting(_: Attempt[Greeting], greeting: Greeting) -> NonBlocking[Greeting]:
        yield from ()
        return greeting

    attempts = try_addresses(
        session, addresses, tls, time.monotonic() + GREETING_TIMEOUT_SECONDS, return_greeting
    )
    return next((each.result for each in attempts if each.result), overall_failure(attempts))


def overall_failure(attempts: Sequence[Attempt[T]]) -> WorkerFailure:
    if attempts and all(each.is_finished for each in attempts):
        return attempts[-1].failure
    return TIMED_OUT


def _next_attempt_time(attempt: Attempt[T], deadline: float, untried: int) -> float:
    if attempt.is_finished:
        return 0
    share = (deadline - attempt.started) / (untried + 1)
    has_greeting = attempt.connection.greeting is not None
    return attempt.started + (share if has_greeting else min(share, FAILOVER_DELAY_SECONDS))
