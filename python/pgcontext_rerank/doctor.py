"""Checking an installation, and saying how to mend it."""

from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import psycopg
from psycopg import sql

from . import filling
from .errors import RerankError
from .install import OLDEST_SERVER, plpython_advice

Connection = psycopg.Connection[Any]

REGISTRATIONS = """
    SELECT format('collection %s', collection), collection, problem FROM pgcontext.collections
    UNION ALL
    SELECT format('source %s of %s', source_name, collection), collection, problem FROM pgcontext.sources
    UNION ALL
    SELECT format('filter key %s of %s', filter_key, collection), collection, problem FROM pgcontext.filters"""
RETRIEVERS = """
    SELECT name, problem, definition @? '$.branches[*].embedder' FROM pgcontext.retrievers ORDER BY name"""


@dataclass(frozen=True)
class Finding:
    subject: str
    problem: str | None = None
    remedy: str = ""


def examine(connection: Connection) -> Iterator[Finding]:
    for finding in _installation(connection):
        yield finding
        if finding.problem:  # Each later check needs this one.
            return
    for subject, collection, problem in connection.execute(REGISTRATIONS).fetchall():
        refresh = f"SELECT pgcontext.refresh_collection({sql.quote(collection)})"
        yield Finding(
            subject, problem, f"As the table's owner, {refresh}; or register it again, or drop it."
        )
    for kind in ("reranker", "embedder"):
        yield from _models(connection, kind)
    for name, problem, embeds in connection.execute(RETRIEVERS).fetchall():
        yield Finding(f"retriever {name}", problem, "Mend what it names, or register it again.")
        if embeds and not problem:
            yield _vectors(connection, name)


def _installation(connection: Connection) -> Iterator[Finding]:
    major = connection.info.server_version // 10000
    yield Finding(
        f"PostgreSQL {major}",
        "it is too old" if major < OLDEST_SERVER else None,
        f"Upgrade to {OLDEST_SERVER} or later.",
    )
    listed = "SELECT name, default_version, installed_version FROM pg_available_extensions"
    extensions = {name: versions for name, *versions in connection.execute(listed)}
    missing = None if "plpython3u" in extensions else "it is not on the server"
    yield Finding("PL/Python", missing, plpython_advice(major))

    on_disk, in_use = extensions.get("pgcontext_rerank", (None, None))
    ours = version("pgcontext-rerank")
    problem = (
        f"the server has version {on_disk}, this command {ours}"
        if on_disk
        else "they are not on the server"
    )
    yield Finding(
        "extension files",
        None if on_disk == ours else problem,
        "Run `pgcontext-rerank install` on the server, from the same version as this command.",
    )
    if in_use is None:
        remedy = "As a superuser, CREATE EXTENSION pgcontext_rerank CASCADE."
        yield Finding("extension", f"it is not in database {connection.info.dbname}", remedy)
    else:
        problem = f"version {on_disk} is available"
        remedy = "As a superuser, ALTER EXTENSION pgcontext_rerank UPDATE."
        yield Finding(f"extension {in_use}", None if in_use == on_disk else problem, remedy)


def _models(connection: Connection, kind: str) -> Iterator[Finding]:
    listed = f"SELECT {kind}, enabled, problem, allowed_roles FROM pgcontext.{kind}s ORDER BY 1"
    for name, enabled, problem, roles in connection.execute(listed.encode()).fetchall():
        switch = (
            "configure(reranking_enabled => true)"
            if enabled
            else f"set_{kind}_enabled({sql.quote(name)}, true)"
        )
        yield Finding(f"{kind} {name}", problem, f"SELECT pgcontext.{switch}.")
        check = f"SELECT * FROM pgcontext.check_{kind}(%s)"
        for address, external, problem in connection.execute(check.encode(), [name]):
            subject = f"{kind} {name} at {address}"
            if external and not roles:
                problem = "it is external, and no role may use it"
                yield Finding(subject, problem, "Register it with allowed_roles.")
            else:
                yield Finding(subject, problem, _address_remedy(address, problem or ""))


def _vectors(connection: Connection, search: str) -> Finding:
    subject = f"vectors of search {search}"
    try:
        found = filling.waiting(connection, search, 1, thorough=True)
    except (RerankError, psycopg.DatabaseError):
        return Finding(f"{subject}, not counted: this role cannot read them")
    if found.is_under_policies:
        subject += ", in the rows that this role can see"
    problem = f"{found.rows} rows wait to be embedded" if found.rows else None
    return Finding(subject, problem, f"Run `pgcontext-rerank embed {search}`.")


def _address_remedy(address: str, problem: str) -> str:
    if "another model" in problem:
        return "Give the worker the registered model's manifest, or register it again."
    if "Permission denied" in problem:
        return (
            "Start the worker with --socket-group postgres, in a folder that this group may enter."
        )
    return f"Start `pgcontext-worker serve --listen {address}`, and check any TLS files."
