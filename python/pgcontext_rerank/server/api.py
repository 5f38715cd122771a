"""The HTTP API."""

import json
from decimal import Decimal
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Depends, Request, Response
from fastapi.security import HTTPBearer

from .. import arguments
from ..results import Excerpt, Retrieved
from . import capabilities, editing
from .calls import Call
from .schemas import (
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
from .service import RetrieverService

PAGE_SIZE = 100
LOSSLESS_ENCODER = msgspec.json.Encoder(decimal_format="number")


async def _call(
    request: Request, _: Annotated[object, Depends(HTTPBearer(bearerFormat="JWT"))]
) -> Call:
    """The door has checked the token. The dependency puts it in the OpenAPI document."""
    call: Call = request.state.call
    call.operation = request.scope["endpoint"].__name__
    return call


CurrentCall = Annotated[Call, Depends(_call)]


def _json(text: str) -> Response:
    return Response(text, media_type="application/json", headers={"Cache-Control": "no-store"})


def _lossless_options(body: Invocation, sent: bytes) -> dict[str, Any]:
    """FastAPI reads numbers as floats, and a rounded one would match another row."""
    options = dict(body)
    for field in ("args", "filter"):
        if arguments.as_json(options[field], field):
            value = json.loads(sent, parse_float=Decimal)[field]
            options[field] = msgspec.Raw(LOSSLESS_ENCODER.encode(value))
    return options


def routes(service: RetrieverService) -> APIRouter:
    errors: dict[int | str, dict[str, Any]] = {"4XX": {"model": Problem}, "5XX": {"model": Problem}}
    router = APIRouter(prefix="/api/v1", responses=errors)
    _add_read_routes(router, service)
    _add_edit_routes(router, service)
    return router


def _add_read_routes(router: APIRouter, service: RetrieverService) -> None:
    @router.get("/caller", response_model=Caller)
    async def describe_caller(call: CurrentCall) -> Response:
        return _json(await service.caller(call))

    @router.get("/retrievers", response_model=Listing)
    async def list_retrievers(call: CurrentCall, skip: Skip = 0) -> Response:
        return _json(await service.list_retrievers(call, None, skip, PAGE_SIZE))

    @router.get("/retrievers/search", response_model=Listing)
    async def search_retrievers(call: CurrentCall, q: str = "", skip: Skip = 0) -> Response:
        return _json(await service.list_retrievers(call, q, skip, PAGE_SIZE))

    @router.get("/retrievers/{name}", response_model=Description)
    async def describe_retriever(call: CurrentCall, name: str) -> Response:
        return _json(await service.describe(call, name))

    @router.post("/retrievers/{name}/invoke", response_model=Retrieved)
    async def invoke_retriever(
        call: CurrentCall, request: Request, name: str, body: Invocation | None = None
    ) -> Response:
        options = _lossless_options(body or Invocation(), await request.body())
        return _json(await service.invoke(call, name, **options))

    @router.post("/retrievers/{name}/text", response_model=Excerpt)
    async def fetch_text(call: CurrentCall, name: str, body: Reading) -> Response:
        """It is a POST so that no key is in a URL, which proxies log."""
        return _json(await service.fetch_text(call, name, body.key, body.start, body.max_chars))


def _add_edit_routes(router: APIRouter, service: RetrieverService) -> None:
    @router.post("/retrievers", response_model=Description)
    async def create_or_replace_retriever(call: CurrentCall, body: Registration) -> Response:
        given = body.name, body.definition, body.revision
        return _json(await service.edit(call, editing.register, *given))

    @router.delete("/retrievers/{name}", status_code=204)
    async def drop_retriever(call: CurrentCall, name: str) -> None:
        await service.edit(call, editing.drop_retriever, name)

    @router.post("/retrievers/{name}/certify", response_model=Description)
    async def certify_retriever(
        call: CurrentCall, name: str, body: Certification | None = None
    ) -> Response:
        body = body or Certification()
        return _json(await service.edit(call, editing.certify, name, body.status, body.revision))

    @router.post("/retrievers/{name}/decertify", response_model=Description)
    async def decertify_retriever(call: CurrentCall, name: str) -> Response:
        return _json(await service.edit(call, editing.decertify, name))

    @router.get("/choices", response_model=Choices)
    async def list_choices(call: CurrentCall) -> Response:
        """What this role may make a search or a retriever of."""
        return _json(await service.edit(call, capabilities.choices))

    @router.post("/searches", response_model=Description)
    async def create_or_replace_search(call: CurrentCall, body: NamedSearch) -> Response:
        given = body.name, body.model_extra, body.revision
        return _json(await service.edit(call, editing.create_search, *given))

    @router.patch("/searches/{name}", response_model=Description)
    async def alter_search(call: CurrentCall, name: str, body: SearchChanges) -> Response:
        return _json(
            await service.edit(call, editing.alter_search, name, body.model_extra, body.revision)
        )

    @router.get("/searches/{name}", response_model=NamedSearch)
    async def describe_search(call: CurrentCall, name: str) -> Response:
        return _json(await service.edit(call, editing.search_settings, name))

    @router.delete("/searches/{name}", status_code=204)
    async def drop_search(call: CurrentCall, name: str) -> None:
        await service.edit(call, editing.drop_search, name)
