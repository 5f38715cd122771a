"""The `doctor` command."""

import sys
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import click
import psycopg
from psycopg import sql

from pgcontext_engine.branches.keyword import KeywordBranch
from pgcontext_engine.host import Host
from pgcontext_engine.retrievers import health, lookup
from pgcontext_engine.retrievers.definition import Definition
from pgcontext_engine.session import Statement
from pgcontext_engine.sources import catalog
from pgcontext_engine.storage.choice import storage_of
from pgcontext_engine.storage.index import TEXT_TRIGGER
from pgcontext_engine.workers import dispatch

from ..backends import Backend
from ..backends.extension import ExtensionBackend
from ..backends.standalone.backend import StandaloneBackend
from ..backends.standalone.entries import Entry
from ..database.identity import Identity
from ..database.session import ClientSession
from ..errors import (
    WITHOUT_EXTENSION,
    PermissionDenied,
    RerankError,
    UnknownColumn,
    WorkerError,
    describe,
    translated,
)
from .doctor_tables import Finding, check_abandoned, check_table
from .install import MIN_PG_VERSION, plpython_advice
from .shared import backend_for_tables, config_option, connect, dsn_option, read_config, role_option

SERVER = (
    "SELECT current_setting('server_version_num')::int / 10000 AS major, current_database()::text"
)
EXTENSIONS = "SELECT name, default_version, installed_version FROM pg_available_extensions"
# A search's own collection and source are checked as part of the search.
REGISTRATIONS = """
    SELECT subject, collection, problem, is_search FROM (
        SELECT format('collection %s', collection), collection, problem, true FROM pgcontext.collections
        UNION ALL
        SELECT format('source %s of %s', source_name, collection), collection, problem, source_name = 'text'
        FROM pgcontext.sources
        UNION ALL
        SELECT format('filter key %s of %s', filter_key, collection), collection, problem, false FROM pgcontext.filters
    ) parts (subject, collection, problem, is_basic) JOIN pgcontext._collections ON name = collection
    WHERE NOT (is_search AND is_basic AND collection IN (SELECT name FROM pgcontext.retrievers))"""
TABLES = "SELECT DISTINCT table_schema, table_name FROM pgcontext._collections ORDER BY 1, 2"
# With no extension and no file, these are all the searches that there are.
INDEXED_TABLES = f"""
    SELECT tgrelid::pg_catalog.regclass::pg_catalog.text AS name FROM pg_catalog.pg_trigger
    WHERE tgname OPERATOR(pg_catalog.=) '{TEXT_TRIGGER}' AND tgparentid OPERATOR(pg_catalog.=) '0' AND NOT EXISTS (
        SELECT FROM pg_catalog.pg_extension WHERE extname OPERATOR(pg_catalog.=) 'pgcontext_rerank')"""
# This parses each SQL branch, so it needs the role's own search_path.
RETRIEVERS = """
    SELECT name, is_search, problem, definition OPERATOR(pg_catalog.@?) '$.branches[*].embedder'
    FROM pgcontext.retrievers LEFT JOIN pgcontext._collections USING (name) ORDER BY name"""


@click.command()
@config_option
@role_option
@dsn_option
def doctor(dsn: str, config: Path | None, role: str | None) -> None:
    """Check the server, each search and each model, and say how to fix any problem."""
    failed, standalone = False, read_config(config)
    with connect(dsn) as connection:
        for finding in _check_all(ClientSession.on(connection, Identity(role)), standalone):
            if finding.problem:
                failed = True
                click.secho(f"FAIL  {finding.subject}: {finding.problem}", fg="red")
                click.echo(f"      {finding.hint}")
            else:
                click.echo(f"ok    {finding.subject}")
    sys.exit(int(failed))


