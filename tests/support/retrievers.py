"""A retriever over support/schema.sql."""

from .sql import QUERY, call

KEYWORD = {
    "name": "keyword",
    "sql": "SELECT id, 1.0 / id FROM public.docs"
    " WHERE to_tsvector('english', body) @@ pgcontext.any_words('english', ${q}) ORDER BY id DESC LIMIT ${k}",
}
DEFINITION = {
    "description": "Help-centre articles",
    "synonyms": ["support docs"],
    "collection": "docs",
    "source": "body",
    "columns": ["title", "attrs"],
    "params": [
        {"name": "q", "type": "STRING", "required": True},
        {"name": "k", "type": "INT", "default": 50},
    ],
    "query_param": "q",
    "branches": [KEYWORD],
    "rerank": {"reranker": "r"},
}


def definition(**changes):
    """None removes a field."""
    return {key: value for key, value in (DEFINITION | changes).items() if value is not None}


def define(connection, name="help", **changes):
    return call(connection, "register_retriever", retriever=name, definition=definition(**changes))


def branch(sql, name="only", **more):
    return {"name": name, "sql": sql} | more


def retrieve(connection, args=None, **options):
    return call(
        connection,
        "retrieve",
        **{"retriever": "help", "args": {"q": QUERY} if args is None else args} | options,
    )


def found(answer):
    return [row["key"] for row in answer["rows"]]
