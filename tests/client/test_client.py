import asyncio
import ssl

import psutil
import psycopg
import pytest
from psycopg.pq import TransactionStatus

import pgcontext_rerank as client
from pgcontext_rerank import Worker
from support.puppet import failure
from support.sql import QUERY, SENTINEL, one, prepare, respond
from support.worker import wait_until

FALLBACK = {"failure_policy": "allow_fused_fallback"}


@pytest.fixture(params=["sync", "async"])
def rerank(request, cluster, database):
    """Either form of the call, on a connection with habits of its own."""
    dsn, habits = cluster.dsn(database, "north"), {"row_factory": psycopg.rows.dict_row}

    def blocking(worker, candidates=(1, 2, 3), query=QUERY, **options):
        with psycopg.connect(dsn, cursor_factory=psycopg.RawCursor, **habits) as connection:
            try:
                return client.rerank(
                    connection, worker, "docs", "body", query, candidates, **options
                )
            finally:
                assert connection.info.transaction_status == TransactionStatus.IDLE

    async def awaiting(worker, candidates=(1, 2, 3), query=QUERY, **options):
        async with await psycopg.AsyncConnection.connect(dsn, **habits) as connection:
            try:
                return await client.rerank_async(
                    connection, worker, "docs", "body", query, candidates, **options
                )
            finally:
                assert connection.info.transaction_status == TransactionStatus.IDLE

    return (
        blocking
        if request.param == "sync"
        else lambda *given, **options: asyncio.run(awaiting(*given, **options))
    )


def test_spawned_worker_has_no_credentials_and_ends_with_the_block(rerank, manifest, monkeypatch):
    for name in ("PGPASSWORD", "DATABASE_URL", "APP_DB_SECRET"):
        monkeypatch.setenv(name, SENTINEL)
    with Worker.spawn(manifest) as worker:
        (child,) = (
            each
            for each in psutil.Process().children()
            if f"--listen={worker.address}" in each.cmdline()
        )
        assert SENTINEL not in child.environ().values()
        result = rerank(worker)
        assert rerank(worker, []) == client.Reranked()
    assert not child.is_running()
    assert (result.keys, result.status, result.model) == (["2", "3", "1"], "reranked", "fixture")
    assert isinstance(result.results[0], client.RankedRow)


def test_a_worker_that_cannot_start(tmp_path):
    with pytest.raises(client.WorkerError, match="78"), Worker.spawn(tmp_path / "absent.json"):
        pass


def test_exceptions_by_sqlstate(rerank, puppet, server_log):
    for arguments, kind in (
        ({"candidates": [4]}, client.PermissionDenied),
        ({"candidates": [SENTINEL + "\0"]}, client.InvalidArgument),
        ({"query": SENTINEL + "\ud800"}, client.InvalidArgument),
        ({"candidates": range(600)}, client.LimitExceeded),
        ({"filter": {"must": [{"key": "nope", "match": 1}]}}, client.UnknownColumn),
    ):
        with pytest.raises(kind):
            rerank(Worker(puppet.address), **arguments)
    with pytest.raises(TypeError):
        rerank(Worker(puppet.address), fliter={})
    with pytest.raises(client.WorkerError):
        rerank(Worker(puppet.address, model="other"))
    assert SENTINEL not in server_log()


def test_worker_failures_follow_the_policy(rerank, puppet, north):
    worker = Worker(puppet.address)
    assert rerank(Worker(puppet.address + "-absent"), **FALLBACK).degraded_reason == "unavailable"
    puppet.reply = lambda _: b'{"vers'
    assert rerank(worker, **FALLBACK).degraded_reason == "crash"
    with pytest.raises(client.NotReady):
        rerank(worker)
    puppet.stall()
    assert rerank(worker, timeout=0.2, **FALLBACK).degraded_reason == "timeout"
    someone_elses = respond(prepare(north))
    for puppet.reply in (
        lambda _: b"garbage\n",
        lambda _: b"x" * 300_000,
        lambda _: someone_elses,
        lambda envelope: respond(envelope, {9: 1}),
        lambda envelope: respond(envelope) | {"model": "other"},
        failure("cancelled"),
    ):
        with pytest.raises(client.InvalidArgument) as caught:
            rerank(worker, **FALLBACK)
        assert caught.value.by_reranker


