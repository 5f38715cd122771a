"""Failover across a model's addresses, within one deadline and without blocking cancellation."""

import time
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from ..definitions import Tls
from ..session import Session
from .addresses import Address
from .connection import NonBlocking, WorkerConnection, wait
from .frames import Greeting, WorkerFailure

T = TypeVar("T")

INTERRUPT_CHECK_SECONDS = 0.02
FAILOVER_DELAY_SECONDS = 1.0
GREETING_TIMEOUT_SECONDS = 3
TIMED_OUT = WorkerFailure("timeout", "no answer came in time")


class Attempt(Generic[T]):
    """One try at one address: the handshake, followed by whatever `on_greeting` does."""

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


#: A handler returns None to fail over to the next address.
GreetingHandler = Callable[[Attempt[T], Greeting], NonBlocking[T | None]]


def try_addresses(
    session: Session,
    addresses: Sequence[str],
    tls: Tls,
    deadline: float,
    on_greeting: GreetingHandler[T],
) -> list[Attempt[T]]:
    """Try the addresses in order until one gives a result, and return all the attempts.

    The next attempt starts when the previous one has failed or has used its share of the time. A
    slow attempt keeps running, since it may still answer first.
    """
    attempts: list[Attempt[T]] = []
    ready: list[WorkerConnection] = []
    next_check = time.monotonic() + INTERRUPT_CHECK_SECONDS
    try:
        while (now := time.monotonic()) < deadline:
            untried = len(addresses) - len(attempts)
            if untried and now >= _next_attempt_time(attempts, deadline, untried):
                connection = WorkerConnection(Address.parse(addresses[len(attempts)]), tls)
                attempts.append(Attempt(connection, on_greeting))
                ready.append(connection)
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

    def return_greeting(_: Attempt[Greeting], greeting: Greeting) -> NonBlocking[Greeting]:
        yield from ()
        return greeting

    deadline = time.monotonic() + GREETING_TIMEOUT_SECONDS
    return outcome(try_addresses(session, addresses, tls, deadline, return_greeting))


def outcome(attempts: Sequence[Attempt[T]]) -> T | WorkerFailure:
    results = (each.result for each in attempts if each.result is not None)
    return next(results, overall_failure(attempts))


def overall_failure(attempts: Sequence[Attempt[T]]) -> WorkerFailure:
    if attempts and all(each.is_finished for each in attempts):
        return attempts[-1].failure
    return TIMED_OUT


def _next_attempt_time(attempts: list[Attempt[T]], deadline: float, untried: int) -> float:
    if not attempts or attempts[-1].is_finished:
        return 0
    attempt = attempts[-1]
    share = (deadline - attempt.started) / (untried + 1)
    has_greeting = attempt.connection.greeting is not None
    return attempt.started + (share if has_greeting else min(share, FAILOVER_DELAY_SECONDS))
