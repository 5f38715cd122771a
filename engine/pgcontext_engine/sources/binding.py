"""The checked, frozen view of one source that a request reads through."""

from collections.abc import Iterable, Sequence

from .. import values
from ..definitions import ColumnSnapshots, FilterKey, RegisteredCollection, TextSource
from ..errors import DENIED, EngineError, bad_column, bad_state
from ..host import Host
from ..session import PIN_SEARCH_PATH, Rows, Statement
from . import catalog, datatypes
from . import collection as collections
from .collection import Collection
from .datatypes import DataType
from .keys import KeyColumns


class Binding:
    def __init__(
        self,
        host: Host,
        collection: Collection,
        source_name: object,
        extra_columns: ColumnSnapshots | None = None,
    ) -> None:
        """`extra_columns` pins the further columns that a retriever names."""
        self.host = host
        self.collection = collection
        self.source = collection.source(values.name(source_name, "source_name"))
        self.table = collection.usable_table(self.source.snapshots)
        collections.require_consent(self.table, self.source)
        self.extra_columns = extra_columns or {}
        if change := collection.column_change(self.extra_columns):
            raise bad_state(
                f"a column that the search or retriever names has drifted: {change}",
                collection.drift_hint
                if collection.registered.is_search
                else "If a column of that name is there, its table's owner can accept it with "
                "refresh_collection(). If not, register the retriever again.",
            )
        names = collection.registered.key_columns
        self.key = KeyColumns(names, [self.type_of(name) for name in names])
        self.filters: dict[str, FilterKey] = {}

    def type_of(self, column: str) -> DataType:
        return datatypes.of_column(self.host.session, self.table.column(column))

    def use_filter(self, key: object, field: str) -> FilterKey:
        """Look up a filter key, and make it part of what is frozen."""
        key = values.name(key, field)
        if key not in self.filters:
            registered = self.collection.registered.filters.get(key)
            if registered is None:
                raise bad_column(
                    f"{field} is not a filter key",
                    f"The filter keys are: {', '.join(self.collection.registered.filters) or 'none'}.",
                )
            self.collection.usable_table(registered.snapshots)
            self.filters[key] = registered
        return self.filters[key]

    def fingerprint(self) -> str:
        """Everything that decides what a read means. Equal strings, equal meaning."""
        filters = [self.filters[key] for key in sorted(self.filters)]
        parts: list[RegisteredCollection | TextSource | FilterKey] = [
            self.collection.registered,
            self.source,
        ]
        used = [
            (each.id, each.revision, self.table.snapshots(list(each.snapshots)))
            for each in parts + filters
        ]
        paths = [each.path for each in filters]
        return values.dumps([self.table.oid, self.table.dependencies.snapshots, used, paths])

    @property
    def drift_checks(self) -> list[Statement]:
        """What to end a step with, for `check_for_drift`."""
        return [PIN_SEARCH_PATH, *catalog.statements(self.table.oid, is_view=self.table.is_view)]

    def check_for_drift(self, results: Sequence[Rows] | None = None) -> None:
        """Fail unless the registrations and the catalog still are as they were.

        Without the answers to `drift_checks`, it takes a step of its own.
        """
        _, *described = results or self.host.session.step(*self.drift_checks)
        registered = self.host.definitions.collection(self.collection.name)
        if registered is None:
            raise drift_error()
        current = Collection(registered, catalog.from_results(self.table.oid, *described))
        if current == self.collection:
            return
        try:
            rebound = rebind(self.host, current, self.source.name, self.filters, self.extra_columns)
        except EngineError as error:  # The next call will say whether anything needs mending.
            if error.sqlstate == DENIED:
                raise
            raise bad_state(str(error), "That is new since the call began. Run it again.") from None
        if rebound.fingerprint() != self.fingerprint():
            raise drift_error()


def rebind(
    host: Host,
    collection: Collection | None,
    source_name: str,
    filter_keys: Iterable[str],
    extra_columns: ColumnSnapshots | None = None,
) -> Binding:
    """Bind again what a request used. Whatever has gone since then counts as a change."""
    if collection is None or source_name not in collection.registered.sources:
        raise drift_error()
    binding = Binding(host, collection, source_name, extra_columns)
    for key in filter_keys:
        if key not in collection.registered.filters:
            raise drift_error()
        binding.use_filter(key, "filter key")
    return binding


def drift_error() -> EngineError:
    return bad_state(
        "the table or its definitions changed while the request was in flight",
        "Run the search again.",
    )
