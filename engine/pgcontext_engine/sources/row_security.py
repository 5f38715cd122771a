"""Checking that a table's policies apply to the caller."""

from ..errors import denied
from ..session import Session, prepared, qualified
from .catalog import Table

INACTIVE_POLICIES = qualified("""
    SELECT oid::pg.int8, oid::pg.regclass::pg.text AS name, relrowsecurity AS is_enabled FROM pg.pg_class c
    WHERE (oid pg.= ANY ($1::pg.oid[])) AND NOT pg.row_security_active(oid)
      AND (relrowsecurity OR EXISTS (SELECT FROM pg.pg_policy WHERE polrelid pg.= c.oid))""")


def require(session: Session, table: Table, *, may_bypass: bool = False) -> None:
    """Refuse policies that are switched off and, unless `may_bypass`, a caller who escapes them."""
    as_caller = [
        table.oid,
        *(each.oid for each in table.dependencies.tables if each.is_read_as_caller),
    ]
    for row in session.resolve_names(prepared(INACTIVE_POLICIES, "oid[]", table.table_oids)):
        if not row["is_enabled"]:
            raise denied(
                f"table {row['name']} has policies, but its row-level security is switched off",
                f"Run ALTER TABLE {row['name']} ENABLE ROW LEVEL SECURITY, or drop the policies.",
            )
        if row["oid"] in as_caller and not may_bypass:
            raise denied(
                f"this role escapes the row-level security of table {row['name']}",
                "Use a role that is no superuser, lacks BYPASSRLS and does not own the table. "
                "To bind its owner, ALTER TABLE ... FORCE ROW LEVEL SECURITY.",
            )
