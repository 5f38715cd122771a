"""Running the engine in this process, over psycopg, behind the same calls as the SQL functions.

A test sets up once, in SQL, and runs on either host. Retrievers and searches then run from a file
that says the same. `rerank` has no such form, so its definitions come from the extension's tables.
A connection carries its host in the attribute `client_host`, which the fixture `connect` sets.
"""

import json
from collections import namedtuple
from contextlib import contextmanager
from types import SimpleNamespace

import psycopg

from pgcontext_engine.host import Host, new_request_id
from pgcontext_engine.ranking import rerank as ranking
from pgcontext_extension.registry import Registry
from pgcontext_rerank import arguments
from pgcontext_rerank.backends import TextRequest
from pgcontext_rerank.backends.standalone import config_file
from pgcontext_rerank.database.session import ClientSession
from pgcontext_rerank.errors import RerankError, hint_of, translated

from . import configs

Row = namedtuple("Row", "key rank score input_rank truncated model status degraded_reason")
Hit = namedtuple("Hit", "rank key score passage passage_start columns status degraded_reason")
Document = namedtuple("Document", "original_index document score")


class Refused(psycopg.Error):
    """A refusal, with the fields that it has when PostgreSQL raises it."""

    diag = None

    def __init__(self, error):
        super().__init__(str(error))
        self.sqlstate = error.sqlstate
        self.diag = SimpleNamespace(
            message_primary=str(error),
            message_hint=error.hint if isinstance(error, RerankError) else hint_of(error),
            constraint_name="reranker" if getattr(error, "by_reranker", False) else None,
        )


@contextmanager
def as_in_sql():
    try:
        with translated():
            yield
    except (RerankError, psycopg.Error) as error:
        raise Refused(error) from None


@contextmanager
def host_on(connection):
    session = ClientSession.on(connection)
    with as_in_sql():
        yield Host(session, Registry(session), new_request_id())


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
        rows, model, _, *outcome, _, _, _ = ranking.rerank(
            host,
            collection,
            source_name,
            query,
            texts,
            as_json(filter),
            ranking.RerankArguments(**options),
        )
    positions = [row.candidate.position for row in rows]
    given = [getattr(keys[position - 1], "obj", keys[position - 1]) for position in positions]
    return [
        Row(key, rank, row.score, position, row.truncated, model, *outcome)
        for rank, (key, position, row) in enumerate(zip(given, positions, rows, strict=True), 1)
    ]


def rerank_texts(connection, query, documents, **options):
    with host_on(connection) as host:
        rows = ranking.rerank_texts(host, query, documents, ranking.RerankArguments(**options)).rows
    return [
        Document(row.candidate.position, documents[row.candidate.position - 1], row.score)
        for row in rows
    ]


class ClientHost:
    """Runs one test's retrievers and searches from a file."""

    def __init__(self, folder):
        self._path = folder / "searches.toml"
        self._backends = {}
        #: The arguments of each create_search that succeeded.
        self.searches = {}

    def file(self, connection, name):
        sections = configs.like_registered(connection, name, self.searches.get(name))
        return configs.write(self._path, **sections)

    def retrieve(self, connection, retriever, args=None, filter=None, **options):
        with self._backend(connection, retriever) as (backend, session):
            request = arguments.request(retriever, args, filter, **options)
            return json.loads(backend.retrieve(session, request))

    def search(self, connection, search, top_n=10, **options):
        answer = self.retrieve(connection, search, max_rows=top_n, **options)
        return [Hit(*((answer | row)[field] for field in Hit._fields)) for row in answer["rows"]]

    def fetch_text(self, connection, retriever, key, start=0, max_chars=8000):
        with self._backend(connection, retriever) as (backend, session):
            request = TextRequest(retriever, key, start, max_chars, require_row_security=False)
            return json.loads(backend.fetch_text(session, request))

    @contextmanager
    def _backend(self, connection, name):
        """A file is loaded once, so that later calls are warm."""
        text = self.file(connection, name).read_text()
        with as_in_sql():
            if text not in self._backends:
                self._backends[text] = config_file.load(self._path)
            yield self._backends[text], ClientSession.on(connection)


def client_host_of(connection):
    """Return the ClientHost that a fixture gave this connection, or None for the extension."""
    return getattr(connection, "client_host", None)


def in_this_process(connection, function):
    """Return what replaces this SQL function on the connection, or None if the server runs it."""
    own = client_host_of(connection)
    if own is None:
        return None
    functions = rerank, rerank_texts, own.retrieve, own.search, own.fetch_text
    return {each.__name__: each for each in functions}.get(function)
