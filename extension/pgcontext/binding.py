"""The checked, frozen view of one source that a request reads through."""

from __future__ import annotations

from . import catalog, db, values
from .errors import Refusal, bad_column, bad_state
from .hints import Record


class Binding:
    def __init__(
        self, collection: catalog.Collection, source_name: object, returned: Record | None = None
    ) -> None:
        """`returned` pins the further columns that a retriever gives back."""
        self.collection = collection
        self.source = collection.source(values.name(source_name, "source_name"))
        self._returned = {"columns": returned or {}}
        self._require_usable(self.source)
        self._require_usable(self._returned)
        assert collection.table is not None and collection.table.key is not None
        self.table = collection.table
        self.key_column = collection.table.key
        self.key_type = self.table.type_of(self.key_column)
        self.filters: dict[str, Record] = {}

    def use_filter(self, key: object, field: str) -> Record:
        """Look up a filter key, and make it part of what is frozen."""
        key = values.name(key, field)
        if key not in self.filters:
            if key not in self.collection.filters:
                raise bad_column(
                    f"{field} is not a registered filter key",
                    "The view pgcontext.filters lists them; register_filter_column() adds one.",
                )
            self._require_usable(self.collection.filters[key])
            self.filters[key] = self.collection.filters[key]
        return self.filters[key]

    def column_sql(self, name: str) -> str:
        return "t." + db.identifier(name)

    def frozen(self) -> str:
        """Everything that decides what a read means. Equal strings, equal meaning."""
        frozen: list[object] = [self.table.oid]
        filters = (self.filters[key] for key in sorted(self.filters))
        for each in (self.collection.stored, self.source, *filters):
            columns = {name: self.table.columns[name] for name in each["columns"]}
            frozen.append((each["id"], each["revision"], each.get("jsonb_path"), columns))
        return values.dumps(frozen)

    def confirm(self) -> None:
        """Fail unless the registrations and the catalog still are as they were."""
        collection = catalog.find(self.collection.name)
        if collection is self.collection:
            return
        current = rebind(collection, self.source["name"], list(self.filters))
        current._require_usable(self._returned)
        if current.frozen() != self.frozen():
            raise changed()

    def _require_usable(self, registration: Record) -> None:
        if problem := self.collection.problem(registration):
            raise bad_state(
                f'collection "{self.collection.name}" has drifted: {problem}',
                "Its owner can accept the change with refresh_collection(), or register again.",
            )


def rebind(
    collection: catalog.Collection | None, source_name: str, filter_keys: list[str]
) -> Binding:
    """Bind again what a request used. Whatever has gone since then counts as a change."""
    if collection is None:
        raise changed()
    if source_name not in collection.sources or not collection.filters.keys() >= set(filter_keys):
        raise changed()
    binding = Binding(collection, source_name)
    for key in filter_keys:
        binding.use_filter(key, "filter key")
    return binding


def changed() -> Refusal:
    return bad_state(
        "the table or a registration changed while the request was in flight",
        "Run the search again.",
    )
