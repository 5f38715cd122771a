import grp
import signal
import socket
import stat
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import jsonschema
import psutil
import pytest

from pgcontext_worker.manifest import schema
from pgcontext_worker.service import DRAIN_GRACE_SECONDS, MAX_CONNECTIONS
from support.sql import SENTINEL
from support.worker import Client, envelope, line, peak_megabytes, run_worker, scores, wait_until
from tools.cluster import GROUP

# Enough distinct text to keep the real model busy for a while.
HEAVY = [f"{n} " + "Parcels are sorted by hand and by machine. " * 45 for n in range(512)]
# This waits in the same queue as that, and is soon scored.
LARGE = [f"{n}" + " " * 2500 for n in range(110)]


def test_greeting_and_socket_mode(serve, manifest):
    served = serve(manifest)
    greeting = Client(served.address).greeting
    jsonschema.validate(greeting, schema("worker_greeting_v1"))
    assert (
        greeting["models"][0].items()
        >= {"model": "fixture", "model_revision": 7, "external": False}.items()
    )
    status = Path(served.address.removeprefix("unix:")).stat()
    assert (stat.S_IMODE(status.st_mode), grp.getgrgid(status.st_gid).gr_name) == (0o660, GROUP)


def test_a_dead_socket_is_replaced_but_nothing_else(serve, manifest):
    first = serve(manifest)
    for address in (first.address, f"unix:{manifest}"):
        assert run_worker("serve", "--manifest", manifest, "--listen", address).returncode == 78
    assert manifest.exists() and scores(Client(first.address).ask())
    first.process.kill()
    first.process.wait()
    assert scores(Client(serve(manifest, address=first.address).address).ask())


@pytest.mark.parametrize("address", ["tcp:0.0.0.0:0", "tcp:7000", "/a/path"])
def test_bad_or_open_addresses_are_usage_errors(tmp_path, address):
    # The manifest is absent, so nothing could listen even if the check were broken.
    assert (
        run_worker("serve", "--manifest", tmp_path / "absent", "--listen", address).returncode == 64
    )


def test_rude_clients_cost_nobody_else(serve, manifest):
    served = serve(manifest)
    polite = Client(served.address)
    for rudeness in (SENTINEL.encode() + b"\n", b"shutdown\n", line(envelope(model=SENTINEL))):
        rude = Client(served.address)
        rude.socket.sendall(rudeness)
        assert rude.receive() is None
    with pytest.raises(OSError):
        Client(served.address).socket.sendall(b"x" * 20_000_000)
    trickling, deaf = Client(served.address), Client(served.address)
    trickling.socket.sendall(b'{"version"')
    deaf.socket.settimeout(1)
    with pytest.raises(OSError):
        deaf.socket.sendall(line(envelope(["text"] * 50)) * 10_000)
    assert scores(polite.ask())
    assert len(served.events("invalid_request")) == 3
    assert SENTINEL not in served.log.read_text()


def test_hoarded_connections_lock_nobody_out(serve, manifest):
    served = serve(manifest)
    hoard = [Client(served.address) for _ in range(MAX_CONNECTIONS)]
    assert scores(Client(served.address).ask())
    assert hoard[0].receive() is None
    for each in hoard:
        each.close()


def test_connections_get_their_own_answers(serve, minilm):
    served = serve(minilm)
    texts = ["Refunds take five days", "Parcels ship by air", "The sky is blue", "Cats sleep a lot"]

    def ask(query):
        return scores(Client(served.address).ask(texts, query))

    queries = ["refund time", "shipping", "colour of the sky", "do cats sleep"]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(ask, queries))
    assert together == [ask(query) for query in queries]
    assert [each.index(max(each)) for each in together] == [0, 1, 2, 3]


class Metrics:
    def __init__(self, served):
        sockets = psutil.Process(served.process.pid).net_connections("tcp")
        self.url = f"http://127.0.0.1:{sockets[0].laddr.port}/metrics"

    def __getitem__(self, prefix):
        lines = httpx.get(self.url, trust_env=False).text.splitlines()
        return sum(
            float(each.split()[-1])
            for each in lines
            if each.startswith(f"pgcontext_worker_{prefix}")
        )


