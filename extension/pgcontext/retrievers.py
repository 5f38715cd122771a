"""Registering, describing, certifying and dropping retrievers."""

from __future__ import annotations

import re

from . import branches, catalog, db, gate, values
from .binding import Binding
from .definition import Definition
from .errors import Refusal, bad_state, denied, invalid, not_found, too_large
from .hints import Record
from .rerankers import Reranker

# It must be safe in a URL, where /search is taken.
NAME = re.compile(r"(?!search$)[A-Za-z0-9][A-Za-z0-9_.-]{0,62}")

SAVE = """
    INSERT INTO pgcontext._retrievers AS old (name, definition, allowed_roles, columns)
    VALUES ($1, $2, $3, $4)
    ON CONFLICT (name) DO UPDATE
    SET (definition, allowed_roles, columns, revision)
        = ($2, $3, $4, old.revision + (old.definition <> $2)::int)
    RETURNING revision"""
LOAD = """
    SELECT revision, definition, columns, pgcontext._has_any_role(allowed_roles) AS caller_is_listed
    FROM pgcontext._retrievers WHERE name OPERATOR(pg_catalog.=) $1"""
DESCRIBE = """
    SELECT pg_catalog.to_jsonb(r) FROM pgcontext.retrievers r WHERE name OPERATOR(pg_catalog.=) $1"""
CERTIFY = """
    UPDATE pgcontext._retrievers
    SET (certification, certified_behaviour, certification_by, certification_at)
        = ($2, pgcontext._behaviour(definition), $3, clock_timestamp())
    WHERE name = $1 AND revision = $4 RETURNING name"""


def register(name: str | None, text: str | None) -> int:
    db.require_execute("register_retriever")
    if not NAME.fullmatch(name or ""):
        raise invalid(
            "retriever is not a valid name",
            'Use up to 63 letters, digits and _.- but not "search".',
        )
    definition = Definition(text)
    db.require_roles(definition.allowed_roles or [], "allowed_roles")
    binding = check_references(definition, {})
    pins = values.dumps({column: binding.table.pin(column) for column in definition.columns})
    ceiling = database_max_rows()
    if max(definition.max_rows or 0, definition.default_rows or 0) > ceiling:
        raise too_large(
            f"the database allows at most {ceiling} rows",
            "Ask for fewer, or see configure(max_rows).",
        )
    for branch in definition.branches:
        branches.check(definition, branch, binding.key_type)
    (saved,) = gate.run(SAVE, "text jsonb text[] jsonb", name, text, definition.allowed_roles, pins)
    return int(saved["revision"])


def check_references(definition: Definition, pins: Record) -> Binding:
    """Fail unless all that a definition names exists, and may be used together."""
    binding = Binding(catalog.collection(definition.collection), definition.source, pins)
    if definition.rerank:
        reranker = Reranker(definition.rerank.reranker)
        reranker.check_size(definition.rerank.max_candidates)
        if reranker.stored["external"]:
            reranker.check_egress(
                binding.source["allow_external"], bool(reranker.stored["allowed_roles"])
            )
    return binding


def problem(text: str, pins: str) -> str | None:
    try:
        check_references(Definition(text), values.loads(pins))
    except Refusal as refusal:
        return str(refusal)
    return None


def load(name: object, revision: int | None = None) -> Record:
    """A retriever that the caller may use, at the revision expected."""
    rows = db.query(LOAD, "text", values.name(name, "retriever"))
    if not rows:
        raise not_found(
            f'retriever "{name}" does not exist', "The view pgcontext.retrievers lists them."
        )
    if rows[0]["caller_is_listed"] is False:
        raise denied(f'this role may not use retriever "{name}"', "It is not in its allowed_roles.")
    if revision not in (None, rows[0]["revision"]):
        raise _other_revision(name)
    return rows[0]


def describe(name: str | None) -> str:
    load(name)
    return str(db.value(DESCRIBE, "text", name))


def drop(name: str | None) -> bool:
    db.require_execute("register_retriever")
    sql = "DELETE FROM pgcontext._retrievers WHERE name = $1 RETURNING name"
    return bool(gate.run(sql, "text", values.name(name, "retriever")))


def certify(name: str | None, status: str | None, revision: int | None) -> None:
    _set_certification(name, values.choice(status, "status", ("CERTIFIED", "DEPRECATED")), revision)


def decertify(name: str | None) -> None:
    _set_certification(name, "DRAFT", None)


def database_max_rows() -> int:
    return int(db.value("SELECT max_rows FROM pgcontext.settings"))


def _set_certification(name: str | None, status: str, revision: int | None) -> None:
    seen = load(name, revision)["revision"]
    if not gate.run(
        CERTIFY, "text text text int8", name, status, db.value("SELECT current_user"), seen
    ):
        raise _other_revision(name)


def _other_revision(name: object) -> Refusal:
    return bad_state(
        f'retriever "{name}" is at another revision', "Describe it again, and review the change."
    )
