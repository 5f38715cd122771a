"""Middleware that checks the origin, token and body size of each API and MCP request."""

import asyncio
import dataclasses
from collections.abc import Collection

from mcp.server.transport_security import TransportSecurityMiddleware, TransportSecuritySettings
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from . import http_errors
from .calls import Call, logged_call
from .http_errors import HttpError
from .metrics import ServerMetrics
from .tokens import Principal, Verifier

MAX_BODY_BYTES = 1024 * 1024
BODY_SECONDS = 30
MCP_PATH = "/mcp"


@dataclasses.dataclass
class AuthMiddleware:
    app: ASGIApp
    verifier: Verifier
    origins: list[str]
    #: Where an MCP host that uses OAuth learns how to get a token.
    metadata_url: str | None
    metrics: ServerMetrics | None
    #: These serve no data, so they need no token and are not logged.
    public_paths: Collection[str]

    def __post_init__(self) -> None:
        # Any Host must work behind a proxy. Checking the Origin is enough to stop DNS rebinding.
        settings = TransportSecuritySettings(validate_host=False, allowed_origins=self.origins)
        self._origin_check = TransportSecurityMiddleware(settings)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("path", "")
        is_public = path in self.public_paths or path.startswith("/.well-known/")
        if is_public or scope["type"] == "lifespan":
            return await self.app(scope, receive, send)
        observe = self.metrics.observe if self.metrics else None
        with logged_call("mcp" if path == MCP_PATH else "http", observe) as call:

            async def send_with_headers(message: Message) -> None:
                if message["type"] == "http.response.start":
                    self._on_response_start(call, message)
                await send(message)

            try:
                await self._handle(call, scope, receive, send_with_headers)
            except Exception as error:
                call.record_error(failure := http_errors.from_exception(error))
                await failure.response()(scope, receive, send_with_headers)
        return None

    def _on_response_start(self, call: Call, start: Message) -> None:
        headers, url = MutableHeaders(scope=start), self.metadata_url
        headers["X-Trace-Id"] = call.trace_id
        if start["status"] == 401:
            headers["WWW-Authenticate"] = f'Bearer resource_metadata="{url}"' if url else "Bearer"
        if start["status"] >= 400 and call.outcome == "ok":  # FastAPI or the MCP SDK refused it.
            call.record_error(HttpError(start["status"], ""))

    async def _handle(self, call: Call, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        if call.transport == "mcp" and await self._origin_check.validate_request(request):
            hint = "Start the server with --allow-origin to allow it."
            raise HttpError(403, "this origin may not call", hint)
        call.principal = await self._principal(request)
        unread: list[Message] = [{"type": "http.request", "body": await _read_body(receive)}]
        # After the body, the only message that can still arrive is a disconnect.
        call.disconnected = disconnected = asyncio.ensure_future(receive())

        async def replay() -> Message:
            return unread.pop() if unread else await asyncio.shield(disconnected)

        scope.setdefault("state", {})["call"] = call
        try:
            await self.app(scope, replay, send)
        finally:
            disconnected.cancel()

    async def _principal(self, request: Request) -> Principal:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            raise HttpError(401, "a bearer token is required")
        principal = await self.verifier.identify(token.strip())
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
