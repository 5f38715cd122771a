"""What every request to the API or to MCP passes first: a token, and a bound on its body."""

import asyncio
import dataclasses
import logging

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .tokens import BadToken, Verifier

MAX_BODY_BYTES = 1024 * 1024
BODY_SECONDS = 30
# The console's files and the API's description hold no data.
OPEN_PATHS = ("/", "/console.js", "/console.css", "/openapi.json")


def problem(
    status: int, message: str, code: str | None = None, hint: str | None = None
) -> JSONResponse:
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else None
    return JSONResponse({"code": code, "message": message, "hint": hint}, status, headers)


class Door:
    def __init__(self, app: ASGIApp, verifier: Verifier) -> None:
        self._app = app
        self._verifier = verifier

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or scope["path"] in OPEN_PATHS:
            return await self._app(scope, receive, send)
        scheme, _, token = Headers(scope=scope).get("Authorization", "").partition(" ")
        try:
            if scheme.lower() != "bearer":
                raise BadToken("a bearer token is required")
            identity = await self._verifier.identify(token.strip())
        except BadToken as error:
            return await problem(401, str(error))(scope, receive, send)
        try:
            body = await asyncio.wait_for(_read_body(receive), BODY_SECONDS)
        except TimeoutError:
            return await problem(408, "the body came too slowly")(scope, receive, send)
        if body is None:
            return None
        if len(body) > MAX_BODY_BYTES:
            return await problem(413, f"the body is larger than {MAX_BODY_BYTES} bytes")(
                scope, receive, send
            )

        unread: list[Message] = [{"type": "http.request", "body": body}]
        left = asyncio.ensure_future(receive())  # All that can still come is a disconnect.

        async def replay() -> Message:
            return unread.pop() if unread else await asyncio.shield(left)

        scope.setdefault("state", {})["identity"] = dataclasses.replace(identity, left=left)
        try:
            return await self._app(scope, replay, send)
        except Exception as error:  # Only its kind is logged: its message could quote the request.
            logging.getLogger(__name__).error("a request failed with %s", type(error).__name__)
            return await problem(500, "internal error")(scope, receive, send)
        finally:
            left.cancel()


async def _read_body(receive: Receive) -> bytes | None:
    """The body, or enough of it to pass the bound. None if the client left."""
    body = bytearray()
    while (message := await receive())["type"] == "http.request":
        body += message.get("body", b"")
        if len(body) > MAX_BODY_BYTES or not message.get("more_body"):
            return bytes(body)
    return None
