"""The API's routes that list and run retrievers."""

import json
from decimal import Decimal
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Depends, Request, Response
from fastapi.security import HTTPBearer

from pgcontext_engine.retrievers.index_state import IndexState

from .. import arguments
from ..results import Excerpt, Retrieved
from .calls import Call
from .schemas import Caller, Description, Invocation, Listing, Reading, Skip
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


def json_response(text: str) -> Response:
    return Response(text, media_type="application/json", headers={"Cache-Control": "no-store"})


def _lossless_options(body: Invocation, sent: bytes) -> dict[str, Any]:
    """Parse `args` and `filter` again, because FastAPI's rounded floats could match other rows."""
    options = dict(body)
    for field in ("args", "filter"):
        if arguments.as_json(options[field], field):
            value = json.loads(sent, parse_float=Decimal)[field]
            options[field] = msgspec.Raw(LOSSLESS_ENCODER.encode(value))
    return options


def add_routes(router: APIRouter, service: RetrieverService) -> None:
    @router.get("/caller", response_model=Caller)
    async def describe_caller(call: CurrentCall) -> Response:
        return json_response(await service.caller(call))

    @router.get("/retrievers", response_model=Listing)
    async def list_retrievers(call: CurrentCall, skip: Skip = 0) -> Response:
        return json_response(await service.list_page(call, None, skip, PAGE_SIZE))

    @router.get("/retrievers/search", response_model=Listing)
    async def search_retrievers(call: CurrentCall, q: str = "", skip: Skip = 0) -> Response:
        return json_response(await service.list_page(call, q, skip, PAGE_SIZE))

    @router.get("/retrievers/{name}", response_model=Description)
    async def describe_retriever(call: CurrentCall, name: str) -> Response:
        return json_response(await service.describe(call, name))

    @router.get("/retrievers/{name}/index", response_model=IndexState)
    async def describe_index(call: CurrentCall, name: str) -> Response:
        return json_response(await service.index_state(call, name))

    @router.post("/retrievers/{name}/invoke", response_model=Retrieved)
    async def invoke_retriever(
        call: CurrentCall, request: Request, name: str, body: Invocation | None = None
    ) -> Response:
        options = _lossless_options(body or Invocation(), await request.body())
        return json_response(await service.invoke(call, name, **options))

    @router.post("/retrievers/{name}/text", response_model=Excerpt)
    async def fetch_text(call: CurrentCall, name: str, body: Reading) -> Response:
        """Return part of a row's text. It is a POST to keep keys out of URLs, which proxies log."""
        return json_response(await service.fetch_text(call, name, **dict(body)))
