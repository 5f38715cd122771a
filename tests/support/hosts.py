"""Running the engine in this process, over psycopg, behind the same calls as the SQL functions.

Definitions come from the extension's tables, so a test sets up once and runs on either host.
"""

import json
from collections import namedtuple
from contextlib import contextmanager
from types import SimpleNamespace

import psycopg

from pgcontext_engine.errors import Refusal
from pgcontext_engine.host import Host
from pgcontext_engine.ranking import rerank as ranking
from pgcontext_engine.search import reading_on
from pgcontext_engine.search import retrieve as retrieving
from pgcontext_extension.registry import Registry
from pgcontext_rerank.session import ClientSession

Row = namedtuple("Row", "key rank score input_rank truncated model status degraded_reason")
Hit = namedtuple("Hit", "rank key score passage passage_start columns status degraded_reason")
Document = namedtuple("Document", "original_index document score")


class Refused(psycopg.Error):
    """A refusal, with the fields that it has when PostgreSQL raises it."""

    diag = None

    def __init__(self, refusal):
        super().__init__(str(refusal))
        self.sqlstate = refusal.sqlstate
        self.diag = SimpleNamespace(
            message_primary=str(refusal),
            message_hint=refusal.hint,
            constraint_name="reranker" if refusal.by_reranker else None,
        )


@contextmanager
def host_on(connection):
    session = ClientSession(connection)
    try:
        yield Host(session, Registry(session))
    except Refusal as refusal:
        raise Refused(refusal) from None


def as_json(value):
    return None if value is None else json.dumps(value)


def as_text(key):
    """As the SQL function's wrapper passes it on."""
    if isinstance(key, psycopg.types.json.Jsonb):
        return json.dumps(key.obj)
    return key if key is None or isinstance(key, list) else str(key)


def rerank(connection, collection, source_name, query, keys, filter=None, **options):
    texts = keys and list(map(as_text, keys))
    with host_on(connection) as host:
        rows, *outcome, _, _, _ = ranking.rerank(
            host, collection, source_name, query, texts, as_json(filter), ranking.Options(**options)
        )
    positions = [row.candidate.position for row, _ in rows]
    given = [getattr(keys[position - 1], "obj", keys[position - 1]) for position in positions]
    return [
        Row(key, rank, score, position, row.truncated, *outcome)
        for rank, (key, position, (row, score)) in enumerate(
            zip(given, positions, rows, strict=True), 1
        )
    ]


def rerank_texts(connection, query, documents, **options):
    with host_on(connection) as host:
        rows = ranking.rerank_texts(host, query, documents, ranking.Options(**options)).rows
    return [
        Document(row.candidate.position, documents[row.candidate.position - 1], score)
        for row, score in rows
    ]


def retrieve(connection, retriever, args=None, filter=None, **options):
    request = retrieving.Request(retriever, as_json(args), filter_json=as_json(filter), **options)
    with host_on(connection) as host:
        return json.loads(retrieving.retrieve(host, request).as_json())


def search(connection, search, question, top_n=10, filter=None, vector=None, **options):
    request = retrieving.Request(search, None, top_n, as_json(filter), **options)
    with host_on(connection) as host:
        answer = retrieving.search(host, question, vector, request)
    rows = json.loads(answer.as_json())["rows"]
    return [Hit(*(row[field] for field in Hit._fields[:-2]), *answer.summary) for row in rows]


def fetch_text(connection, retriever, key, start=0, max_chars=8000):
    with host_on(connection) as host:
        return reading_on.fetch_text(host, retriever, key, start, max_chars)


#: The functions that run here rather than in the server. The fixture `host` fills it.
IN_THIS_PROCESS = {}
FUNCTIONS = {each.__name__: each for each in (rerank, rerank_texts, retrieve, search, fetch_text)}
