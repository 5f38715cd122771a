"""Prometheus metrics for `serve`."""

from collections.abc import Iterable

from prometheus_client import Counter, Gauge, Histogram, start_http_server

from pgcontext_engine.workers.addresses import Address

from .listeners import CannotListen
from .queues import Queues
from .service import Observer

PREFIX = "pgcontext_worker"
LABELS = ("model", "model_revision")
BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


def start(address: Address, models: Iterable[Queues]) -> Observer:
    """Start the metrics server, and return the callback that records each request."""
    requests = Counter(f"{PREFIX}_requests", "Requests, by outcome", [*LABELS, "outcome"])
    latency = Histogram(
        f"{PREFIX}_request_seconds", "Latency, including queueing", LABELS, buckets=BUCKETS
    )
    queued = Gauge(f"{PREFIX}_queued_requests", "Requests waiting for the model", LABELS)
    breaker = Gauge(f"{PREFIX}_breaker_open", "1 while the breaker is open", LABELS)

    def watch(queues: Queues) -> None:
        supervisor = queues.supervisor
        queued.labels(*supervisor.identity).set_function(lambda: queues.waiting)
        breaker.labels(*supervisor.identity).set_function(lambda: supervisor.breaker.is_open)

    def observe(model: tuple[str, int], outcome: str, seconds: float) -> None:
        requests.labels(*model, outcome).inc()
        if outcome == "scored":
            latency.labels(*model).observe(seconds)

    for queues in models:
        watch(queues)
    try:
        start_http_server(address.port or 0, address.host_or_path)
    except OSError as error:
        raise CannotListen(f"cannot serve metrics on {address}: {error}") from None
    return observe
