"""Running a retriever that is registered in the extension."""

from collections.abc import Mapping
from typing import Any, TypedDict, Unpack

from . import arguments
from .database import threads
from .database.session import ClientSession
from .registered import Registered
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
    return decode(Registered().ask(ClientSession.on(connection), request), Retrieved)


async def retrieve_async(
    connection: Any,
    name: str,
    args: Mapping[str, Any] | None = None,
    **options: Unpack[RetrieveOptions],
) -> Retrieved:
    """As `retrieve`. Cancelling the task cancels the query."""
    arguments.check_options(options, RetrieveOptions.__optional_keys__)
    request = arguments.request(name, args, **options)
    answer = await threads.run(connection, None, lambda session: Registered().ask(session, request))
    return decode(answer, Retrieved)
