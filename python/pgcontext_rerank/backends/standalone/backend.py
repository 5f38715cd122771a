"""Runs the engine in this process, on retrievers that a file or a program defines."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import psycopg

from pgcontext_engine import values
from pgcontext_engine.branches.base import Problem
from pgcontext_engine.host import Host, new_request_id
from pgcontext_engine.retrievers import descriptions, health, index_state, listing, lookup
from pgcontext_engine.search import pipeline
from pgcontext_engine.search.chunk_embedder import ChunkEmbedder, Unembedded
from pgcontext_engine.search.fetch_text import fetch_text
from pgcontext_engine.search.request import Request
from pgcontext_engine.session import prepared

from ...database.session import ClientSession
from ...errors import Cancelled, NotFound, RerankError, WorkerError, translated
from ...worker import shared_workers
from .. import TextRequest
from . import tenant_check
from .definitions import CallDefinitions
from .entries import Entry
from .indexed import IndexedSearches
from .prefetch import CatalogRead, PrefetchSession

FOR_ALL_TENANTS = "unembedded", "embed"
# The fields that LIST reads, with their defaults.
LISTED: dict[str, object] = {"description": "", "synonyms": [], "tags": [], "allowed_roles": None}
LIST = f"""
    SELECT r.name FROM (
        SELECT name, description, synonyms, tags, allowed_roles AS roles
        FROM jsonb_to_recordset($1::jsonb)
            AS (name text, description text, synonyms text[], tags text[], allowed_roles text[])
    ) r, LATERAL (SELECT $2::text WHERE roles IS NULL OR {listing.HAS_ANY_ROLE}) given (query), {listing.MATCHING}"""


class StandaloneBackend:
    def __init__(self, entries: Sequence[Entry], max_rows: int) -> None:
        self.entries = {each.name: each for each in sorted(entries, key=lambda each: each.name)}
        self._max_rows = max_rows
        self._cache: dict[object, Any] = {}
        self._indexed = IndexedSearches()
        self._last_reads: dict[tuple[str, str], list[CatalogRead]] = {}

    def entry(self, name: object) -> Entry:
        with translated():
            name = values.name(name, "retriever")
        if name not in self.entries:
            raise NotFound(
                f'search or retriever "{name}" does not exist',
                "It is not under [searches] or [retrievers] in the file.",
            )
        return self.entries[name]

    def complete(self, session: ClientSession, name: str) -> Entry:
        """Return an entry as a call would see it now."""
        with translated():
            return self._indexed.complete(session, self.entry(name))

    def start_workers(self, session: ClientSession) -> None:
        """Start every private worker now, instead of at the first call that needs it."""
        manifests = []
        for name, entry in self.entries.items():
            # The login role may be unable to read the table, though its callers can.
            with suppress(RerankError):
                entry = self.complete(session, name)
            manifests += entry.manifests
        shared_workers.start(manifests)
        for each in manifests:
            shared_workers.address(each)

    @contextmanager
    def host(self, session: ClientSession, name: object, purpose: str) -> Iterator[Host]:
        """Yield a Host for one call, prefetching what the last call with this `purpose` read."""
        entry = self.entry(name)
        with translated():
            expected = self._last_reads.get((entry.name, purpose), [])
            prefetch = PrefetchSession(session, self._cache, expected)
            if entry.incomplete and CallDefinitions(prefetch, entry, 0).caller_is_allowed is False:
                raise lookup.not_allowed(entry.name)
            entry = self._indexed.complete(prefetch, entry)
            if purpose == "retrieve":
                shared_workers.start(entry.manifests)
            check = None
            if not (
                entry.is_shared or entry.settings["tenant_column"] or purpose in FOR_ALL_TENANTS
            ):
                check = partial(tenant_check.require_limit, prefetch, session.names_tenant)
            definitions = CallDefinitions(prefetch, entry, self._max_rows, check)
            yield Host(prefetch, definitions, new_request_id())
        self._last_reads[entry.name, purpose] = list(prefetch.reads.values())

    def list_page(self, session: ClientSession, query: str | None, skip: int, size: int) -> str:
        records = [
            {"name": name} | {key: each.document.get(key, empty) for key, empty in LISTED.items()}
            for name, each in self.entries.items()
        ]
        with translated():
            matches = session.read_catalog(
                prepared(LIST, "jsonb text", values.dumps(records), query)
            )
        page = [self.entries[row["name"]] for row in matches[skip : skip + size]]
        summaries = [self._describe(session, entry)[0] for entry in page]
        next_skip = skip + size if len(matches) > skip + size else None
        return values.dumps({"retrievers": summaries, "next_skip": next_skip})

    def describe(self, session: ClientSession, name: str) -> str:
        entry = self.entry(name)
        with translated():
            session.step()  # This fails if the identity is invalid.
            if CallDefinitions(session, entry, self._max_rows).caller_is_allowed is False:
                raise lookup.not_allowed(name)
        summary, details = self._describe(session, entry)
        return values.dumps(summary | details)

    def tables(self, session: ClientSession, name: str | None = None) -> dict[str, str]:
        wanted = (each for each in self.entries.values() if name in (None, each.name))
        return {each.name: each.settings["source_table"] for each in wanted}

    def index_state(self, session: ClientSession, name: str) -> str:
        with self.host(session, name, "index_state") as host:
            return values.dumps(vars(index_state.describe(host, name)))

    def retrieve(self, session: ClientSession, request: Request) -> str:
        with self.host(session, request.retriever, "retrieve") as host:
            return pipeline.run(host, request).as_json()

    def fetch_text(self, session: ClientSession, request: TextRequest) -> str:
        with self.host(session, request.retriever, "fetch_text") as host:
            return values.dumps(fetch_text(host, *request))

    def unembedded(
        self, session: ClientSession, name: str, limit: int, since: str | None = None
    ) -> Unembedded:
        with self.host(session, name, "unembedded") as host:
            return ChunkEmbedder(host, name).find_unembedded(limit, since)

    def embed(self, session: ClientSession, name: str, chunks: list[str]) -> int:
        with self.host(session, name, "embed") as host:
            embedder = ChunkEmbedder(host, name)
            return embedder.write(embedder.embed(chunks))

    def check_embedder(self, session: ClientSession, name: str) -> None:
        with self.host(session, name, "embed") as host:
            ChunkEmbedder(host, name).check_embedder()

    def _describe(
        self, session: ClientSession, entry: Entry
    ) -> tuple[dict[str, object], dict[str, object]]:
        """Return the fields that a listing shows, and those that only `describe` adds."""
        definition, details = entry.document, descriptions.EMPTY_DETAILS
        try:
            with self.host(session, entry.name, "describe") as host:
                retriever = lookup.get(host, entry.name)
                definition, problem = retriever.document, health.problem(host, retriever)
                details = descriptions.details(host, retriever)
        except (Cancelled, psycopg.OperationalError):
            raise
        except (RerankError, WorkerError, psycopg.Error) as error:
            problem = Problem(str(error))
        rerank = definition.get("rerank")
        summary = {
            "name": entry.name,
            "revision": 1,
            "status": "DRAFT",
            "certification": "DRAFT",
            "certification_by": None,
            "certification_at": None,
            "description": definition.get("description", ""),
            **{field: definition.get(field, []) for field in ("synonyms", "tags", "params")},
            "reranks": bool(rerank and rerank.get("enabled", True)),
            "usable": not (problem and problem.is_fatal),
            "problem": problem and problem.message,
        }
        return summary, {**details, "definition": definition}
