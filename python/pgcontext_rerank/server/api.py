"""The HTTP API."""

import json
from decimal import Decimal
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Depends, Request, Response
from fastapi.security import HTTPBearer

from .. import arguments
from ..results import Excerpt, Retrieved
from . import editing, offers
from .calls import Call
from .database import Database
from .shapes import (
    Caller,
    Certification,
    Choices,
    Description,
    Invocation,
    Listing,
    NamedSearch,
    Problem,
    Reading,
    Registration,
    SearchChanges,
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
    router = APIRouter(prefix="/api/v1", responses=errors)
    _add_reading(router, database)
    _add_editing(router, database)
    return router


def _add_reading(router: APIRouter, database: Database) -> None:
    @router.get("/caller", response_model=Caller)
    async def describe_caller(call: ThisCall) -> Response:
        return _json(await database.caller(call))

    @router.get("/retrievers", response_model=Listing)
    async def list_retrievers(call: ThisCall, skip: Skip = 0) -> Response:
        return _json(await database.page(call, None, skip, PAGE_SIZE))

    @router.get("/retrievers/search", response_model=Listing)
    async def search_retrievers(call: ThisCall, q: str = "", skip: Skip = 0) -> Response:
        return _json(await database.page(call, q, skip, PAGE_SIZE))

    @router.get("/retrievers/{name}", response_model=Description)
    async def describe_retriever(call: ThisCall, name: str) -> Response:
        return _json(await database.describe(call, name))

    @router.post("/retrievers/{name}/invoke", response_model=Retrieved)
    async def invoke_retriever(
        call: ThisCall, request: Request, name: str, body: Invocation | None = None
    ) -> Response:
        options = _with_every_digit(body or Invocation(), await request.body())
        return _json(await database.invoke(call, name, **options))

    @router.post("/retrievers/{name}/text", response_model=Excerpt)
    async def fetch_text(call: ThisCall, name: str, body: Reading) -> Response:
        """It is a POST so that no key is in a URL, which proxies log."""
        return _json(await database.fetch_text(call, name, body.key, body.start, body.max_chars))


def _add_editing(router: APIRouter, database: Database) -> None:
    @router.post("/retrievers", response_model=Description)
    async def create_or_replace_retriever(call: ThisCall, body: Registration) -> Response:
        given = body.name, body.definition, body.revision
        return _json(await database.edit(call, editing.register, *given))

    @router.delete("/retrievers/{name}", status_code=204)
    async def drop_retriever(call: ThisCall, name: str) -> None:
        await database.edit(call, editing.drop_retriever, name)

    @router.post("/retrievers/{name}/certify", response_model=Description)
    async def certify_retriever(
        call: ThisCall, name: str, body: Certification | None = None
    ) -> Response:
        body = body or Certification()
        return _json(await database.edit(call, editing.certify, name, body.status, body.revision))

    @router.post("/retrievers/{name}/decertify", response_model=Description)
    async def decertify_retriever(call: ThisCall, name: str) -> Response:
        return _json(await database.edit(call, editing.decertify, name))

    @router.get("/choices", response_model=Choices)
    async def list_choices(call: ThisCall) -> Response:
        """What this role may make a search or a retriever of."""
        return _json(await database.edit(call, offers.choices))

    @router.post("/searches", response_model=Description)
    async def create_or_replace_search(call: ThisCall, body: NamedSearch) -> Response:
        given = body.name, body.model_extra, body.revision
        return _json(await database.edit(call, editing.create_search, *given))

    @router.patch("/searches/{name}", response_model=Description)
    async def alter_search(call: ThisCall, name: str, body: SearchChanges) -> Response:
        return _json(
            await database.edit(call, editing.alter_search, name, body.model_extra, body.revision)
        )

    @router.get("/searches/{name}", response_model=NamedSearch)
    async def describe_search(call: ThisCall, name: str) -> Response:
        return _json(await database.edit(call, editing.search_settings, name))

    @router.delete("/searches/{name}", status_code=204)
    async def drop_search(call: ThisCall, name: str) -> None:
        await database.edit(call, editing.drop_search, name)
