"""Checks on the calling role."""

from collections.abc import Sequence

from pgcontext_engine import values
from pgcontext_engine.errors import denied, not_found
from pgcontext_engine.host import Host
from pgcontext_engine.session import only_value

MAY_EXECUTE = """
    SELECT pg_catalog.bool_and(pg_catalog.has_function_privilege(oid, 'EXECUTE')) FROM pg_catalog.pg_proc
    WHERE proname OPERATOR(pg_catalog.=) $1
      AND pronamespace OPERATOR(pg_catalog.=) 'pgcontext'::pg_catalog.regnamespace::pg_catalog.oid"""


def current(host: Host) -> int:
    sql = "SELECT pg_catalog.to_regrole(pg_catalog.quote_ident(current_user))::pg_catalog.oid"
    return int(host.session.query_value(sql))


def is_superuser(host: Host) -> bool:
    sql = "SELECT rolsuper FROM pg_catalog.pg_roles WHERE oid OPERATOR(pg_catalog.=) $1"
    return bool(host.session.query_value(sql, "oid", current(host)))


def has_rights_of(host: Host, role: int) -> bool:
    sql = "SELECT pg_catalog.pg_has_role($1, 'USAGE')"
    return bool(host.session.query_value(sql, "oid", role))


def owns_database(host: Host) -> bool:
    sql = "SELECT pg_catalog.pg_has_role('pg_database_owner', 'USAGE')"
    return bool(host.session.query_value(sql))


def require_execute(host: Host, *functions: str) -> None:
    """Make an internal function require EXECUTE on every overload of its public wrappers."""
    for name in functions:
        if not host.session.query_value(MAY_EXECUTE, "name", name):
            hint = f"A superuser can GRANT EXECUTE ON FUNCTION pgcontext.{name} to this role."
            raise denied(f"permission denied for function {name}", hint)


def require_existing(host: Host, names: Sequence[object], field: str) -> None:
    sql = "SELECT pg_catalog.to_regrole(pg_catalog.quote_ident($1))"
    for name in names:
        rows = host.session.query(sql, "text", values.name(name, f"each of {field}"))
        if name != "public" and not only_value(rows):
            raise not_found(f'role "{name}" in {field} does not exist', "Create the role first.")