def _check_all(session: ClientSession, standalone: StandaloneBackend | None) -> Iterator[Finding]:
    ((major, database),) = _select(session, SERVER)
    problem = "it is too old" if major < MIN_PG_VERSION else None
    yield Finding(f"PostgreSQL {major}", problem, f"Upgrade to {MIN_PG_VERSION} or later.")
    if problem:
        return
    yield from check_abandoned(session)
    if not standalone and (tables := session.resolve_names(Statement(INDEXED_TABLES))):
        standalone = backend_for_tables(each["name"] for each in tables)
    if standalone:
        for entry in standalone.entries.values():
            yield from _check_entry(session, standalone, entry)
        return
    yield (installation := _check_installation(session, major, database))
    if not installation.problem:
        yield from _check_registrations(session)


def _select(session: ClientSession, query: str, *values: object) -> list[tuple[Any, ...]]:
    with translated():
        return [
            tuple(row.values()) for row in session.read_catalog(Statement(query, values=values))
        ]


def _check_installation(session: ClientSession, major: int, database: str) -> Finding:
    extensions = {name: versions for name, *versions in _select(session, EXTENSIONS)}
    on_disk, installed = extensions.get("pgcontext_rerank", (None, None))
    expected = version("pgcontext-rerank")
    steps = []
    if "plpython3u" not in extensions:
        steps.append(plpython_advice(major))
    if on_disk != expected:
        steps.append(f"Run `pgcontext-rerank install` on the server, from version {expected}.")
    if installed is None:
        steps.append("Run CREATE EXTENSION pgcontext_rerank CASCADE.")
        hint = f"{WITHOUT_EXTENSION}\n      To search from SQL itself, on a server of your own: "
        return Finding("extension", f"it is not in database {database}", hint + " ".join(steps))
    problem = "PL/Python is missing"
    if installed != expected:
        steps.append("As a superuser, ALTER EXTENSION pgcontext_rerank UPDATE.")
        problem = f"it has not been updated to {expected}"
    if on_disk != expected:
        problem = f"this command is of version {expected}, and the server's files are of {on_disk}"
    return Finding(f"extension {installed}", problem if steps else None, " ".join(steps))


def _check_registrations(session: ClientSession) -> Iterator[Finding]:
    for subject, name, problem, is_search in _select(session, REGISTRATIONS):
        refresh = f"SELECT pgcontext.refresh_collection({sql.quote(name)})"
        hint = f"As the table's owner, {refresh}; or register it again, or drop it."
        yield Finding(subject, problem, _search_hint(name) if is_search else hint)
    for schema, name in _select(session, TABLES):
        if table := catalog.describe_by_name(session, schema, name):
            yield from check_table(session, table)
    for kind in ("reranker", "embedder"):
        yield from _check_models(session, kind)
    with translated():
        retrievers = session.resolve_names(Statement(RETRIEVERS))
    for name, is_search, problem, embeds in (each.values() for each in retrievers):
        hint = _search_hint(name) if is_search else "Fix what it names, or register it again."
        yield Finding(_title(name, is_search), problem, hint)
        if embeds and not problem:
            yield _check_vectors(session, ExtensionBackend(), name)


def _title(name: str, is_search: bool) -> str:
    return f"{'search' if is_search else 'retriever'} {name}"


def _search_hint(name: str) -> str:
    alter = f"SELECT pgcontext.alter_search({sql.quote(name)}, '{{}}')"
    return f"Fix what it names. To accept a change of its table, {alter} as the owner, with any new names."


def _check_models(session: ClientSession, kind: str) -> Iterator[Finding]:
    listed = f"SELECT {kind}, enabled, problem, allowed_roles FROM pgcontext.{kind}s ORDER BY 1"
    for name, enabled, problem, roles in _select(session, listed):
        enable = f"set_{kind}_enabled({sql.quote(name)}, true)"
        fix = "configure(reranking_enabled => true)" if enabled else enable
        yield Finding(f"{kind} {name}", problem, f"SELECT pgcontext.{fix}.")
        report = _select(session, f"SELECT * FROM pgcontext.check_{kind}($1)", name)
        consent = None if roles else "Register it with allowed_roles."
        yield from _check_workers(f"{kind} {name}", report, consent)


