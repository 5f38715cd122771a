"""Checking a retriever against all that it names, when it is registered and when it is listed."""

import time
from typing import NamedTuple

from ..definitions import ColumnSnapshots, Retriever
from ..errors import DENIED, LOCK_TIMEOUT, DatabaseError, EngineError
from ..host import Host
from ..sources import collection as collections
from ..sources import words
from ..sources.binding import Binding
from ..workers import admission
from . import keywords, nearest, retrievers, sql_checks
from .definition import Definition, KeywordBranch, SqlBranch

# A syntax error, and a statement that is no plain SELECT.
MALFORMED = ("42601", "0A000")


class Problem(NamedTuple):
    message: str
    hint: str = "Mend what it names."
    #: False if it only makes an optional branch fail.
    is_fatal: bool = True


def check_new(host: Host, definition: Definition) -> ColumnSnapshots:
    """Refuse a definition that could not run. Returns the pins of the columns that it names."""
    binding = Binding(host, collections.get(host, definition.collection), definition.source)
    snapshots = binding.table.snapshots(definition.named_columns)
    _check_names(binding, definition)
    hint = sql_checks.HINT
    for branch in _sql_branches(definition):
        sql_checks.require_key_and_score(binding, definition, branch)
        if error := sql_checks.parse_error(binding, definition, branch, None):
            message = _does_not_parse(branch, error)
            # Its callers may have rights that its editor lacks, and an optional one may fail.
            if error.sqlstate in MALFORMED or not (branch.optional or error.sqlstate == DENIED):
                raise EngineError("22023", message, hint)
            host.session.warn(message, hint)
    return snapshots


def problem(host: Host, retriever: Retriever) -> Problem | None:
    """What would go wrong if the caller ran it now."""
    try:
        definition = Definition(retriever.definition_json)
        binding = retrievers.bind(host, retriever, definition)
        _check_names(binding, definition)
        for branch in sorted(_sql_branches(definition), key=lambda each: each.optional):
            error = sql_checks.parse_error(binding, definition, branch, time.monotonic())
            # Neither says anything of the retriever, and a listing waits for no migration.
            if error and error.sqlstate not in (DENIED, LOCK_TIMEOUT):
                return Problem(_does_not_parse(branch, error), is_fatal=not branch.optional)
    except EngineError as refusal:
        return Problem(str(refusal), refusal.hint)
    return None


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
