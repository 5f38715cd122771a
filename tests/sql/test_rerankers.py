"""The database's side of the socket: registration, egress, faults and failover."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import psycopg
import pytest

from support.puppet import failure, puppet_at
from support.sql import (
    SENTINEL,
    call,
    call_rows,
    column,
    one,
    order,
    refused,
    register,
    rerank,
    respond,
)
from support.worker import line, wait_until
from tools import models

pytestmark = pytest.mark.usefixtures("host")
FALLBACK = {"failure_policy": "allow_fused_fallback"}
PINNED = {"model": "fixture", "model_revision": 7}


def reason(connection, **options):
    return rerank(connection, **FALLBACK | options)[0].degraded_reason


def rerank_texts(connection):
    return call_rows(connection, "rerank_texts", query="q", documents=["text"], reranker="r")


def test_registering_is_granted(puppet, admin, owner):
    for statement in (
        "register_reranker('x', 'unix:/x')",
        "drop_reranker('r')",
        "set_reranker_enabled('r', false)",
        "configure(false)",
    ):
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            owner.execute(f"SELECT pgcontext.{statement}")
    admin.execute("GRANT EXECUTE ON FUNCTION pgcontext.register_reranker TO owner")
    register(owner, puppet.address, reranker="mine")
    assert call(owner, "drop_reranker", reranker="r") is True
    listed = owner.execute(
        "SELECT reranker, model, model_revision, external, usable FROM pgcontext.rerankers"
    )
    assert listed.fetchall() == [("mine", "fixture", 7, False, True)]


def test_bad_registrations(admin, shared_folder, subtests):
    absent = f"unix:{shared_folder}/absent"
    for options, sqlstate in (
        ({"address": "localhost:80"}, "22023"),
        ({"address": "unix:relative"}, "22023"),
        ({"address": "tcp:localhost:0"}, "22023"),
        ({"address": "tcp:worker.invalid:7000"}, "22023"),
        ({"address": absent, "more_addresses": [None]}, "22023"),
        ({"address": absent, "tls_ca_file": "ca.pem"}, "22023"),
        ({"address": absent, "allowed_roles": ["nobody at all"]}, "42704"),
        ({"address": absent, "max_candidates": 513}, "22023"),
        ({"address": absent}, "55000"),
    ):
        with subtests.test(str(options)), refused(sqlstate):
            register(admin, **options)
    register(admin, absent, **PINNED)
    assert column(admin, "SELECT problem FROM pgcontext.check_reranker('r')") == [
        "No such file or directory"
    ]


def test_a_worker_with_several_models(serve, manifest, tmp_path, admin, north):
    contrary = models.fixture(tmp_path, weights=(0, -3, 0, 0), model="contrary")
    served = serve(manifest, "--manifest", contrary)
    with refused("22023", "several"):
        register(admin, served.address)
    register(admin, served.address, model="contrary")
    assert order(rerank(north)) == [1, 3, 2]


def test_off_switches(puppet, admin, north):
    for switch in ("set_reranker_enabled('r', %s)", "configure(reranking_enabled => %s)"):
        admin.execute(f"SELECT pgcontext.{switch}", [False])
        register(admin, puppet.address)  # A migration that reruns leaves it off.
        assert reason(north) == "disabled"
        with refused("55000", "switched off"):
            rerank(north)
        assert not puppet.envelopes and not one(north, "SELECT usable FROM pgcontext.rerankers")
        admin.execute(f"SELECT pgcontext.{switch}", [True])
    assert reason(north) is None


def test_roles_and_ceilings(puppet, admin, north, connect):
    register(
        admin, puppet.address, allowed_roles=["north"], max_candidates=3, max_timeout_millis=9000
    )
    puppet.clock_offset = 3600
    assert rerank(north, timeout_millis=60000)
    assert 3600 < puppet.envelopes[0]["expires_at_micros"] / 1e6 - time.time() < 3610
    with refused("54000"):
        rerank(north, [1, 2, 3, 4])
    for attempt in (rerank, rerank_texts):
        with refused("42501", "may not use"):
            attempt(connect("south"))


def test_an_external_model_needs_both_consents(puppet, admin, owner, north):
    puppet.model["external"] = True  # It became so after it was registered.
    allow = "SELECT pgcontext.register_semantic_rerank_source('docs', 'body', 'body', allow_external => %s)"
    for source_allows, roles in (
        (False, None),
        (True, None),
        (True, ["south"]),
        (False, ["readers"]),
    ):
        owner.execute(allow, [source_allows])
        with refused("42501"):
            rerank(north, **FALLBACK)
        register(admin, puppet.address, allowed_roles=roles)
        with refused("42501"):
            rerank(north, **FALLBACK)
        register(admin, puppet.address)
    for caller in (north, admin):
        with refused("42501"):
            rerank_texts(caller)
    assert puppet.envelopes == []
    owner.execute(allow, [True])
    register(admin, puppet.address, allowed_roles=["readers"])
    assert rerank(north) and rerank_texts(north)


def test_a_wrong_model_gets_no_text(puppet, north):
    puppet.model["model_revision"] = 8
    with refused("55000", "model"):
        rerank(north, **FALLBACK)
    assert puppet.envelopes == []


FAULTS = {
    "stalls": ("reply", lambda _: None, "timeout"),
    "never_greets": ("greet", lambda: b"", "timeout"),
    "is_no_worker": ("greet", lambda: f"SSH-2.0-{SENTINEL}\n".encode(), "unavailable"),
    "dies": ("reply", lambda _: b"", "crash"),
    "dies_in_mid_line": ("reply", lambda envelope: line(respond(envelope))[:-9], "crash"),
    "refuses": ("reply", failure("unavailable"), "unavailable"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_failing_worker_gives_the_policys_outcome_and_the_next_call_is_clean(
    puppet, north, fault
):
    step, behaviour, word = FAULTS[fault]
    healthy = getattr(puppet, step)
    setattr(puppet, step, behaviour)
    timeout = 100 if word == "timeout" else 60000
    assert reason(north, timeout_millis=timeout) == word
    with refused("55000", word):
        rerank(north, timeout_millis=timeout)
    setattr(puppet, step, healthy)
    assert order(rerank(north)) == [3, 2, 1]


def test_garbage_is_an_error_under_either_policy(puppet, north, subtests):
    replies = [
        lambda _: f"<html>{SENTINEL}\n".encode(),
        lambda _: b"\xff\xfe\n",
        lambda _: b"[" * 100_000 + b"\n",
        lambda _: b"x" * 1_000_000,
        lambda envelope: respond(envelope, {1: float("nan"), 2: 0, 3: 0}),
        lambda envelope: respond(envelope, {1: 0, 2: 0, 4: 0}),
        lambda envelope: respond(envelope) | {"model": SENTINEL},
        lambda envelope: respond(envelope) | {"request_id": 1},
        lambda envelope: line(respond(envelope)).replace(b'"fixture"', b'"\\ud800\\u0000"'),
        lambda envelope: line(respond(envelope)).replace(
            b'"version": 3', b'"version": ' + b"9" * 5000 + b".0"
        ),
        failure("cancelled"),
    ]
    for index, puppet.reply in enumerate(replies):
        with subtests.test(index=index), refused("22023"):
            rerank(north, **FALLBACK)
    puppet.reply = lambda envelope: respond(envelope, {1: 0.5})
    assert reason(north) == "partial_output"
    with refused("22023"):
        rerank(north)


@pytest.mark.parametrize("fault", [*FAULTS, "is_down", "has_another_model"])
def test_addresses_fail_over_within_the_deadline(puppet, admin, north, shared_folder, fault):
    with puppet_at(shared_folder / "second") as second:
        register(admin, puppet.address, more_addresses=[second.address])
        if fault == "is_down":
            (shared_folder / "puppet").unlink()
        elif fault == "has_another_model":
            puppet.model["model"] = "other"
        else:
            setattr(puppet, *FAULTS[fault][:2])
        assert [row.status for row in rerank(north, timeout_millis=2000)] == ["reranked"] * 3
        assert len(second.envelopes) == 1


def test_a_slow_address_may_still_answer_after_the_next_was_tried(
    puppet, admin, north, shared_folder
):
    with puppet_at(shared_folder / "second") as second:
        register(admin, puppet.address, more_addresses=[second.address])
        second.stall()
        puppet.meanwhile(lambda: wait_until(lambda: second.envelopes))
        assert reason(north, timeout_millis=2000) is None
        assert second.hung_up.wait(30)


@pytest.mark.parametrize("how", ["cancel", "statement_timeout"])
def test_cancellation_never_becomes_a_fallback(host, puppet, north, how):
    if host == "client":
        pytest.skip("the server runs no statement while the client waits")
    puppet.stall()
    if how == "statement_timeout":
        north.execute("SET statement_timeout = 500")
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(rerank, north, timeout_millis=60000, **FALLBACK)
        if how == "cancel":
            wait_until(lambda: puppet.envelopes)
            north.cancel_safe()
        assert waiting.exception(30).sqlstate == "57014"
    assert puppet.hung_up.wait(30)
    puppet.reply = respond
    assert order(rerank(north)) == [3, 2, 1]


def test_loopback_tcp(serve, manifest, admin, north):
    register(admin, serve(manifest, address="tcp:127.0.0.1:0").address)
    assert order(rerank(north)) == [2, 3, 1]


def test_tls_checks_both_sides(serve, manifest, certificates, admin, owner, north):
    tls = "--tls-cert", certificates / "server.pem", "--tls-client-ca", certificates / "ca.pem"
    port = serve(manifest, *tls, address="tcp:127.0.0.1:0").address.rpartition(":")[2]
    owner.execute(
        "INSERT INTO docs (id, body) SELECT generate_series(101, 200), repeat('-', 30000)"
    )
    for host, authority, client, expected in (
        ("localhost", "ca", "client", None),
        ("localhost", "ca", "other", "unavailable"),
        ("localhost", "other-ca", "client", "unavailable"),
        ("127.0.0.1", "ca", "client", "unavailable"),
        ("localhost", "ca", "missing", "unavailable"),
    ):
        files = {
            "tls_ca_file": f"{certificates}/{authority}.pem",
            "tls_cert_file": f"{certificates}/{client}.pem",
        }
        register(admin, f"tcp:{host}:{port}", **PINNED | files)
        assert reason(north, keys=range(101, 201)) == expected


@pytest.mark.parametrize("first", ["stalls", "dies", "never_greets"])
@pytest.mark.parametrize(
    ("change", "sent"),
    [
        ("REVOKE SELECT ON docs FROM readers", None),
        ("UPDATE pgcontext._rerankers SET allowed_roles = '{south}'", None),
        ("UPDATE docs SET tenant = 'south' WHERE id = 2", [[1, 3]]),
        ("UPDATE docs SET body = 'redacted' WHERE id = 2", [[1, 3]]),
        ("DELETE FROM docs", []),
        ("SELECT pgcontext.set_reranker_enabled('r', false)", []),
    ],
    ids=["revoked", "unlisted", "hidden", "edited", "all_gone", "switched_off"],
)
def test_rows_are_read_again_before_a_later_send(
    puppet, admin, north, shared_folder, first, change, sent
):
    step, behaviour, _ = FAULTS[first]
    changed = threading.Event()

    def change_and_fail(*given):
        admin.execute(change)
        changed.set()
        return behaviour(*given)

    with puppet_at(shared_folder / "second") as second:
        # Addresses share the timeout equally. With sixteen, the second is tried after half a
        # second, and nearly all of the timeout is still left.
        absent = [f"unix:{shared_folder}/absent{number}" for number in range(14)]
        register(admin, puppet.address, more_addresses=[second.address, *absent])
        setattr(puppet, step, change_and_fail)
        greet = second.greet
        second.greet = lambda: changed.wait(30) and greet()
        with refused("42501") if sent is None else nullcontext():
            rerank(north, timeout_millis=8000, **FALLBACK)
        assert changed.is_set()
        named = [[each["point_id"] for each in got["candidates"]] for got in second.envelopes]
        assert named == (sent or [])


def test_rows_are_read_again_after_a_late_greeting(puppet, admin, north):
    greet = puppet.greet
    puppet.greet = lambda: (
        admin.execute("DELETE FROM docs WHERE id = 2; SELECT pg_sleep(0.05)") and greet()
    )
    assert [(row.key, row.status) for row in rerank(north)] == [
        (key, "partial_reranked") for key in (3, 1)
    ]
    assert [each["point_id"] for each in puppet.envelopes[0]["candidates"]] == [1, 3]
