"""What every request to the API or to MCP passes first: its origin, its token, and a bound on its body."""

import asyncio
import dataclasses
from collections.abc import Collection

from mcp.server.transport_security import TransportSecurityMiddleware, TransportSecuritySettings
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from . import http_errors
from .calls import Call, Journal
from .http_errors import HttpError
from .tokens import Principal, Verifier

MAX_BODY_BYTES = 1024 * 1024
BODY_SECONDS = 30
MCP_PATH = "/mcp"


@dataclasses.dataclass(frozen=True)
class Rules:
    verifier: Verifier
    origins: list[str]
    #: Where a host that uses OAuth learns how to get a token.
    metadata_url: str | None


def error_response(failure: HttpError) -> JSONResponse:
    body = {"code": failure.code, "message": str(failure), "hint": failure.hint}
    return JSONResponse(
        body, failure.status, {"Retry-After": "1"} if failure.status == 503 else None
    )


class AuthMiddleware:
    """`open_paths` hold no data, so they need no token. No call is recorded for them."""

    def __init__(
        self, app: ASGIApp, rules: Rules, journal: Journal, open_paths: Collection[str]
    ) -> None:
        self._app, self._rules, self._journal, self._open_paths = app, rules, journal, open_paths
        # A proxy's own name must work as the host, and a page under a rebound name has an origin.
        settings = TransportSecuritySettings(validate_host=False, allowed_origins=rules.origins)
        self._origins = TransportSecurityMiddleware(settings)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("path", "")
        if (
            scope["type"] == "lifespan"
            or path in self._open_paths
            or path.startswith("/.well-known/")
        ):
            return await self._app(scope, receive, send)
        with self._journal.recording("mcp" if path == MCP_PATH else "http") as call:

            async def send_with_headers(message: Message) -> None:
                if message["type"] == "http.response.start":
                    self._on_response_start(call, message)
                await send(message)

            try:
                await self._handle(call, scope, receive, send_with_headers)
            except Exception as error:
                call.record_error(failure := http_errors.from_exception(error))
                await error_response(failure)(scope, receive, send_with_headers)
        return None

    def _on_response_start(self, call: Call, start: Message) -> None:
        headers, url = MutableHeaders(scope=start), self._rules.metadata_url
        headers["X-Trace-Id"] = call.trace_id
        if start["status"] == 401:
            headers["WWW-Authenticate"] = f'Bearer resource_metadata="{url}"' if url else "Bearer"
        if start["status"] >= 400 and call.outcome == "ok":  # A framework has refused it.
            call.record_error(HttpError(start["status"], ""))

    async def _handle(self, call: Call, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        if call.transport == "mcp" and await self._origins.validate_request(request):
            raise HttpError(
                403, "this origin may not call", "The server lists some with --allow-origin."
            )
        call.principal = await self._principal(request)
        unread: list[Message] = [{"type": "http.request", "body": await _read_body(receive)}]
        call.disconnected = disconnected = asyncio.ensure_future(
            receive()
        )  # Only a disconnect can still come.

        async def replay() -> Message:
            return unread.pop() if unread else await asyncio.shield(disconnected)

        scope.setdefault("state", {})["call"] = call
        try:
            await self._app(scope, replay, send)
        finally:
            disconnected.cancel()

    async def _principal(self, request: Request) -> Principal:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            raise HttpError(401, "a bearer token is required")
        principal = await self._rules.verifier.identify(token.strip())
        chosen = request.headers.get("X-Role")
        if chosen is None:
            return principal
        if chosen not in principal.roles:
            raise HttpError(403, "X-Role is not one of the token's roles")
        return dataclasses.replace(principal, roles=[chosen])


async def _read_body(receive: Receive) -> bytes:
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_SECONDS):
            while (message := await receive())["type"] == "http.request":
                body += message.get("body", b"")
                if len(body) > MAX_BODY_BYTES:
                    raise HttpError(413, f"the body is larger than {MAX_BODY_BYTES} bytes")
                if not message.get("more_body"):
                    return bytes(body)
    except TimeoutError:
        raise HttpError(408, "the body came too slowly") from None
    raise HttpError(499, "the client left")
