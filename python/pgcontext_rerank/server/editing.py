"""The API's changes to the extension's retrievers and searches."""

from typing import Literal

from pgcontext_engine.session import Statement, only_value

from ..arguments import as_json
from ..database.session import ClientSession
from ..database.statements import execute, extension_errors, read_catalog_json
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
    return _change(session, REGISTER, name, as_json(definition, "definition"), revision)


def certify(session: ClientSession, name: str, status: str, revision: int | None) -> str:
    sql = "SELECT pgcontext.certify_retriever($1, $2, $3)"
    return _change(session, sql, name, status, revision)


def decertify(session: ClientSession, name: str) -> str:
    return _change(session, "SELECT pgcontext.decertify_retriever($1)", name)


def create_search(session: ClientSession, name: str, settings: object, revision: int | None) -> str:
    return _change(session, CREATE_SEARCH, name, as_json(settings, "settings"), revision)


def alter_search(session: ClientSession, name: str, settings: object, revision: int | None) -> str:
    sql = "SELECT pgcontext.alter_search($1, $2, $3)"
    return _change(session, sql, name, as_json(settings, "settings"), revision)


def search_settings(session: ClientSession, name: str) -> str:
    return read_catalog_json(session, SETTINGS, name)


def drop(session: ClientSession, name: str, kind: Literal["retriever", "search"]) -> None:
    if not execute(session, f"SELECT pgcontext.drop_{kind}($1)", name):
        raise NotFound(f"the {kind} does not exist")


def _change(session: ClientSession, sql: str, name: str, *values: object) -> str:
    """Make a change, and return the new state, or just the name if the caller cannot see it now."""
    change = Statement(sql, values=(name, *values))
    with extension_errors():
        _, described = session.commit(change, Statement(DESCRIBE_IF_VISIBLE, values=[name]))
    return str(only_value(described))
