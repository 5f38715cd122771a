"""Running SQL from inside the server.

Statements here run under the caller's search_path, so they qualify every name.
"""

from __future__ import annotations

import plpy

from . import values
from .errors import denied, not_found
from .hints import Any, Record, Sequence

_plans: dict[str, plpy.Plan] = {}


def prepare(sql: str, types: Sequence[str]) -> plpy.Plan:
    return plpy.prepare(sql, [f"pg_catalog.{name}" for name in types])


def query(sql: str, types: str = "", *arguments: object) -> Sequence[Record]:
    """Run a fixed statement, keeping its plan. Never for a source table: a kept plan can
    miss a REVOKE."""
    if sql not in _plans:
        _plans[sql] = prepare(sql, types.split())
    return _plans[sql].execute(arguments)


def value(sql: str, types: str = "", *arguments: object) -> Any:
    (result,) = query(sql, types, *arguments)[0].values()
    return result


class Statement:
    """The parameters of a statement that is composed, then parsed afresh."""

    def __init__(self) -> None:
        self.types: list[str] = []
        self.arguments: list[object] = []

    def bind(self, argument: object, type_name: str = "text") -> str:
        self.types.append(type_name)
        self.arguments.append(argument)
        return f"${len(self.types)}"

    def copy(self) -> Statement:
        twin = Statement()
        twin.types, twin.arguments = self.types.copy(), self.arguments.copy()
        return twin

    def run(self, sql: str) -> Sequence[Record]:
        return prepare(sql, self.types).execute(self.arguments)


def identifier(*parts: str) -> str:
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts)


def current_role() -> int:
    sql = "SELECT pg_catalog.to_regrole(pg_catalog.quote_ident(current_user))::pg_catalog.oid"
    return int(value(sql))


def is_superuser() -> bool:
    sql = "SELECT rolsuper FROM pg_catalog.pg_roles WHERE oid OPERATOR(pg_catalog.=) $1"
    return bool(value(sql, "oid", current_role()))


def require_execute(function: str) -> None:
    """Make a helper obey the grants on the public function that it serves."""
    sql = "SELECT pg_catalog.has_function_privilege($1::pg_catalog.regproc, 'EXECUTE')"
    if not value(sql, "text", f"pgcontext.{function}"):
        raise denied(
            f"permission denied for function {function}",
            f"A superuser can GRANT EXECUTE ON FUNCTION pgcontext.{function} to this role.",
        )


def require_roles(names: Sequence[object], field: str) -> None:
    sql = "SELECT pg_catalog.to_regrole(pg_catalog.quote_ident($1))"
    for name in names:
        if name != "public" and not value(sql, "text", values.name(name, f"each of {field}")):
            raise not_found(f'role "{name}" in {field} does not exist', "Create the role first.")


def check_for_interrupts() -> None:
    """Let a cancellation or statement_timeout raise."""
    query("SELECT 1")
