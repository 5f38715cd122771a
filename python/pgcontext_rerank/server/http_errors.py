"""What a caller of either front is told when a call fails."""

import psycopg

from ..errors import RerankError, WorkerError, hint_of, primary_message

# By SQLSTATE, then by its class.
STATUSES = {
    "42501": 403,
    "42704": 404,
    "42703": 400,
    "42602": 400,
    "3F000": 404,
    "42710": 409,
    "55000": 409,
    "55P03": 503,
    "57014": 504,
    "22": 400,
    "54": 400,
    "40": 409,
    "08": 503,
    "53": 503,
    "57": 503,
}
#: What the log and the metrics call each status. Any other below 500 is `invalid`.
OUTCOMES = {
    401: "unauthenticated",
    403: "denied",
    404: "not_found",
    409: "conflict",
    499: "cancelled",
    500: "failed",
    502: "worker_failed",
    503: "unavailable",
    504: "timeout",
}


class HttpError(Exception):
    def __init__(
        self, status: int, message: str, hint: str | None = None, code: str | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.hint, self.code = status, hint, code

    @property
    def outcome(self) -> str:
        return OUTCOMES.get(self.status, "invalid")

    @property
    def line(self) -> str:
        code = f" (SQLSTATE {self.code})" if self.code else ""
        return f"{self}{code}. {self.hint or ''}".strip()


class PoolExhausted(HttpError):
    outcome = "busy"

    def __init__(self) -> None:
        hint = "Try again in a moment. If this lasts, look for slow calls, or raise --pool-size."
        super().__init__(
            503, "the server is busy: all of its database connections are in use", hint
        )


def from_exception(error: Exception) -> HttpError:
    if isinstance(error, HttpError):
        return error
    if isinstance(error, RerankError):
        status = 502 if error.by_reranker else _status(error.sqlstate)
        return HttpError(status, str(error), error.hint, error.sqlstate)
    if isinstance(error, WorkerError):
        return HttpError(502, "a private worker does not start", "See the server's log.")
    if isinstance(error, psycopg.Error) and error.sqlstate:
        return HttpError(
            _status(error.sqlstate), primary_message(error), hint_of(error), error.sqlstate
        )
    if isinstance(error, psycopg.OperationalError):
        return HttpError(503, "the database is unavailable", "Try again in a moment.")
    # Only its kind is told, because its message could quote the request.
    return HttpError(
        500, "internal error", "This is a bug; please report it.", type(error).__name__
    )


def _status(sqlstate: str) -> int:
    return STATUSES.get(sqlstate) or STATUSES.get(sqlstate[:2], 500)
