"""Checking that a table's policies apply to the caller."""

from .. import values
from ..errors import denied
from ..session import Session, prepared, qualified
from . import tenants
from .binding import Binding
from .catalog import Table

# A policy that reads another table relies on that table's policies too.
INACTIVE_POLICIES = qualified("""
    WITH RECURSIVE reads (oid) AS (
        SELECT pg.unnest($1::pg.oid[])
        UNION
        SELECT refobjid FROM reads JOIN pg.pg_policy p ON polrelid pg.= reads.oid
        JOIN pg.pg_depend ON (classid pg.= p.tableoid) AND (objid pg.= p.oid)
        WHERE (refclassid pg.= 'pg_catalog.pg_class'::pg.regclass) AND (polcmd pg.= ANY ('{*,r}')))
    SELECT oid::pg.int8, oid::pg.regclass::pg.text AS name, relrowsecurity AS is_enabled FROM pg.pg_class c
    WHERE (oid pg.= ANY (ARRAY(TABLE reads))) AND NOT pg.row_security_active(oid)
      AND (relrowsecurity OR EXISTS (SELECT FROM pg.pg_policy WHERE polrelid pg.= c.oid))""")
HAS_POLICIES = "SELECT FROM pg_class WHERE oid = ANY ($1::oid[]) AND relrowsecurity"


def check(binding: Binding, require_row_security: object) -> None:
    """Apply that argument. None is like True, but also allows a table that is open to all its readers."""
    if require_row_security is not None and not values.boolean(
        require_row_security, "require_row_security"
    ):
        return
    session, table = binding.host.session, binding.table
    require(session, table)
    has_policies = prepared(HAS_POLICIES, "oid[]", table.table_oids)
    if require_row_security and not (tenants.column(binding) or session.read_catalog(has_policies)):
        raise denied(
            f"neither a policy nor a tenant column limits this role's rows of {table.title}",
            "Give the table a policy or the search a tenant_column, or leave out require_row_security.",
        )


def require(session: Session, table: Table, *, may_bypass: bool = False) -> None:
    """Raise if a table's policies are disabled or, unless `may_bypass`, if the caller bypasses them."""
    as_caller = [each.oid for each in table.dependencies.tables if each.is_read_as_caller]
    for row in session.resolve_names(prepared(INACTIVE_POLICIES, "oid[]", table.table_oids)):
        if not row["is_enabled"]:
            raise denied(
                f"table {row['name']} has policies, but its row-level security is switched off",
                f"Run ALTER TABLE {row['name']} ENABLE ROW LEVEL SECURITY, or drop the policies.",
            )
        if row["oid"] in (table.oid, *as_caller) and not may_bypass:
            raise denied(
                f"this role bypasses the row-level security of table {row['name']}",
                "Use a role that is not a superuser, lacks BYPASSRLS and does not own the table. "
                "To apply policies to its owner, run ALTER TABLE ... FORCE ROW LEVEL SECURITY, "
                "and then run `embed` as a role with BYPASSRLS.",
            )
