"""The HTTP front: the API, with MCP and the console beside it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from importlib.resources import files
from typing import Annotated, Any

import psycopg
from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from mcp.server.mcpserver import Context
from mcp.server.transport_security import TransportSecuritySettings
from starlette.exceptions import HTTPException

from ..errors import RerankError, hint_of, primary_message
from ..results import Retrieved
from . import tools
from .database import Database
from .door import Door, problem
from .shapes import (
    Certification,
    Description,
    Invocation,
    Listing,
    Problem,
    Registration,
    Skip,
    name_the_fields,
)
from .tokens import Caller, Verifier

# By SQLSTATE, then by its class.
STATUSES = {
    "42501": 403,
    "42704": 404,
    "42703": 400,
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
CONSOLE = {
    "/": ("index.html", "text/html"),
    "/console.js": ("console.js", "text/javascript"),
    "/console.css": ("console.css", "text/css"),
}
CONSOLE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'; form-action 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


async def _identity(
    request: Request, _: Annotated[object, Depends(HTTPBearer(bearerFormat="JWT"))]
) -> Caller:
    """The door has checked the token. The dependency puts it in the OpenAPI document."""
    identity: Caller = request.state.identity
    return identity


def _agent_identity(context: Context) -> Caller:
    assert context.request_context.request is not None
    identity: Caller = context.request_context.request.state.identity
    return identity


Who = Annotated[Caller, Depends(_identity)]


def _json(text: str) -> Response:
    return Response(text, media_type="application/json", headers={"Cache-Control": "no-store"})


def _routes(database: Database) -> APIRouter:
    errors: dict[int | str, dict[str, Any]] = {"4XX": {"model": Problem}, "5XX": {"model": Problem}}
    router = APIRouter(prefix="/api/v1/retrievers", responses=errors)

    @router.get("", response_model=Listing)
    async def list_retrievers(who: Who, skip: Skip = 0) -> Response:
        return _json(await database.search(who, None, skip))

    @router.get("/search", response_model=Listing)
    async def search_retrievers(who: Who, q: str = "", skip: Skip = 0) -> Response:
        return _json(await database.search(who, q, skip))

    @router.post("", response_model=Description)
    async def create_or_replace_retriever(who: Who, body: Registration) -> Response:
        return _json(
            await database.change(
                who, lambda own, session: own.register(session, body.name, body.definition)
            )
        )

    @router.get("/{name}", response_model=Description)
    async def describe_retriever(who: Who, name: str) -> Response:
        return _json(await database.describe(who, name))

    @router.delete("/{name}", status_code=204)
    async def drop_retriever(who: Who, name: str) -> None:
        await database.change(who, lambda own, session: own.drop(session, name))

    @router.post("/{name}/invoke", response_model=Retrieved)
    async def invoke_retriever(who: Who, name: str, body: Invocation | None = None) -> Response:
        body = body or Invocation()
        return _json(
            await database.invoke(who, name, body.args, max_rows=body.max_rows, rerank=body.rerank)
        )

    @router.post("/{name}/certify", response_model=Description)
    async def certify_retriever(who: Who, name: str, body: Certification | None = None) -> Response:
        body = body or Certification()
        return _json(
            await database.change(
                who, lambda own, session: own.certify(session, name, body.status, body.revision)
            )
        )

    @router.post("/{name}/decertify", response_model=Description)
    async def decertify_retriever(who: Who, name: str) -> Response:
        return _json(await database.change(who, lambda own, session: own.decertify(session, name)))

    return router


async def _console(request: Request) -> Response:
    name, media_type = CONSOLE[request.scope["path"]]
    content = files(__package__).joinpath("console", name).read_bytes()
    return Response(content, media_type=media_type, headers=CONSOLE_HEADERS)


def _status(sqlstate: str) -> int:
    return STATUSES.get(sqlstate) or STATUSES.get(sqlstate[:2], 500)


async def _explain(_: Request, error: Exception) -> Response:
    if isinstance(error, RerankError):
        return problem(
            502 if error.by_reranker else _status(error.sqlstate),
            str(error),
            error.sqlstate,
            error.hint,
        )
    if isinstance(error, psycopg.Error) and error.sqlstate:
        return problem(
            _status(error.sqlstate), primary_message(error), error.sqlstate, hint_of(error)
        )
    if isinstance(error, RequestValidationError):
        return problem(
            400, name_the_fields(error.errors()), hint="Send JSON, as /openapi.json describes."
        )
    if isinstance(error, HTTPException):
        return problem(error.status_code, error.detail)
    return problem(503, "the database is unavailable")


def build(database: Database, verifier: Verifier) -> FastAPI:
    agents = tools.build(database, _agent_identity)
    agents_app = agents.streamable_http_app(
        stateless_http=True,
        json_response=True,
        # A rebound name gains nothing without a token, and a proxy's own name must work.
        transport_security=TransportSecuritySettings(enable_dns_rebinding_protection=False),
    )

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with database.opened(), agents.session_manager.run():
            yield

    # FastAPI's own documentation pages load outside assets.
    app = FastAPI(
        title="pgcontext-rerank",
        version=version("pgcontext-rerank"),
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
    )
    app.include_router(_routes(database))
    app.router.routes.extend(agents_app.routes)
    for path in CONSOLE:
        app.add_api_route(path, _console, include_in_schema=False)
    for kind in (RerankError, psycopg.Error, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _explain)
    app.add_middleware(Door, verifier=verifier)
    return app
