"""The retrievers that are registered in the extension."""

from pgcontext_engine import values
from pgcontext_engine.search.filling import Waiting
from pgcontext_engine.search.retrieve import Request
from pgcontext_engine.session import Statement

from .arguments import as_json
from .database.session import ClientSession
from .database.statements import bound, fetch, first_value, in_extension
from .errors import NotFound
from .library import PAGE_SIZE, Transaction

# One more than a page tells whether there is a next.
PAGE = f"""
    SELECT pg_catalog.jsonb_build_object(
        'retrievers', found[:{PAGE_SIZE}],
        'next_skip', CASE WHEN found[{PAGE_SIZE + 1}] IS NOT NULL
                          THEN $2::pg_catalog.int8 OPERATOR(pg_catalog.+) {PAGE_SIZE} END,
        'may_edit', pg_catalog.has_function_privilege('pgcontext.register_retriever'::pg_catalog.regproc, 'EXECUTE'),
        'may_certify', pg_catalog.has_function_privilege('pgcontext.certify_retriever'::pg_catalog.regproc, 'EXECUTE')
    )::pg_catalog.text
    FROM (SELECT ARRAY(
        SELECT pg_catalog.to_jsonb(r) OPERATOR(pg_catalog.-) 'definition'
        FROM pgcontext.list_retrievers($1, {PAGE_SIZE + 1}, $2::pg_catalog.int8) r) OFFSET 0) page (found)"""
DESCRIBE = "SELECT pgcontext.describe_retriever($1)::pg_catalog.text"
# An editor may have left their own role out of allowed_roles.
DESCRIBE_IF_VISIBLE = """
    SELECT CASE WHEN EXISTS (SELECT FROM pgcontext.retrievers WHERE name OPERATOR(pg_catalog.=) $1::pg_catalog.text)
                THEN pgcontext.describe_retriever($1) ELSE pg_catalog.jsonb_build_object('name', $1)
           END::pg_catalog.text"""
ASK = "SELECT pgcontext._ask($1, $2, $3, $4)::pg_catalog.text"
FETCH_TEXT = "SELECT pgcontext.fetch_text($1, $2, $3, $4)::pg_catalog.text"
TRY_EMBEDDER = """
    SELECT pgcontext.embed(branch ->> 'embedder', 'a', 'document') IS NULL
    FROM jsonb_array_elements(pgcontext.describe_retriever($1) #> '{definition,branches}') branch
    WHERE branch ? 'embedder'"""


class Registered:
    def page(self, session: ClientSession, query: str | None, skip: int) -> str:
        return _read(session, bound(PAGE, query, skip))

    def describe(self, session: ClientSession, name: str) -> str:
        return _read(session, bound(DESCRIBE, name))

    def ask(self, session: ClientSession, request: Request) -> str:
        options = request._asdict()
        given = [options.pop(each) for each in ("retriever", "args_json", "filter_json")]
        return _read(session, bound(ASK, *given, values.dumps(options)))

    def fetch_text(
        self, session: ClientSession, name: str, key: str, start: int, max_chars: int
    ) -> str:
        return _read(session, bound(FETCH_TEXT, name, key, start, max_chars))

    def waiting(self, session: ClientSession, name: str, most: int, thorough: bool) -> Waiting:
        asked = bound("SELECT * FROM pgcontext._waiting($1, $2, $3)", name, most, thorough)
        with in_extension():
            return Waiting(**session.run(asked)[0])

    def fill(
        self, session: ClientSession, name: str, keys: list[str], transaction: Transaction
    ) -> int:
        return len(fetch(session, bound("SELECT pgcontext._fill($1, $2)", name, keys)))

    def try_embedder(self, session: ClientSession, name: str) -> None:
        fetch(session, bound(TRY_EMBEDDER, name))

    def register(self, session: ClientSession, name: str, definition: object) -> str:
        sql = "SELECT pgcontext.register_retriever($1, $2)"
        return _change(session, name, bound(sql, name, as_json(definition, "definition")))

    def certify(self, session: ClientSession, name: str, status: str, revision: int | None) -> str:
        sql = "SELECT pgcontext.certify_retriever($1, $2, $3)"
        return _change(session, name, bound(sql, name, status, revision))

    def decertify(self, session: ClientSession, name: str) -> str:
        return _change(session, name, bound("SELECT pgcontext.decertify_retriever($1)", name))

    def drop(self, session: ClientSession, name: str) -> None:
        if not fetch(session, bound("SELECT pgcontext.drop_retriever($1)", name)):
            raise NotFound("the retriever does not exist")


def _read(session: ClientSession, statement: Statement) -> str:
    with in_extension():
        return str(first_value(*session.step(statement)))


def _change(session: ClientSession, name: str, statement: Statement) -> str:
    """Answers with the new state, or just the name if the caller may no longer see it."""
    with in_extension():
        return str(first_value(session.commit(statement, bound(DESCRIBE_IF_VISIBLE, name))[1]))
