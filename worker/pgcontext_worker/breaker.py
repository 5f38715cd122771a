"""A circuit breaker, which rejects requests after repeated failures until a probe succeeds."""

import time


class Breaker:
    def __init__(self, threshold: int, cooldown_seconds: float) -> None:
        self._threshold = threshold
        self._cooldown = cooldown_seconds
        self._failures = 0
        self._next_probe = 0.0
        self._probing = False

    @property
    def is_open(self) -> bool:
        return self._failures >= self._threshold

    @property
    def is_rejecting(self) -> bool:
        return self.is_open and (self._probing or time.monotonic() < self._next_probe)

    def begin(self) -> bool:
        """Record the start of an attempt, and return whether it is the half-open probe."""
        self._probing |= self.is_open
        return self.is_open

    def end(self, is_probe: bool, healthy: bool | None) -> None:
        """Record an attempt's result. `healthy` is None if it says nothing about the model."""
        if is_probe:
            self._probing = False
        if healthy:
            self._failures = 0
        elif healthy is not None:
            self._failures += 1
            self._next_probe = time.monotonic() + self._cooldown
