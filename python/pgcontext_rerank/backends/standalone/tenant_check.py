"""Refusing to answer a tenant with every tenant's rows.

Without the extension, only the index may record a table's tenant column, and that can be dropped.
"""

from pgcontext_engine.errors import denied
from pgcontext_engine.session import Session, prepared
from pgcontext_engine.sources import tenants
from pgcontext_engine.sources.catalog import Table

# A stored expression lists a constant's bytes. pg_get_expr() would wait for a lock on the table.
SETTING_BYTES = " ".join(map(str, tenants.SETTING.encode()))
TENANT_POLICIES = f"""
    SELECT FROM pg_policy WHERE polrelid = ANY ($1::oid[]) AND polcmd IN ('*', 'r')
      AND strpos(polqual::text, ' {SETTING_BYTES} ]') > 0 AND row_security_active(polrelid)
      AND EXISTS (SELECT FROM unnest(polroles) role WHERE role = 0 OR pg_has_role(role, 'USAGE'))"""


def require_limit(session: Session, identity_has_tenant: bool, table: Table) -> None:
    """Raise if the call names a tenant, even an empty one in its Identity, and nothing reads it."""
    if tenants.indexed_column(session, table) or not (
        identity_has_tenant or tenants.current(session)
    ):
        return
    if not session.read_catalog(prepared(TENANT_POLICIES, "oid[]", table.table_oids)):
        raise denied(
            f"the call names a tenant, but {table.title} has no tenant column, and no policy reads the tenant",
            "Run `pgcontext-rerank init TABLE --tenant-column COLUMN --apply`. "
            "If the table needs none, set tenant_column to false, in Python or in the file for --config.",
        )
