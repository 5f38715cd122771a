"""Logging calls that ran without a model or a branch.

The level is WARNING, because PostgreSQL would log the caller's statement after a LOG message.
"""

import time

from pgcontext_engine.host import Host, trace_id

LOG_INTERVAL_SECONDS = 60

_next_log_time = 0.0
_suppressed = 0


def log(host: Host, subject: str, reason: str) -> None:
    """Log a degraded call, at most once a minute for each connection."""
    global _next_log_time, _suppressed
    if time.monotonic() < _next_log_time:
        _suppressed += 1
        return
    message = f"a call of {subject} was degraded ({reason}, trace_id {trace_id(host.request_id)})"
    if _suppressed:
        message += f", as were {_suppressed} more on this connection since the last such line"
    _next_log_time, _suppressed = time.monotonic() + LOG_INTERVAL_SECONDS, 0
    host.session.warn(f"pgcontext: {message}", "Run `pgcontext-rerank doctor`.")
