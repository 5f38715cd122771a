"""Limiting a call to one tenant's rows, on a table that has a tenant column."""

from typing import NamedTuple

from ..definitions import TENANT_KEY
from ..errors import bad_column, denied, invalid
from ..session import BindParameters, Session, only_value, prepared
from . import citus
from .binding import Binding, drift_error
from .catalog import Table
from .datatypes import DataType

SETTING = "pgcontext.tenant"
#: This trigger of an index lists its key. It has an argument if the first column is the tenant.
KEY_TRIGGER = "_pgcontext_update_key"
INDEXED = f"""
    SELECT attname::text AS name FROM pg_trigger JOIN pg_attribute ON (attrelid, attnum) = (tgrelid, tgattr[0])
    WHERE tgrelid = ANY ($1::oid[]) AND tgname = '{KEY_TRIGGER}' AND tgnargs = 1 ORDER BY 1"""
CURRENT = f"SELECT current_setting('{SETTING}', true)"


class Tenant(NamedTuple):
    column: str
    type: DataType
    value: str

    def sql(self, parameters: BindParameters, column_sql: str) -> str:
        """Return a condition that the planner can use to choose an index, a partition or a shard."""
        return self.type.compare(column_sql, "=", self.type.bind(parameters, self.value))


def indexed_column(session: Session, table: Table) -> str | None:
    """Return the tenant column of the table's index, even if that index is unusable."""
    names = [
        row["name"] for row in session.read_catalog(prepared(INDEXED, "oid[]", table.table_oids))
    ]
    shown = [each for each in names if each in table.columns]
    if names and not shown:
        raise bad_column(
            f'{table.title} lacks the tenant column "{names[0]}" of a table that it reads',
            "Select that column under its own name.",
        )
    return next(iter(shown), None)


def column(binding: Binding) -> str | None:
    session, table = binding.host.session, binding.table
    if TENANT_KEY in binding.collection.registered.filters:
        name: str | None = binding.use_filter(TENANT_KEY, "tenant_column").column
    elif (name := indexed_column(session, table)) is None:
        # `init --drop` moves the column from the index to the collection, and may just have run.
        registered = binding.host.definitions.collection(binding.collection.name)
        if registered is None or TENANT_KEY in registered.filters:
            raise drift_error()
    if (found := citus.distribution(session, table)) and found.column:
        citus.require_tenant_column(table, found, name)
    return name


def current(session: Session) -> str | None:
    # Once a transaction that set it has ended, the setting is empty.
    return only_value(session.read_catalog(prepared(CURRENT))) or None


def require(binding: Binding) -> Tenant | None:
    """Return the caller's tenant, or None if the table has no tenant column."""
    if (name := column(binding)) is None:
        return None
    return checked(binding.host.session, binding.collection.title, name, binding.type_of(name))


def checked(session: Session, title: str, name: str, kind: DataType) -> Tenant:
    """Return the caller's tenant, which must be a value of this column."""
    if not (value := current(session)):
        raise denied(
            f"{title} has a tenant column, but the call names no tenant",
            f"Give one with SET LOCAL {SETTING}, Identity(tenant=...), --tenant, or serve's --jwt-tenant-claim.",
        )
    kind.check(session, [value], lambda _: "the tenant")
    return Tenant(name, kind, value)


def check_type(session: Session, kind: DataType) -> None:
    if kind.element:
        raise invalid(
            "the tenant column is an array", "Name a column with one tenant for each row."
        )
    kind.check_comparable(session, "tenant_column")
