"""Running a retriever that is registered in the extension."""

from collections.abc import Mapping
from typing import Any, TypedDict, Unpack

from . import arguments
from .backends.extension import ExtensionBackend
from .database import threads
from .database.session import ClientSession
from .results import Retrieved, decode


class RetrieveOptions(TypedDict, total=False):
    """The named arguments of pgcontext.retrieve(), and `skip`. None leaves one at its default."""

    max_rows: int | None
    filter: Mapping[str, Any] | None
    skip: int | None
    timeout_millis: int | None
    revision: int | None
    rerank: bool | None
    rerank_depth: int | None
    require_row_security: bool | None


def retrieve(
    connection: Any,
    name: str,
    args: Mapping[str, Any] | None = None,
    **options: Unpack[RetrieveOptions],
) -> Retrieved:
    """Run a named search, as the connection's role."""
    arguments.check_options(options, RetrieveOptions.__optional_keys__)
    request = arguments.request(name, args, **options)
    return decode(ExtensionBackend().retrieve(ClientSession.on(connection), request), Retrieved)


async def retrieve_async(
    connection: Any,
    name: str,
    args: Mapping[str, Any] | None = None,
    **options: Unpack[RetrieveOptions],
) -> Retrieved:
    """As `retrieve`. Cancelling the task cancels the query."""
    arguments.check_options(options, RetrieveOptions.__optional_keys__)
    request = arguments.request(name, args, **options)
    answer = await threads.run(
        connection, None, lambda session: ExtensionBackend().retrieve(session, request)
    )
    return decode(answer, Retrieved)
