"""Calling the extension as a client does."""

from contextlib import contextmanager

import psycopg
import pytest
from psycopg.types.json import Jsonb

from .hosts import in_this_process

QUERY = "refunds take"
SENTINEL = "s3ntinel"
JSON_ARGUMENTS = {
    "candidates",
    "filter",
    "response",
    "line",
    "rankings",
    "weights",
    "args",
    "definition",
    "settings",
}


class Raw(str):
    """JSON text to send as it is."""


def one(connection, sql, *arguments):
    return connection.execute(sql, arguments or None).fetchone()[0]


def column(connection, sql, *arguments):
    return [row[0] for row in connection.execute(sql, arguments or None)]


def invocation(function, arguments):
    named = ", ".join(f"{name} => %({name})s" for name in arguments)
    bound = {
        name: Jsonb(value, dumps=str if isinstance(value, Raw) else None)
        if name in JSON_ARGUMENTS and value is not None
        else value
        for name, value in arguments.items()
    }
    return f"SELECT * FROM pgcontext.{function}({named})", bound


def call(connection, function, /, **arguments):
    if replacement := in_this_process(connection, function):
        return replacement(connection, **arguments)
    return connection.execute(*invocation(function, arguments)).fetchone()[0]


def call_rows(connection, function, /, **arguments):
    if replacement := in_this_process(connection, function):
        return replacement(connection, **arguments)
    with connection.cursor(row_factory=psycopg.rows.namedtuple_row) as cursor:
        return cursor.execute(*invocation(function, arguments)).fetchall()


def prepare(connection, candidates=(1, 2, 3), **overrides):
    arguments = {
        "collection": "docs",
        "source_name": "body",
        "query": QUERY,
        "candidates": candidates,
        "model": "fixture",
        "model_revision": 7,
        "ttl_millis": 60000,
    }
    return call(connection, "prepare_semantic_rerank", **arguments | overrides)


def respond(envelope, scores=None):
    """A valid response. By default it reverses the order."""
    if scores is None:
        ids = [each["occurrence_id"] for each in envelope["candidates"]]
        scores = {occurrence: place / 1000 for place, occurrence in enumerate(ids)}
    return {
        **{
            field: envelope[field] for field in ("version", "request_id", "model", "model_revision")
        },
        "scores": [{"occurrence_id": key, "score": score} for key, score in scores.items()],
    }


def finalize(connection, envelope, **answer):
    answer = answer or {"response": respond(envelope)}
    return call(connection, "finalize_semantic_rerank", request_id=envelope["request_id"], **answer)


def keys(result):
    return [row["source_key"] for row in result["results"]]


def texts(envelope):
    return [each["text"] for each in envelope["candidates"]]


def make_collection(owner, name, columns, rows=None):
    """A table that readers may read whole, registered with its `body` as the source."""
    owner.execute(f"CREATE TABLE {name} ({columns}); GRANT SELECT ON {name} TO readers")
    if rows:
        owner.execute(f"INSERT INTO {name} {rows}")
    call(owner, "create_collection", collection=name, source_table=name)
    call(
        owner,
        "register_semantic_rerank_source",
        collection=name,
        source_name="body",
        text_column="body",
    )


@contextmanager
def refused(sqlstate, mentioning=""):
    """Expect one of the extension's errors: coded, with a hint, and free of content."""
    with pytest.raises(psycopg.Error) as caught:
        yield caught
    error = caught.value
    assert error.sqlstate == sqlstate, str(error)
    assert mentioning in error.diag.message_primary
    assert error.diag.message_hint
    assert SENTINEL not in str(error)


def rerank(connection, keys=(1, 2, 3), **overrides):
    # PostgreSQL types the result by the fourth argument, even when they are all named.
    arguments = {
        "collection": "docs",
        "source_name": "body",
        "query": QUERY,
        "keys": keys and list(keys),
        "reranker": "r",
    }
    return call_rows(connection, "rerank", **arguments | overrides)


def order(rows):
    return [row.key for row in rows]


def register(admin, address, **options):
    call(admin, "register_reranker", **{"reranker": "r", "address": address} | options)
