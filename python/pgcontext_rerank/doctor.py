"""Checking an installation, and saying how to mend it."""

from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import psycopg
from psycopg import sql

from .install import OLDEST_SERVER, plpython_advice

Connection = psycopg.Connection[Any]

REGISTRATIONS = """
    SELECT format('collection %s', collection), collection, problem FROM pgcontext.collections
    UNION ALL
    SELECT format('source %s of %s', source_name, collection), collection, problem FROM pgcontext.sources
    UNION ALL
    SELECT format('filter key %s of %s', filter_key, collection), collection, problem FROM pgcontext.filters"""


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
    yield from _rerankers(connection)
    listed = "SELECT name, problem FROM pgcontext.retrievers ORDER BY name"
    for name, problem in connection.execute(listed):
        yield Finding(f"retriever {name}", problem, "Mend what it names, or register it again.")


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


def _rerankers(connection: Connection) -> Iterator[Finding]:
    listed = "SELECT reranker, enabled, problem, allowed_roles FROM pgcontext.rerankers ORDER BY 1"
    for name, enabled, problem, roles in connection.execute(listed).fetchall():
        switch = (
            "configure(reranking_enabled => true)"
            if enabled
            else f"set_reranker_enabled({sql.quote(name)}, true)"
        )
        yield Finding(f"reranker {name}", problem, f"SELECT pgcontext.{switch}.")
        for address, external, problem in connection.execute(
            "SELECT * FROM pgcontext.check_reranker(%s)", [name]
        ):
            if external and not roles:
                yield Finding(
                    f"reranker {name} at {address}",
                    "it is external, and no role may use it",
                    "Register it with allowed_roles.",
                )
            else:
                yield Finding(
                    f"reranker {name} at {address}",
                    problem,
                    _address_remedy(address, problem or ""),
                )


def _address_remedy(address: str, problem: str) -> str:
    if "another model" in problem:
        return "Give the worker the registered model's manifest, or register the reranker again."
    if "Permission denied" in problem:
        return (
            "Start the worker with --socket-group postgres, in a folder that this group may enter."
        )
    return f"Start `pgcontext-worker serve --listen {address}`, and check any TLS files."