def _check_entry(
    session: ClientSession, backend: StandaloneBackend, entry: Entry
) -> Iterator[Finding]:
    try:
        entry = backend.complete(session, entry.name)
    except (RerankError, WorkerError) as error:
        yield Finding(
            _title(entry.name, entry.is_search), str(error), getattr(error, "hint", None) or ""
        )
        return
    findings = []
    for (kind, name), location in entry.models.items():
        try:
            with translated():
                report = dispatch.check_addresses(session, location.resolve(kind, name, True))
        except (RerankError, WorkerError) as error:
            hint = getattr(error, "hint", None) or "Import the model again."
            findings.append(Finding(f"{kind} of {name}", str(error), hint))
            continue
        consent = None if entry.source.allow_external else "Set allow_external = true."
        located = [(location.manifest or address, *rest) for address, *rest in report]
        findings += _check_workers(f"{kind} of {name}", located, consent)
    yield from findings
    if any(each.problem for each in findings):
        return
    subject = _title(entry.name, entry.is_search)
    try:
        with backend.host(session, entry.name, "doctor") as host:
            findings = list(_check_retriever(session, host, entry.name, subject))
    except RerankError as error:
        findings = [Finding(subject, str(error), error.hint or "")]
    yield from findings
    if not findings[0].problem and any(kind == "embedder" for kind, _ in entry.models):
        yield _check_vectors(session, backend, entry.name)


def _check_retriever(
    session: ClientSession, host: Host, name: str, subject: str
) -> Iterator[Finding]:
    retriever = host.definitions.retriever(name)
    if retriever is None or retriever.caller_is_allowed is False:
        yield Finding(f"{subject}, not checked: this role is not in its allowed_roles")
    elif problem := health.problem(host, retriever):
        yield Finding(subject, problem.message, problem.hint)
    else:
        definition = Definition(retriever.document)
        health.check_new(host, definition)  # In the extension, registration does this.
        yield Finding(subject)
        binding = lookup.bind(host, retriever, definition)
        yield from check_table(session, binding.table)
        keywords = [each for each in definition.branches if isinstance(each, KeywordBranch)]
        for language in {each.language for each in keywords if not each.column}:
            if warning := storage_of(binding, definition.index_table).unused_index_warning(
                language
            ):
                yield Finding(f"words of {name}", *warning)


def _check_workers(
    subject: str, report: Iterable[tuple[Any, ...]], missing_consent: str | None
) -> Iterator[Finding]:
    for address, external, problem in report:
        hint = _address_hint(address, problem or "")
        if external and missing_consent:
            problem, hint = "it is external, and no text may go to it", missing_consent
        yield Finding(f"{subject} at {address}", problem, hint)


def _check_vectors(session: ClientSession, backend: Backend, search: str) -> Finding:
    subject = f"vectors of search {search}"
    try:
        found = backend.unembedded(session, search, 1)
    except PermissionDenied:
        return Finding(f"{subject}, not counted: this role cannot read them")
    except UnknownColumn:
        return Finding(f"{subject}, not counted: they are in a column, and not in an index")
    except (RerankError, psycopg.DatabaseError) as error:
        return Finding(subject, "they cannot be counted", describe(error))
    try:
        if found.model:  # A worker may be up though its provider refuses every text.
            backend.check_embedder(session, search)
    except PermissionDenied:
        pass  # This role may not use the embedder.
    except RerankError as error:
        return Finding(
            f"embedder of search {search}", str(error), "The worker's log has the cause."
        )
    if found.is_under_policies:
        subject += ", in the rows that this role can see"
    problem = f"{found.total} chunks wait to be embedded" if found.total else None
    has_file = click.get_current_context().params["config"] is not None
    more = " --config FILE" if has_file else ""
    return Finding(subject, problem, f"Run `pgcontext-rerank embed {search}{more}`.")


def _address_hint(address: str, problem: str) -> str:
    if "another model" in problem:
        return "Give the worker that model's manifest, or name the model that it serves now."
    if "Permission denied" in problem:
        return (
            "Put the server's account in the group that --socket-group names, such as postgres. "
            "That group must also be able to enter the socket's folder."
        )
    return f"Start `pgcontext-worker serve --listen {address}`, and check any TLS files."
