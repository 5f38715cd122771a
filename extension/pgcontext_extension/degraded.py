"""Telling the server's log that calls are going without a model or a branch.

It is a warning because a line at the level LOG would have the caller's statement after it.
"""

import time

from pgcontext_engine.host import Host, trace_id

LOG_INTERVAL_SECONDS = 60

_next_log_time = 0.0
_suppressed = 0


def log(host: Host, subject: str, reason: str) -> None:
    """Each connection writes at most one line a minute."""
    global _next_log_time, _suppressed
    if time.monotonic() < _next_log_time:
        _suppressed += 1
        return
    more = (
        f", as were {_suppressed} more on this connection since the last such line"
        if _suppressed
        else ""
    )
    _next_log_time, _suppressed = time.monotonic() + LOG_INTERVAL_SECONDS, 0
    host.session.warn(
        f"pgcontext: a call of {subject} was degraded ({reason}, trace_id {trace_id(host.request_id)}){more}",
        "Run `pgcontext-rerank doctor`.",
    )