@pytest.fixture
def busy(serve, minilm):
    """A worker that is scoring for one client, with room for two more requests."""
    served = serve(minilm, "--queue-size", 2, "--metrics", "tcp:127.0.0.1:0")
    served.metrics = Metrics(served)
    served.occupant = Client(served.address).send(HEAVY, ttl=600)
    served.occupant.send(LARGE, ttl=600)
    wait_until(lambda: served.metrics["queued_requests"] == 1)
    return served


def test_queue_is_bounded_and_a_vanished_client_frees_it(busy):
    queued = Client(busy.address).send(LARGE)
    wait_until(lambda: busy.metrics["queued_requests"] == 2)
    assert Client(busy.address).ask(LARGE)["error"] == "unavailable"
    busy.occupant.close()
    assert scores(queued.receive())
    wait_until(lambda: len(busy.events("request")) == 4)  # The answer goes out before its log line.
    assert sorted(each["outcome"] for each in busy.events("request")) == [
        "cancelled",
        "cancelled",
        "scored",
        "unavailable",
    ]
    assert (
        busy.metrics["requests_total"],
        busy.metrics["request_seconds_count"],
        busy.metrics["breaker_open"],
    ) == (4, 1, 0)


def test_a_request_expires_in_the_queue(busy):
    assert Client(busy.address).ask(LARGE, ttl=0.5)["error"] == "expired"


def test_a_small_request_is_served_beside_a_large_one(busy):
    client = Client(busy.address)
    for _ in range(17):
        assert scores(client.ask(ttl=5))
    assert {each["candidates"] for each in busy.events("request")} == {1}


def test_a_large_request_is_served_beside_endless_small_ones(serve, minilm):
    served = serve(minilm)
    large, small = Client(served.address), Client(served.address)
    small.send(HEAVY[:4]).send(HEAVY[:4])
    large.send([*HEAVY[:4], *LARGE[:20]])
    while not any(each["candidates"] > 4 for each in served.events("request")):
        assert scores(small.send(HEAVY[:4]).receive())
    assert len(scores(large.receive())) == 24


@pytest.mark.slow
def test_memory_is_bounded_however_many_large_requests_come(serve, minilm):
    served = serve(minilm)
    clients = [Client(served.address) for _ in range(100)]
    texts = [f"{n} " + "Parcels are sorted by hand. " * 280 for n in range(512)]
    request = line(envelope(texts, ttl=600, **clients[0].identity))
    before = peak_megabytes(served.process)
    with ThreadPoolExecutor(100) as pool:
        list(pool.map(lambda each: each.socket.sendall(request), clients))
    wait_until(lambda: len(served.events("request")) >= 90)
    assert len(request) > 4e6 and peak_megabytes(served.process) - before < 250


def test_earliest_deadline_goes_first(serve, minilm):
    client = Client(serve(minilm).address)
    client.send(HEAVY[:20], request_id=1)
    for request_id, ttl in ((2, 500), (3, 300), (4, 400)):
        client.send(request_id=request_id, ttl=ttl)
    assert [client.receive()["request_id"] for _ in range(4)] == [1, 3, 4, 2]


def test_work_that_cannot_finish_is_refused_at_once(serve, minilm):
    client = Client(serve(minilm).address)
    assert scores(client.ask(HEAVY[:4]))
    assert client.ask(HEAVY, ttl=0.2)["error"] == "unavailable"
    assert scores(client.ask())


def test_sigterm_drains(serve, minilm):
    served = serve(minilm)
    idle, working = Client(served.address), Client(served.address).send(HEAVY[:20])
    served.process.send_signal(signal.SIGTERM)
    wait_until(lambda: served.events("draining"))
    assert idle.receive() is None
    with pytest.raises(OSError):
        socket.socket(socket.AF_UNIX).connect(served.address.removeprefix("unix:"))
    assert len(scores(working.receive())) == 20
    assert served.process.wait(30) == 0
    assert not Path(served.address.removeprefix("unix:")).exists()


def test_sigterm_does_not_wait_for_the_work_of_clients_that_left(busy):
    busy.process.terminate()
    wait_until(lambda: busy.events("draining"))
    time.sleep(2 * DRAIN_GRACE_SECONDS)
    busy.occupant.close()
    assert busy.process.wait(60) == 0
    assert [each["outcome"] for each in busy.events("request")] == ["cancelled"] * 2


def test_a_second_signal_ends_the_drain(busy):
    busy.process.terminate()
    wait_until(lambda: busy.events("draining"))
    wait_until(lambda: busy.process.terminate() or busy.process.poll())
    assert busy.process.returncode == -signal.SIGTERM
