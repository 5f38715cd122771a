"""Telling the server's log that calls are going without a model or a branch.

It is a warning because a line at the level LOG would have the caller's statement after it.
"""

import time

from pgcontext_engine.host import Host, trace_id

QUIET_SECONDS = 60

_quiet_until = 0.0
_untold = 0


def note(host: Host, subject: str, reason: str) -> None:
    """Each connection writes at most one line a minute."""
    global _quiet_until, _untold
    if time.monotonic() < _quiet_until:
        _untold += 1
        return
    more = (
        f", as were {_untold} more on this connection since the last such line" if _untold else ""
    )
    _quiet_until, _untold = time.monotonic() + QUIET_SECONDS, 0
    host.session.warn(
        f"pgcontext: a call of {subject} was degraded ({reason}, trace_id {trace_id(host.request_id)}){more}",
        "Run `pgcontext-rerank doctor`.",
    )
