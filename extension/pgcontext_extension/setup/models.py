"""Registering, switching, checking and dropping rerankers and embedders."""

import time

from pgcontext_engine import limits, values
from pgcontext_engine.definitions import Kind, TlsFiles
from pgcontext_engine.errors import bad_state, invalid
from pgcontext_engine.host import Host
from pgcontext_engine.workers import admission, failover
from pgcontext_engine.workers.addresses import Address
from pgcontext_engine.workers.frames import Greeting
from pgcontext_engine.workers.link import Waiting

from .. import gate, roles

GREETING_SECONDS = 3

SAVE = """
    INSERT INTO pgcontext._{kind}s AS old
    VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, coalesce($12, true))
    ON CONFLICT (name) DO UPDATE
    SET (addresses, model, model_revision, tls_ca_file, tls_cert_file, tls_key_file, allowed_roles,
         max_candidates, max_timeout_millis) = ($2, $3, $4, $6, $7, $8, $9, $10, $11),
        external = coalesce($5, CASE WHEN (old.addresses, old.model) = ($2, $3) THEN old.external END),
        enabled = coalesce($12, old.enabled)"""
SAVE_TYPES = "text text[] text int8 bool text text text text[] int4 int4 bool"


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
    tls = _tls(*files)
    given = values.array([address, *(more_addresses or [])], "addresses", limits.ADDRESSES)
    addresses = [_address(each, tls) for each in given]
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
    name = admission.model(host.definitions, kind, name).name
    sql = f"UPDATE pgcontext._{kind}s SET enabled = $2 WHERE name = $1"
    gate.run(host, sql, "text bool", name, values.boolean(enabled, "enabled"))


def drop(host: Host, kind: Kind, name: str | None) -> bool:
    roles.require_execute(host, f"register_{kind}")
    sql = f"DELETE FROM pgcontext._{kind}s WHERE name = $1 RETURNING name"
    return bool(gate.run(host, sql, "text", values.name(name, kind)))


def check(host: Host, kind: Kind, name: str | None) -> list[tuple[str, bool | None, str | None]]:
    model = admission.model(host.definitions, kind, name)
    report: list[tuple[str, bool | None, str | None]] = []
    for address in model.addresses:
        greeting = _greet(host, [address], model.tls)
        if isinstance(greeting, str):
            report.append((address, None, greeting))
        elif served := greeting.matching(kind, model.model, model.model_revision):
            report.append((address, served[0].external, None))
        else:
            report.append((address, None, "the worker serves another model or revision"))
    return report


def _tls(authority: str | None, certificate: str | None, key: str | None) -> TlsFiles | None:
    if authority and certificate:
        return TlsFiles(authority, certificate, key)
    if authority or certificate or key:
        raise invalid(
            "TLS needs tls_ca_file and tls_cert_file", "Workers ask for a client certificate."
        )
    return None


def _address(given: object, tls: TlsFiles | None) -> str:
    text = values.name(given, "address")
    malformed = invalid(
        "address is neither unix:/PATH nor tcp:HOST:PORT",
        f"A socket's path is absolute, and at most {limits.SOCKET_PATH_BYTES} bytes.",
    )
    try:
        address = Address.parse(text)
    except ValueError:
        raise malformed from None
    is_path = (
        address.place.startswith("/") and values.size(address.place) <= limits.SOCKET_PATH_BYTES
    )
    if not (is_path if address.port is None else address.port):
        raise malformed
    if not (address.is_local or tls):
        raise invalid(
            "an address beyond loopback needs TLS",
            "Give tls_ca_file, tls_cert_file and tls_key_file.",
        )
    return text


def _identify(
    host: Host,
    kind: Kind,
    addresses: list[str],
    tls: TlsFiles | None,
    model: str | None,
    revision: int | None,
) -> tuple[str, int, bool | None]:
    """The model and revision to pin, and whether it is external, if a worker says."""
    if model is not None:
        values.name(model, "model")
    if revision is not None:
        values.integer(revision, "model_revision")
    greeting = _greet(host, addresses, tls)
    if isinstance(greeting, str):
        problem = f"no worker greeted: {greeting}"
    elif len(matches := greeting.matching(kind, model, revision)) == 1:
        return matches[0].model, matches[0].model_revision, matches[0].external
    elif matches:
        raise invalid(
            "the worker serves several models", "Give model, and model_revision if need be."
        )
    else:
        problem = f"the worker serves no such {kind}"
    if model is None or revision is None:
        raise bad_state(
            problem,
            "Start the worker, with a --socket-group of the server's, or give model and model_revision.",
        )
    # A migration may run before its worker is deployed.
    hint = f"The {kind} is registered. Run check_{kind}() once the worker is up."
    host.session.warn(problem, hint)
    return model, revision, None


def _greet(host: Host, addresses: list[str], tls: TlsFiles | None) -> Greeting | str:
    """The first greeting, or else why none came."""

    def listen(_: failover.Attempt[Greeting], greeting: Greeting) -> Waiting[Greeting]:
        yield from ()
        return greeting

    deadline = time.monotonic() + GREETING_SECONDS
    attempts = failover.try_addresses(host.session, addresses, tls, deadline, listen)
    greetings = [each.result for each in attempts if each.result]
    return greetings[0] if greetings else failover.why_none_answered(attempts).cause
