"""A text source resolved against the live catalog, with the checks that it has not drifted."""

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
        """`extra_columns` has the snapshots of any other columns that a retriever names."""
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
        """Look up a filter key, and include it in the fingerprint and the drift checks."""
        key = values.name(key, field)
        if key not in self.filters:
            registered = self.collection.registered.filters.get(key)
            if registered is None:
                raise bad_column(
                    f"{field} is not a filter key",
                    f"The filter keys are: {', '.join(self.collection.registered.filter_names) or 'none'}. "
                    "A search lists them in filter_columns and filter_paths.",
                )
            self.collection.usable_table(registered.snapshots)
            self.filters[key] = registered
        return self.filters[key]

    def fingerprint(self) -> str:
        """Return a string that changes whenever a definition that affects the reads changes."""
        filters = [self.filters[key] for key in sorted(self.filters)]
        parts: list[RegisteredCollection | TextSource | FilterKey]
        parts = [self.collection.registered, self.source, *filters]
        used = [
            (each.id, each.revision, self.table.snapshots(list(each.snapshots))) for each in parts
        ]
        paths = [each.path for each in filters]
        return values.dumps([self.table.oid, self.table.dependencies.snapshots, used, paths])

    @property
    def drift_checks(self) -> list[Statement]:
        """Return the statements to end a step with. `check_for_drift` takes their results."""
        return [PIN_SEARCH_PATH, *catalog.statements(self.table.oid, is_view=self.table.is_view)]

    def check_for_drift(self, results: Sequence[Rows] | None = None) -> None:
        """Raise if the registration or the catalog has changed since the binding was made.

        Without the results of `drift_checks`, it runs them in a new step.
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
        except EngineError as error:  # The next call will report anything that needs fixing.
            if error.sqlstate == DENIED:
                raise
            raise bad_state(str(error), "This changed during the call. Run it again.") from None
        if rebound.fingerprint() != self.fingerprint():
            raise drift_error()


def rebind(
    host: Host,
    collection: Collection | None,
    source_name: str,
    filter_keys: Iterable[str],
    extra_columns: ColumnSnapshots | None = None,
) -> Binding:
    """Bind a request's source and filter keys again. One that was dropped counts as drift."""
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
