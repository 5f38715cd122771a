"""Changing the extension's retrievers and searches, for the API.

Each change answers with the new state, or with just the name if the caller may no longer see it.
"""

from typing import Any

from pgcontext_engine import values
from pgcontext_engine.session import Statement

from ..arguments import as_json, plain
from ..database.session import ClientSession
from ..database.statements import bound, fetch, first_value, in_extension
from ..database.tables import find_table
from ..errors import NotFound, translated

DESCRIBE_IF_VISIBLE = """
    SELECT CASE WHEN EXISTS (SELECT FROM pgcontext.retrievers WHERE name OPERATOR(pg_catalog.=) $1::pg_catalog.text)
                THEN pgcontext.describe_retriever($1) ELSE pg_catalog.jsonb_build_object('name', $1)
           END::pg_catalog.text"""
REGISTER = "SELECT pgcontext._edit_retriever($1, pgcontext._bounded($2, 'definition'), $3)"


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


def create_search(session: ClientSession, name: str, settings: dict[str, Any]) -> str:
    """The keys of `settings` are names of create_search's arguments, and no caller's text."""
    given = plain({"search": name, **settings}, "the search")
    with translated():
        table = find_table(session, values.name(given["source_table"], "source_table"))
    given["source_table"] = table.sql
    named = ", ".join(f"{key} => ${number}" for number, key in enumerate(given, 1))
    sql = f"SELECT pgcontext.create_search({named})"
    return _change(session, name, bound(sql, *given.values()))


def drop_search(session: ClientSession, name: str) -> None:
    if not fetch(session, bound("SELECT pgcontext.drop_search($1)", name)):
        raise NotFound("the search does not exist")


def _change(session: ClientSession, name: str, statement: Statement) -> str:
    with in_extension():
        return str(first_value(session.commit(statement, bound(DESCRIBE_IF_VISIBLE, name))[1]))
