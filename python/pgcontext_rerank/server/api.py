"""The HTTP API."""

import json
from decimal import Decimal
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Depends, Request, Response
from fastapi.security import HTTPBearer

from .. import arguments
from ..results import Excerpt, Retrieved
from . import capabilities, editing, schemas
from .calls import Call
from .schemas import Certification, Description, Invocation, Listing, NamedSearch, Skip
from .service import RetrieverService

PAGE_SIZE = 100
LOSSLESS_ENCODER = msgspec.json.Encoder(decimal_format="number")


async def _call(
    request: Request, _: Annotated[object, Depends(HTTPBearer(bearerFormat="JWT"))]
) -> Call:
    """Return the current call. HTTPBearer only documents what AuthMiddleware has checked."""
    call: Call = request.state.call
    call.operation = request.scope["endpoint"].__name__
    return call


CurrentCall = Annotated[Call, Depends(_call)]


def _json(text: str) -> Response:
    return Response(text, media_type="application/json", headers={"Cache-Control": "no-store"})


def _lossless_options(body: Invocation, sent: bytes) -> dict[str, Any]:
    """Parse `args` and `filter` again, because FastAPI's rounded floats could match other rows."""
    options = dict(body)
    for field in ("args", "filter"):
        if arguments.as_json(options[field], field):
            value = json.loads(sent, parse_float=Decimal)[field]
            options[field] = msgspec.Raw(LOSSLESS_ENCODER.encode(value))
    return options


def routes(service: RetrieverService) -> APIRouter:
    error = {"model": schemas.Problem}
    router = APIRouter(prefix="/api/v1", responses={"4XX": error, "5XX": error})
    _add_read_routes(router, service)
    _add_edit_routes(router, service)
    return router


def _add_read_routes(router: APIRouter, service: RetrieverService) -> None:
    @router.get("/caller", response_model=schemas.Caller)
    async def describe_caller(call: CurrentCall) -> Response:
        return _json(await service.caller(call))

    @router.get("/retrievers", response_model=Listing)
    async def list_retrievers(call: CurrentCall, skip: Skip = 0) -> Response:
        return _json(await service.list_page(call, None, skip, PAGE_SIZE))

    @router.get("/retrievers/search", response_model=Listing)
    async def search_retrievers(call: CurrentCall, q: str = "", skip: Skip = 0) -> Response:
        return _json(await service.list_page(call, q, skip, PAGE_SIZE))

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
    async def fetch_text(call: CurrentCall, name: str, body: schemas.Reading) -> Response:
        """Return part of a row's text. It is a POST to keep keys out of URLs, which proxies log."""
        return _json(await service.fetch_text(call, name, body.key, body.start, body.max_chars))


def _add_edit_routes(router: APIRouter, service: RetrieverService) -> None:
    @router.post("/retrievers", response_model=Description)
    async def create_or_replace_retriever(
        call: CurrentCall, body: schemas.Registration
    ) -> Response:
        given = body.name, body.definition, body.revision
        return _json(await service.edit(call, editing.register, *given))

    @router.delete("/retrievers/{name}", status_code=204)
    async def drop_retriever(call: CurrentCall, name: str) -> None:
        await service.edit(call, editing.drop, name, "retriever")

    @router.post("/retrievers/{name}/certify", response_model=Description)
    async def certify_retriever(
        call: CurrentCall, name: str, body: Certification | None = None
    ) -> Response:
        body = body or Certification()
        return _json(await service.edit(call, editing.certify, name, body.status, body.revision))

    @router.post("/retrievers/{name}/decertify", response_model=Description)
    async def decertify_retriever(call: CurrentCall, name: str) -> Response:
        return _json(await service.edit(call, editing.decertify, name))

    @router.get("/choices", response_model=schemas.Choices)
    async def list_choices(call: CurrentCall) -> Response:
        """List what this role can use to create a search or a retriever."""
        return _json(await service.edit(call, capabilities.choices))

    @router.post("/searches", response_model=Description)
    async def create_or_replace_search(call: CurrentCall, body: NamedSearch) -> Response:
        given = body.name, body.model_extra, body.revision
        return _json(await service.edit(call, editing.create_search, *given))

    @router.patch("/searches/{name}", response_model=Description)
    async def alter_search(call: CurrentCall, name: str, body: schemas.SearchChanges) -> Response:
        given = name, body.model_extra, body.revision
        return _json(await service.edit(call, editing.alter_search, *given))

    @router.get("/searches/{name}", response_model=NamedSearch)
    async def describe_search(call: CurrentCall, name: str) -> Response:
        return _json(await service.edit(call, editing.search_settings, name))

    @router.delete("/searches/{name}", status_code=204)
    async def drop_search(call: CurrentCall, name: str) -> None:
        await service.edit(call, editing.drop, name, "search")
