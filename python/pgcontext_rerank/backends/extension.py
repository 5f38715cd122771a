"""The retrievers that are registered in the extension."""

from pgcontext_engine import values
from pgcontext_engine.search.filling import Unembedded
from pgcontext_engine.search.pipeline import Request
from pgcontext_engine.session import Statement, qualified

from ..database.session import ClientSession
from ..database.statements import bound, fetch, first_value, in_extension
from . import Transaction

# One more than a page tells whether there is a next.
LIST = qualified("""
    SELECT pg.jsonb_build_object(
        'retrievers', found[:$3::pg.int4],
        'next_skip', CASE WHEN pg.cardinality(found) pg.> $3 THEN $2::pg.int8 pg.+ $3 END)::pg.text
    FROM (SELECT ARRAY(
        SELECT pg.to_jsonb(r) pg.- 'definition'
        FROM pgcontext.list_retrievers($1, $3::pg.int4 pg.+ 1, $2::pg.int8) r) OFFSET 0) page (found)""")
DESCRIBE = qualified("SELECT pgcontext.describe_retriever($1)::pg.text")
RETRIEVE = qualified("""
    SELECT pgcontext._ask($1, pgcontext._bounded($2, 'args'), pgcontext._bounded($3, 'filter'), $4)::pg.text""")
FETCH_TEXT = qualified("SELECT pgcontext.fetch_text($1, $2, $3, $4, $5)::pg.text")
CHECK_EMBEDDER = """
    SELECT pgcontext.embed(branch ->> 'embedder', 'a', 'document') IS NULL
    FROM jsonb_array_elements(pgcontext.describe_retriever($1) #> '{definition,branches}') branch
    WHERE branch ? 'embedder'"""


class ExtensionBackend:
    def list_retrievers(
        self, session: ClientSession, query: str | None, skip: int, size: int
    ) -> str:
        return _read(session, bound(LIST, query, skip, size))

    def describe(self, session: ClientSession, name: str) -> str:
        return _read(session, bound(DESCRIBE, name))

    def retrieve(self, session: ClientSession, request: Request) -> str:
        options = request._asdict()
        given = [options.pop(each) for each in ("retriever", "args_json", "filter_json")]
        return _read(session, bound(RETRIEVE, *given, values.dumps(options)))

    def fetch_text(
        self,
        session: ClientSession,
        name: str,
        key: str,
        start: int,
        max_chars: int,
        *,
        require_row_security: bool = False,
    ) -> str:
        return _read(session, bound(FETCH_TEXT, name, key, start, max_chars, require_row_security))

    def unembedded_rows(
        self, session: ClientSession, name: str, limit: int, full_scan: bool
    ) -> Unembedded:
        asked = bound("SELECT * FROM pgcontext._waiting($1, $2, $3)", name, limit, full_scan)
        with in_extension():
            return Unembedded(**session.run(asked)[0])

    def embed_rows(
        self, session: ClientSession, name: str, keys: list[str], transaction: Transaction
    ) -> int:
        return len(fetch(session, bound("SELECT pgcontext._fill($1, $2)", name, keys)))

    def check_embedder(self, session: ClientSession, name: str) -> None:
        fetch(session, bound(CHECK_EMBEDDER, name))


def _read(session: ClientSession, statement: Statement) -> str:
    with in_extension():
        return str(first_value(*session.step(statement)))