def test_allow_external_is_honoured(rerank, puppet, owner):
    puppet.model["external"] = True
    with pytest.raises(client.PermissionDenied, match="external"):
        rerank(Worker(puppet.address), **FALLBACK)
    assert puppet.envelopes == []
    owner.execute(
        "SELECT pgcontext.register_semantic_rerank_source('docs', 'body', 'body', allow_external => true)"
    )
    assert rerank(Worker(puppet.address)).keys == ["3", "2", "1"]


def test_tls(rerank, serve, manifest, certificates):
    options = "--tls-cert", certificates / "server.pem", "--tls-client-ca", certificates / "ca.pem"
    address = serve(manifest, *options, address="tcp:127.0.0.1:0").address.replace(
        "127.0.0.1", "localhost"
    )
    tls = ssl.create_default_context(cafile=certificates / "ca.pem")
    assert rerank(Worker(address, tls=tls), **FALLBACK).degraded_reason == "unavailable"
    tls.load_cert_chain(certificates / "client.pem")
    assert rerank(Worker(address, tls=tls)).keys == ["2", "3", "1"]
    with pytest.raises(ValueError, match="tls"):
        Worker("tcp:worker.invalid:7000")


def test_the_callers_transaction_stays_open_and_usable(puppet, north, admin):
    north.execute("BEGIN; SET LOCAL app.note = 'kept'")
    assert client.rerank(north, Worker(puppet.address), "docs", "body", QUERY, [1]).keys == ["1"]
    with pytest.raises(client.NotFound):
        client.rerank(north, Worker(puppet.address), "nope", "body", QUERY, [1])
    assert one(north, "SHOW app.note") == "kept"
    assert one(admin, "SELECT count(*) FROM pgcontext._requests") == 0


def test_cancelling_the_task_hangs_up_on_the_worker(puppet, cluster, database):
    puppet.stall()

    async def cancelled():
        async with await psycopg.AsyncConnection.connect(
            cluster.dsn(database, "north")
        ) as connection:
            task = asyncio.create_task(
                client.rerank_async(connection, Worker(puppet.address), "docs", "body", QUERY, [1])
            )
            await asyncio.to_thread(wait_until, lambda: puppet.envelopes)
            task.cancel()
            await asyncio.wait([task])
            return task.cancelled(), connection.info.transaction_status

    assert asyncio.run(cancelled()) == (True, TransactionStatus.IDLE)
    assert puppet.hung_up.wait(30)


@pytest.mark.parametrize("autocommit", [True, False])
def test_calls_may_share_a_connection(worker, cluster, database, autocommit):
    async def together():
        async with await psycopg.AsyncConnection.connect(
            cluster.dsn(database, "north"), autocommit=autocommit
        ) as shared:
            calls = [
                client.rerank_async(shared, Worker(worker.address), "docs", "body", QUERY, [key])
                for key in (1, 2, 3)
            ]
            return [
                each.keys for each in await asyncio.gather(*calls)
            ], shared.info.transaction_status

    assert asyncio.run(together()) == ([["1"], ["2"], ["3"]], TransactionStatus.IDLE)


def test_other_client_encodings(worker, north):
    north.execute("SET client_encoding = SQL_ASCII")
    assert client.rerank(
        north, Worker(worker.address), "docs", "body", "refunds 환불", [1]
    ).keys == ["1"]
    north.execute("SET client_encoding = LATIN1")
    with pytest.raises(client.InvalidArgument, match="encoding"):
        client.rerank(north, Worker(worker.address), "docs", "body", "환불", [1])


@pytest.mark.parametrize("limit", [{"max_candidates": 2}, {"max_request_bytes": 50}])
def test_the_models_own_limits_are_named(rerank, puppet, limit):
    puppet.model |= limit
    with pytest.raises(client.LimitExceeded):
        rerank(Worker(puppet.address), **FALLBACK)
