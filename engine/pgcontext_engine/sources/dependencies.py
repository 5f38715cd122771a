"""The relations that a view reads, at any depth."""

from collections.abc import Sequence
from typing import NamedTuple

from ..definitions import ColumnSnapshots, ViewSnapshot


class Dependency(NamedTuple):
    oid: int
    name: str
    kind: str
    view: ViewSnapshot | None
    #: Whether the owner of the top-level view also owns this relation.
    has_view_owner: bool
    #: Whether its rows reach the caller through a materialized view.
    is_materialized: bool
    is_read_as_caller: bool
    #: Whether it has groups, windows or a limit, so that finding one row may compute them all.
    combines_rows: bool
    #: The columns of each unique index, with the OIDs of their types.
    unique_keys: list[dict[str, str]]


class ViewDependencies(NamedTuple):
    """A view's dependencies. For a table, they are empty."""

    relations: Sequence[Dependency] = ()
    #: How the view bypasses row-level security, or None if it does not.
    rls_bypass_reason: str | None = None
    #: Whether any of these changed after the transaction's snapshot, from which they were read.
    is_outdated: bool = False

    @property
    def snapshots(self) -> list[ViewSnapshot]:
        return sorted({each.oid: each.view for each in self.relations if each.view}.values())

    @property
    def tables(self) -> list[Dependency]:
        return [each for each in self.relations if not each.view]

    @property
    def is_partitioned(self) -> bool:
        return any(each.kind == "p" for each in self._live)

    def probably_indexes(self, key: ColumnSnapshots) -> bool:
        """Return whether a lookup can reach a unique index on columns with the key's names and types."""
        types = {name: snapshot.type_oid for name, snapshot in key.items()}
        if any(each.combines_rows and each.kind == "v" for each in self._live):
            return False
        return any(one.items() <= types.items() for each in self._live for one in each.unique_keys)

    @property
    def _live(self) -> list[Dependency]:
        return [each for each in self.relations if not each.is_materialized]
