"""The engine's definitions for one call, from an entry and the current state of its table."""

from collections.abc import Callable

from pgcontext_engine.analysis import analyzer
from pgcontext_engine.caching import cached_property
from pgcontext_engine.definitions import Kind, Model, RegisteredCollection, Retriever
from pgcontext_engine.retrievers import listing, searches
from pgcontext_engine.session import Session, only_value, prepared
from pgcontext_engine.sources import catalog, validation
from pgcontext_engine.sources.catalog import Table
from pgcontext_engine.storage.choice import Storage

from .entries import Entry

TenantCheck = Callable[[Table], None]
HAS_ANY_ROLE = f"SELECT {listing.HAS_ANY_ROLE} FROM (SELECT $1::text[]) given (roles)"


class CallDefinitions:
    """Holds one collection and one retriever, and returns them for any name."""

    def __init__(
        self, session: Session, entry: Entry, max_rows: int, tenant_check: TenantCheck | None = None
    ) -> None:
        self._session, self._entry, self._max_rows = session, entry, max_rows
        self._tenant_check = tenant_check

    def collection(self, name: str) -> RegisteredCollection:
        registered = self._registration
        # This is not cached, because a call starts again if the index is dropped while it runs.
        if self._tenant_check:
            self._tenant_check(self._table)
        return registered

    def model(self, kind: Kind, name: str) -> Model:
        return self._entry.models[kind, name].resolve(kind, name, self._entry.source.allow_external)

    def retriever(self, name: str) -> Retriever:
        entry, document = self._entry, self._entry.document
        # A caller outside allowed_roles must be rejected before any error about the table.
        if entry.is_search and self.caller_is_allowed is not False:
            settings = entry.settings.copy()
            if language := settings["language"]:
                settings["language"] = analyzer.canonical_language(self._session, language)
            storage = Storage(
                self._session, self._table, settings["text_columns"], settings["index_table"]
            )
            document = searches.for_storage(name, settings, storage)
        return Retriever(name, 1, document, entry.is_search, None, 1, self.caller_is_allowed)

    def max_rows(self) -> int:
        return self._max_rows

    @cached_property
    def caller_is_allowed(self) -> bool | None:
        roles = self._entry.document.get("allowed_roles")
        if roles is None:
            return None
        return bool(only_value(self._session.read_catalog(prepared(HAS_ANY_ROLE, "text[]", roles))))

    @cached_property
    def _table(self) -> Table:
        table = catalog.find_table(self._session, self._entry.settings["source_table"])
        return validation.require_searchable(table)

    @cached_property
    def _registration(self) -> RegisteredCollection:
        session, entry, table = self._session, self._entry, self._table
        key = validation.key_columns(table, entry.settings["key_columns"])
        source = entry.source
        columns = validation.source_columns(session, table, source)
        for each in entry.filters.values():
            validation.check_filter(session, table, each)
        return RegisteredCollection(
            name=entry.name,
            id=1,
            revision=1,
            is_search=entry.is_search,
            table_schema=table.schema,
            table_name=table.name,
            table_oid=table.oid,
            has_valid_oids=True,
            key_columns=key,
            key_is_primary=entry.settings["key_columns"] is None,
            snapshots=table.snapshots(key),
            views=table.dependencies.snapshots,
            sources={source.name: source._replace(snapshots=table.snapshots(columns))},
            filters={
                name: each._replace(snapshots=table.snapshots([each.column]))
                for name, each in entry.filters.items()
            },
        )
