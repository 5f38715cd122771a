"""Registering, switching, checking and dropping rerankers."""

from __future__ import annotations

import time

import plpy

from . import db, gate, limits, link, values
from .errors import bad_state, invalid
from .hints import Record, Waiting
from .race import Attempt, race
from .rerankers import Reranker

MAX_ADDRESSES = 16
GREETING_SECONDS = 3

SAVE = """
    INSERT INTO pgcontext._rerankers AS old
    VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, coalesce($12, true))
    ON CONFLICT (name) DO UPDATE
    SET (addresses, model, model_revision, tls_ca_file, tls_cert_file, tls_key_file, allowed_roles,
         max_candidates, max_timeout_millis) = ($2, $3, $4, $6, $7, $8, $9, $10, $11),
        external = coalesce($5, CASE WHEN (old.addresses, old.model) = ($2, $3) THEN old.external END),
        enabled = coalesce($12, old.enabled)"""
SAVE_TYPES = "text text[] text int8 bool text text text text[] int4 int4 bool"


def register(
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
    values.name(name, "reranker")
    tls = dict(zip(link.TLS_FILES, (tls_ca_file, tls_cert_file, tls_key_file), strict=True))
    addresses = _addresses([address, *(more_addresses or [])], tls)
    if allowed_roles is not None:
        db.require_roles(allowed_roles, "allowed_roles")
    values.integer(max_candidates, "max_candidates", 1, limits.CANDIDATES)
    values.integer(max_timeout_millis, "max_timeout_millis", 1, limits.WAIT_MILLIS)
    identity = _identify(addresses, tls, model, model_revision)
    ceilings = max_candidates, max_timeout_millis
    gate.run(
        SAVE,
        SAVE_TYPES,
        name,
        addresses,
        *identity,
        *tls.values(),
        allowed_roles,
        *ceilings,
        enabled,
    )


def set_enabled(name: str | None, enabled: bool | None) -> None:
    db.require_execute("register_reranker")
    sql = "UPDATE pgcontext._rerankers SET enabled = $2 WHERE name = $1"
    gate.run(sql, "text bool", Reranker(name).name, values.boolean(enabled, "enabled"))


def drop(name: str | None) -> bool:
    db.require_execute("register_reranker")
    sql = "DELETE FROM pgcontext._rerankers WHERE name = $1 RETURNING name"
    return bool(gate.run(sql, "text", values.name(name, "reranker")))


def check(name: str | None) -> list[tuple[str, bool | None, str | None]]:
    reranker = Reranker(name)
    report: list[tuple[str, bool | None, str | None]] = []
    for address in reranker.stored["addresses"]:
        attempt = _greet([address], reranker.stored)
        if model := reranker.served_by(attempt):
            report.append((address, model["external"], None))
        elif attempt.models is None:
            report.append((address, None, attempt.cause))
        else:
            report.append((address, None, "the worker serves another model or revision"))
    return report


def _addresses(given: list[object], tls: Record) -> list[str]:
    if any(tls.values()) and not (tls["tls_ca_file"] and tls["tls_cert_file"]):
        raise invalid(
            "TLS needs tls_ca_file and tls_cert_file", "Workers ask for a client certificate."
        )
    addresses = [
        values.name(each, "address") for each in values.array(given, "addresses", MAX_ADDRESSES)
    ]
    for host, port in map(link.split_address, addresses):
        if port and not link.is_loopback(host) and not tls["tls_ca_file"]:
            raise invalid(
                "an address beyond loopback needs TLS",
                "Give tls_ca_file, tls_cert_file and tls_key_file.",
            )
    return addresses


def _identify(
    addresses: list[str], tls: Record, model: str | None, revision: int | None
) -> tuple[str, int, bool | None]:
    """The model and revision to pin, and whether it is external, if a worker says."""
    wanted: Record = {}
    if model is not None:
        wanted["model"] = values.name(model, "model")
    if revision is not None:
        wanted["model_revision"] = values.integer(revision, "model_revision")
    attempt = _greet(addresses, tls)
    matches = [each for each in attempt.models or [] if wanted.items() <= each.items()]
    if len(matches) == 1:
        return matches[0]["model"], matches[0]["model_revision"], matches[0]["external"]
    if matches:
        raise invalid(
            "the worker serves several models", "Give model, and model_revision if need be."
        )
    problem = "the worker does not serve that model"
    if attempt.models is None:
        problem = f"no worker greeted: {attempt.cause}"
    if model is None or revision is None:
        raise bad_state(
            problem,
            "Start the worker, with a --socket-group of the server's, or give model and model_revision.",
        )
    # A migration may run before its worker is deployed.
    plpy.warning(
        problem, hint="The reranker is registered. Run check_reranker() once the worker is up."
    )
    return model, revision, None


def _greet(addresses: list[str], tls: Record) -> Attempt:
    """The first attempt that was greeted, or else the last."""

    def listen(attempt: Attempt) -> Waiting[bool]:
        yield from attempt.read_greeting()
        return True

    attempts = race(addresses, tls, time.monotonic() + GREETING_SECONDS, listen)
    return next((each for each in attempts if each.result), attempts[-1])
