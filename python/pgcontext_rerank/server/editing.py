"""Changing the extension's retrievers and searches, for the API.

Each change answers with the new state, or with just the name if the caller may no longer see it.
"""

from pgcontext_engine.session import Statement

from ..arguments import as_json
from ..database.session import ClientSession
from ..database.statements import bound, fetch, first_value, in_extension
from ..errors import NotFound

DESCRIBE_IF_VISIBLE = """
    SELECT CASE WHEN EXISTS (SELECT FROM pgcontext.retrievers WHERE name OPERATOR(pg_catalog.=) $1::pg_catalog.text)
                THEN pgcontext.describe_retriever($1) ELSE pg_catalog.jsonb_build_object('name', $1)
           END::pg_catalog.text"""
REGISTER = "SELECT pgcontext._edit_retriever($1, pgcontext._bounded($2, 'definition'), $3)"
CREATE_SEARCH = "SELECT pgcontext._create_search($1, pgcontext._bounded($2, 'settings'), $3)"
# The revision is read first, so that a change in between makes it seem old rather than current.
SETTINGS = """
    SELECT (jsonb_build_object('name', $1::text,
                               'revision', (SELECT revision FROM pgcontext._retrievers WHERE name = $1))
            || pgcontext.search_settings($1))::text"""


def register(session: ClientSession, name: str, definition: object, revision: int | None) -> str:
    statement = bound(REGISTER, name, as_json(definition, "definition"), revision)
    return _change(session, name, statement)


def certify(session: ClientSession, name: str, status: str, revision: int | None) -> str:
    sql = "SELECT pgcontext.certify_retriever($1, $2, $3)"
    return _change(session, name, bound(sql, name, status, revision))


def decertify(session: ClientSession, name: str) -> str:
    return _change(session, name, bound("SELECT pgcontext.decertify_retriever($1)", name))


def drop_retriever(session: ClientSession, name: str) -> None:
    if not fetch(session, bound("SELECT pgcontext.drop_retriever($1)", name)):
        raise NotFound("the retriever does not exist")


def create_search(session: ClientSession, name: str, settings: object, revision: int | None) -> str:
    return _change(
        session, name, bound(CREATE_SEARCH, name, as_json(settings, "settings"), revision)
    )


def alter_search(session: ClientSession, name: str, settings: object, revision: int | None) -> str:
    sql = "SELECT pgcontext.alter_search($1, $2, $3)"
    return _change(session, name, bound(sql, name, as_json(settings, "settings"), revision))


def search_settings(session: ClientSession, name: str) -> str:
    with in_extension():
        return str(first_value(session.read_catalog(bound(SETTINGS, name))))


def drop_search(session: ClientSession, name: str) -> None:
    if not fetch(session, bound("SELECT pgcontext.drop_search($1)", name)):
        raise NotFound("the search does not exist")


def _change(session: ClientSession, name: str, statement: Statement) -> str:
    with in_extension():
        return str(first_value(session.commit(statement, bound(DESCRIBE_IF_VISIBLE, name))[1]))
