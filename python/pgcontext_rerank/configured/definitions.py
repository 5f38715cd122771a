"""The engine's definitions for one call: an entry, pinned to its table as that is at the start."""

from functools import cached_property

from pgcontext_engine.definitions import Kind, Model, Registration, Retriever
from pgcontext_engine.search.definition import Definition
from pgcontext_engine.session import Session, fixed, only_value
from pgcontext_engine.sources import registering
from pgcontext_engine.sources.catalog import Table

from ..database.tables import find_table
from .entries import Entry

HAS_ANY_ROLE = """
    SELECT EXISTS (
        SELECT FROM unnest($1::text[]) role
        WHERE role = 'public' OR pg_has_role(to_regrole(quote_ident(role))::oid, 'USAGE'))"""


class CallDefinitions:
    """It knows one collection and one retriever, whatever name is asked for."""

    def __init__(self, session: Session, entry: Entry, max_rows: int) -> None:
        self._session, self._entry, self._max_rows = session, entry, max_rows

    def collection(self, name: str) -> Registration:
        return self._registration

    def model(self, kind: Kind, name: str) -> Model:
        return self._entry.models[kind, name].reach(kind, name, self._entry.source.allow_external)

    def retriever(self, name: str) -> Retriever:
        entry = self._entry
        if self.caller_is_listed is False:  # That refusal comes before any about its table.
            return Retriever(entry.name, 1, entry.definition_json, {}, None, False)
        text = entry.definition_json
        if entry.search:
            search = entry.search.settled(self._session, self._table)
            text = search.for_table(self._session, name, self._table)
        snapshots = self._table.snapshots(Definition(text).named_columns)
        return Retriever(
            entry.name, 1, text, snapshots, self._registration.id, self.caller_is_listed
        )

    def max_rows(self) -> int:
        return self._max_rows

    @cached_property
    def caller_is_listed(self) -> bool | None:
        roles = Definition(self._entry.definition_json).allowed_roles
        if roles is None:
            return None
        return bool(only_value(self._session.read_catalog(fixed(HAS_ANY_ROLE, "text[]", roles))))

    @cached_property
    def _table(self) -> Table:
        return registering.readable(find_table(self._session, self._entry.source_table))

    @cached_property
    def _registration(self) -> Registration:
        session, entry, table = self._session, self._entry, self._table
        key = registering.key_columns(table, entry.key_columns)
        source = entry.source
        columns = registering.columns_of_source(session, table, source)
        for each in entry.filters.values():
            registering.check_filter(session, table, each)
        return Registration(
            name=entry.name,
            id=1,
            revision=1,
            table_schema=table.schema,
            table_name=table.name,
            table_oid=table.oid,
            has_valid_oids=True,
            key_columns=key,
            key_is_primary=entry.key_columns is None,
            snapshots=table.snapshots(key),
            views=table.dependencies.snapshots,
            sources={source.name: source._replace(snapshots=table.snapshots(columns))},
            filters={
                name: each._replace(snapshots=table.snapshots([each.column]))
                for name, each in entry.filters.items()
            },
        )
