"""Managing rerankers and embedders, and the database-wide settings."""

from pgcontext_engine import limits, values
from pgcontext_engine.definitions import Kind, TlsFiles
from pgcontext_engine.errors import bad_state
from pgcontext_engine.host import Host
from pgcontext_engine.workers import admission, dispatch, failover, validation
from pgcontext_engine.workers.frames import WorkerFailure

from .. import gate, roles

SAVE = """
    INSERT INTO pgcontext._{kind}s AS old
    VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, coalesce($12, true))
    ON CONFLICT (name) DO UPDATE
    SET (addresses, model, model_revision, tls_ca_file, tls_cert_file, tls_key_file, allowed_roles,
         max_candidates, max_timeout_millis) = ($2, $3, $4, $6, $7, $8, $9, $10, $11),
        external = coalesce($5, CASE WHEN (old.addresses, old.model) = ($2, $3) THEN old.external END),
        enabled = coalesce($12, old.enabled)"""
SAVE_TYPES = "text text[] text int8 bool text text text text[] int4 int4 bool"
SAVE_SETTING = """
    INSERT INTO pgcontext._settings VALUES ($1, $2)
    ON CONFLICT (name) DO UPDATE SET value = excluded.value"""


def configure(host: Host, reranking_enabled: bool | None, max_rows: int | None) -> None:
    if max_rows is not None:
        values.integer(max_rows, "max_rows", 1, limits.BRANCH_ROWS)
    for name, value in (("reranking_enabled", reranking_enabled), ("max_rows", max_rows)):
        if value is not None:
            gate.run(host, SAVE_SETTING, "text text", name, str(value))


def register(
    host: Host,
    kind: Kind,
    name: str | None,
    address: str | None,
    model: str | None,
    model_revision: int | None,
    more_addresses: list[object] | None,
    tls_ca_file: str | None,
    tls_cert_file: str | None,
    tls_key_file: str | None,
    allowed_roles: list[object] | None,
    max_candidates: int | None,
    max_timeout_millis: int | None,
    enabled: bool | None,
) -> None:
    values.name(name, kind)
    files = tls_ca_file, tls_cert_file, tls_key_file
    tls = validation.tls_files(*files)
    addresses = validation.addresses([address, *(more_addresses or [])], tls)
    roles.require_existing(host, allowed_roles or [], "allowed_roles")
    ceilings = (
        values.integer(max_candidates, "max_candidates", 1, limits.CANDIDATES),
        values.timeout(max_timeout_millis, "max_timeout_millis"),
    )
    identity = _identify(host, kind, addresses, tls, model, model_revision)
    row = name, addresses, *identity, *files, allowed_roles, *ceilings, enabled
    gate.run(host, SAVE.format(kind=kind), SAVE_TYPES, *row)


def set_enabled(host: Host, kind: Kind, name: str | None, enabled: bool | None) -> None:
    roles.require_execute(host, f"register_{kind}")
    name = admission.get_model(host.definitions, kind, name).name
    sql = f"UPDATE pgcontext._{kind}s SET enabled = $2 WHERE name = $1"
    gate.run(host, sql, "text bool", name, values.boolean(enabled, "enabled"))


def drop(host: Host, kind: Kind, name: str | None) -> bool:
    roles.require_execute(host, f"register_{kind}")
    sql = f"DELETE FROM pgcontext._{kind}s WHERE name = $1 RETURNING name"
    return bool(gate.run(host, sql, "text", values.name(name, kind)))


def check(host: Host, kind: Kind, name: str | None) -> list[tuple[str, bool | None, str | None]]:
    return dispatch.check_addresses(host.session, admission.get_model(host.definitions, kind, name))


def _identify(
    host: Host,
    kind: Kind,
    addresses: list[str],
    tls: TlsFiles | None,
    model: str | None,
    revision: int | None,
) -> tuple[str, int, bool | None]:
    """Return the model's name and revision, and whether it is external if a worker reports that."""
    validation.check_identity(model, revision)
    greeting = failover.fetch_greeting(host.session, addresses, tls)
    if isinstance(greeting, WorkerFailure):
        problem = f"no worker answered: {greeting.cause}"
    elif served := greeting.only_match(kind, model, revision):
        return served.model, served.model_revision, served.external
    else:
        problem = f"the worker serves no such {kind}"
    if model is None or revision is None:
        raise bad_state(
            problem,
            "Start the worker with --socket-group set to the server's group, or give model and model_revision.",
        )
    # A migration may run before its worker is deployed.
    hint = f"The {kind} is registered. Run check_{kind}() once the worker is up."
    host.session.warn(problem, hint)
    return model, revision, None
