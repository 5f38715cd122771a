"""The HTTP API."""

import json
from decimal import Decimal
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Depends, Request, Response
from fastapi.security import HTTPBearer

from .. import arguments
from ..results import Excerpt, Retrieved
from .calls import Call
from .database import Database
from .shapes import (
    Certification,
    Description,
    Invocation,
    Listing,
    Problem,
    Reading,
    Registration,
    Skip,
)

PAGE_SIZE = 100
EXACTLY = msgspec.json.Encoder(decimal_format="number")


async def _call(
    request: Request, _: Annotated[object, Depends(HTTPBearer(bearerFormat="JWT"))]
) -> Call:
    """The door has checked the token. The dependency puts it in the OpenAPI document."""
    call: Call = request.state.call
    call.operation = request.scope["endpoint"].__name__
    return call


ThisCall = Annotated[Call, Depends(_call)]


def _json(text: str) -> Response:
    return Response(text, media_type="application/json", headers={"Cache-Control": "no-store"})


def _with_every_digit(body: Invocation, sent: bytes) -> dict[str, Any]:
    """FastAPI reads numbers as floats, and a rounded one would match another row."""
    options = dict(body)
    for field in ("args", "filter"):
        if arguments.as_json(options[field], field):
            value = json.loads(sent, parse_float=Decimal)[field]
            options[field] = msgspec.Raw(EXACTLY.encode(value))
    return options


def routes(database: Database) -> APIRouter:
    errors: dict[int | str, dict[str, Any]] = {"4XX": {"model": Problem}, "5XX": {"model": Problem}}
    router = APIRouter(prefix="/api/v1/retrievers", responses=errors)

    @router.get("", response_model=Listing)
    async def list_retrievers(call: ThisCall, skip: Skip = 0) -> Response:
        return _json(await database.page(call, None, skip, PAGE_SIZE))

    @router.get("/search", response_model=Listing)
    async def search_retrievers(call: ThisCall, q: str = "", skip: Skip = 0) -> Response:
        return _json(await database.page(call, q, skip, PAGE_SIZE))

    @router.post("", response_model=Description)
    async def create_or_replace_retriever(call: ThisCall, body: Registration) -> Response:
        given = body.name, body.definition, body.revision
        return _json(
            await database.change(call, body.name, lambda it, own: it.register(own, *given))
        )

    @router.get("/{name}", response_model=Description)
    async def describe_retriever(call: ThisCall, name: str) -> Response:
        return _json(await database.describe(call, name))

    @router.delete("/{name}", status_code=204)
    async def drop_retriever(call: ThisCall, name: str) -> None:
        await database.change(call, name, lambda it, own: it.drop(own, name))

    @router.post("/{name}/invoke", response_model=Retrieved)
    async def invoke_retriever(
        call: ThisCall, request: Request, name: str, body: Invocation | None = None
    ) -> Response:
        options = _with_every_digit(body or Invocation(), await request.body())
        return _json(await database.invoke(call, name, **options))

    @router.post("/{name}/text", response_model=Excerpt)
    async def fetch_text(call: ThisCall, name: str, body: Reading) -> Response:
        """It is a POST so that no key is in a URL, which proxies log."""
        return _json(await database.fetch_text(call, name, body.key, body.start, body.max_chars))

    @router.post("/{name}/certify", response_model=Description)
    async def certify_retriever(
        call: ThisCall, name: str, body: Certification | None = None
    ) -> Response:
        body = body or Certification()
        given = name, body.status, body.revision
        return _json(await database.change(call, name, lambda it, own: it.certify(own, *given)))

    @router.post("/{name}/decertify", response_model=Description)
    async def decertify_retriever(call: ThisCall, name: str) -> Response:
        return _json(await database.change(call, name, lambda it, own: it.decertify(own, name)))

    return router
