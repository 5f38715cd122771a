"""The backend whose retrievers are registered in the extension, and run in the server."""

from pgcontext_engine import values
from pgcontext_engine.search.filling import Unembedded
from pgcontext_engine.search.pipeline import Request
from pgcontext_engine.session import Statement, qualified

from ..database.session import ClientSession
from ..database.statements import execute, extension_errors, read_json
from . import TextRequest, Transaction

# Fetching one extra row shows whether there is a next page.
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
    def list_page(self, session: ClientSession, query: str | None, skip: int, size: int) -> str:
        return read_json(session, LIST, query, skip, size)

    def describe(self, session: ClientSession, name: str) -> str:
        return read_json(session, DESCRIBE, name)

    def retrieve(self, session: ClientSession, request: Request) -> str:
        options = request._asdict()
        given = [options.pop(each) for each in ("retriever", "args_json", "filter_json")]
        return read_json(session, RETRIEVE, *given, values.dumps(options))

    def fetch_text(self, session: ClientSession, request: TextRequest) -> str:
        return read_json(session, FETCH_TEXT, *request)

    def unembedded(self, session: ClientSession, name: str, limit: int, stale: bool) -> Unembedded:
        sql = "SELECT * FROM pgcontext._waiting($1, $2, $3)"
        with extension_errors():
            return Unembedded(**session.run(Statement(sql, values=(name, limit, stale)))[0])

    def embed(self, session: ClientSession, name: str, keys: list[str], begin: Transaction) -> int:
        return len(execute(session, "SELECT pgcontext._fill($1, $2)", name, keys))

    def check_embedder(self, session: ClientSession, name: str) -> None:
        execute(session, CHECK_EMBEDDER, name)
