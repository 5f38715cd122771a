"""Finding a retriever, and checking it against all that it names."""

import re
import time
from typing import NamedTuple

from .. import limits, values
from ..definitions import Pins, Retriever
from ..errors import DENIED, LOCK_TIMEOUT, DatabaseError, Refusal, bad_state, denied, not_found
from ..host import Host
from ..session import fixed
from ..sources import collection as collections
from ..sources import words
from ..sources.binding import Binding
from ..workers import admission
from . import keywords, nearest, sql_checks
from .definition import Definition, KeywordBranch, SqlBranch

# It must be safe in a URL, where /search is taken.
NAME = re.compile(r"(?!search$)[A-Za-z0-9][A-Za-z0-9_.-]{0,62}")
# A syntax error, and a statement that is no plain SELECT.
MALFORMED = ("42601", "0A000")
ESCAPES_ROW_SECURITY = """
    SELECT oid::pg_catalog.regclass::pg_catalog.text AS name FROM pg_catalog.pg_class
    WHERE oid OPERATOR(pg_catalog.=) ANY ($1::pg_catalog.oid[])
      AND relrowsecurity AND NOT pg_catalog.row_security_active(oid)"""


class Problem(NamedTuple):
    message: str
    hint: str = "Mend what it names."
    #: False if it only makes an optional branch fail.
    is_fatal: bool = True


def get(host: Host, name: object, revision: int | None = None) -> Retriever:
    """A retriever that the caller may use, at the revision expected."""
    found = host.definitions.retriever(values.name(name, "retriever"))
    if found is None:
        raise not_found(
            f'retriever "{name}" does not exist', "The view pgcontext.retrievers lists them."
        )
    if found.caller_is_listed is False:
        raise not_allowed(found.name)
    if revision not in (None, found.revision):
        raise other_revision(found.name)
    return found


def not_allowed(name: str) -> Refusal:
    return denied(f'this role may not use retriever "{name}"', "It is not in its allowed_roles.")


def other_revision(name: str) -> Refusal:
    return bad_state(
        f'retriever "{name}" is at another revision', "Describe it again, and review the change."
    )


def bind(host: Host, retriever: Retriever, definition: Definition) -> Binding:
    collection = collections.get(host, definition.collection)
    if collection.registered.id != retriever.collection_id:
        raise bad_state(
            f'collection "{collection.name}" is not the one that the retriever was registered on',
            "That one was dropped, or has another key or owner now. Review the retriever, and register it again.",
        )
    return Binding(host, collection, definition.source, retriever.pins)


def ceiling(host: Host, definition: Definition) -> int:
    """The most rows that one call may return."""
    return min(host.definitions.max_rows(), definition.max_rows or limits.BRANCH_ROWS)


def check_new(host: Host, definition: Definition) -> Pins:
    """Refuse a definition that could not run. Returns the pins of the columns that it names."""
    binding = Binding(host, collections.get(host, definition.collection), definition.source)
    pins = binding.table.pins(definition.named_columns)
    _check_names(binding, definition)
    hint = sql_checks.HINT
    for branch in _sql_branches(definition):
        sql_checks.require_key_and_score(binding, definition, branch)
        if error := sql_checks.parse_error(binding, definition, branch, None):
            message = _does_not_parse(branch, error)
            # Its callers may have rights that its editor lacks, and an optional one may fail.
            if error.sqlstate in MALFORMED or not (branch.optional or error.sqlstate == DENIED):
                raise Refusal("22023", message, hint)
            host.session.warn(message, hint)
    return pins


def problem(host: Host, retriever: Retriever) -> Problem | None:
    """What would go wrong if the caller ran it now."""
    try:
        definition = Definition(retriever.definition_json)
        binding = bind(host, retriever, definition)
        _check_names(binding, definition)
        for branch in sorted(_sql_branches(definition), key=lambda each: each.optional):
            error = sql_checks.parse_error(binding, definition, branch, time.monotonic())
            # Neither says anything of the retriever, and a listing waits for no migration.
            if error and error.sqlstate not in (DENIED, LOCK_TIMEOUT):
                return Problem(_does_not_parse(branch, error), is_fatal=not branch.optional)
    except Refusal as refusal:
        return Problem(str(refusal), refusal.hint)
    return None


def require_row_security(binding: Binding) -> None:
    table = binding.table
    oids = [table.oid, *(each.oid for each in table.beneath.tables if each.is_read_as_caller)]
    if escaped := binding.host.session.resolve(fixed(ESCAPES_ROW_SECURITY, "oid[]", oids)):
        raise denied(
            f"this role escapes the row-level security of table {escaped[0]['name']}",
            "Use a role that is no superuser, lacks BYPASSRLS and does not own the table. "
            "To bind its owner, ALTER TABLE ... FORCE ROW LEVEL SECURITY.",
        )


def _sql_branches(definition: Definition) -> list[SqlBranch]:
    return [each for each in definition.branches if isinstance(each, SqlBranch)]


def _check_names(binding: Binding, definition: Definition) -> None:
    """The columns, the language and the models that it uses."""
    host = binding.host
    for branch in definition.built_in:
        if isinstance(branch, KeywordBranch):
            located = words.locate(binding, branch.column, branch.language)
            keywords.terms(host.session, located.recipe, "")
            continue
        nearest.locate(binding, branch)
        if branch.embedder:
            admission.model(host.definitions, "embedder", branch.embedder)
    if definition.group_by:
        binding.type_of(definition.group_by).check_comparable(host.session, "group_by")
    if definition.rerank is None:
        return
    reranker = admission.model(host.definitions, "reranker", definition.rerank.reranker)
    admission.require_at_most(
        definition.rerank.max_candidates, reranker.max_candidates, reranker.title
    )
    if reranker.external:
        admission.require_egress(
            "reranker",
            reranker.name,
            source_allows=binding.source.allow_external,
            role_is_listed=reranker.lists_any_role,
        )


def _does_not_parse(branch: SqlBranch, error: DatabaseError) -> str:
    return f'branch "{branch.name}" does not parse: {error}'
