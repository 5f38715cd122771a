"""The engine's definitions for one call, from an entry and the current state of its table."""

from functools import cached_property

from pgcontext_engine.definitions import Kind, Model, Registration, Retriever
from pgcontext_engine.retrievers import listing, searches
from pgcontext_engine.session import Session, fixed, only_value
from pgcontext_engine.sources import catalog, registering
from pgcontext_engine.sources.catalog import Table
from pgcontext_engine.storage import analyzer
from pgcontext_engine.storage.columns import ColumnStorage

from .entries import Entry

HAS_ANY_ROLE = f"SELECT {listing.HAS_ANY_ROLE} FROM (SELECT $1::text[]) given (roles)"


class CallDefinitions:
    """Holds one collection and one retriever, and returns them for any name."""

    def __init__(self, session: Session, entry: Entry, max_rows: int) -> None:
        self._session, self._entry, self._max_rows = session, entry, max_rows

    def collection(self, name: str) -> Registration:
        return self._registration

    def model(self, kind: Kind, name: str) -> Model:
        return self._entry.models[kind, name].resolve(kind, name, self._entry.source.allow_external)

    def retriever(self, name: str) -> Retriever:
        entry, document = self._entry, self._entry.document
        # A caller outside allowed_roles must be rejected before any error about the table.
        if entry.is_search and self.caller_is_listed is not False:
            settings = entry.settings.copy()
            if language := settings["language"]:
                settings["language"] = analyzer.canonical_language(self._session, language)
            storage = ColumnStorage(self._session, self._table, settings["text_columns"])
            document = searches.for_storage(name, settings, storage)
        return Retriever(name, 1, document, entry.is_search, None, 1, self.caller_is_listed)

    def max_rows(self) -> int:
        return self._max_rows

    @cached_property
    def caller_is_listed(self) -> bool | None:
        roles = self._entry.document.get("allowed_roles")
        if roles is None:
            return None
        return bool(only_value(self._session.read_catalog(fixed(HAS_ANY_ROLE, "text[]", roles))))

    @cached_property
    def _table(self) -> Table:
        table = catalog.find_table(self._session, self._entry.settings["source_table"])
        return registering.readable(table)

    @cached_property
    def _registration(self) -> Registration:
        session, entry, table = self._session, self._entry, self._table
        key = registering.key_columns(table, entry.settings["key_columns"])
        source = entry.source
        columns = registering.columns_of_source(session, table, source)
        for each in entry.filters.values():
            registering.check_filter(session, table, each)
        return Registration(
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
