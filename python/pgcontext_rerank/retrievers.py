"""Running a retriever."""

from collections.abc import Mapping
from typing import Any, TypedDict, Unpack

import msgspec
import psycopg

from .results import Retrieved
from .statements import Statement, as_json, check_options, fetch, fetch_async


class Options(TypedDict, total=False):
    """The named arguments of pgcontext.retrieve(). None leaves one at its default."""

    max_rows: int | None
    filter: Mapping[str, Any] | None
    timeout_millis: int | None
    revision: int | None
    rerank: bool | None
    rerank_depth: int | None
    require_row_security: bool | None


def statement(name: str, args: object, options: Options) -> Statement:
    check_options(options, Options.__optional_keys__)
    named = {
        **options,
        "args": as_json(args, "args"),
        "filter": as_json(options.get("filter"), "filter"),
    }
    given = {key: value for key, value in named.items() if value is not None}
    more = "".join(f", {key} => %({key})s" for key in given)
    return f"SELECT pgcontext.retrieve(%(name)s{more})::pg_catalog.text", given | {"name": name}


def retrieve(
    connection: psycopg.Connection[Any],
    name: str,
    args: Mapping[str, Any] | None = None,
    **options: Unpack[Options],
) -> Retrieved:
    """Run a named search, as the connection's role."""
    return msgspec.json.decode(fetch(connection, statement(name, args, options)), type=Retrieved)


async def retrieve_async(
    connection: psycopg.AsyncConnection[Any],
    name: str,
    args: Mapping[str, Any] | None = None,
    **options: Unpack[Options],
) -> Retrieved:
    """As `retrieve`. Cancelling the task cancels the query."""
    return msgspec.json.decode(
        await fetch_async(connection, statement(name, args, options)), type=Retrieved
    )
