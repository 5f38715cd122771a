"""Real worker processes, and the lines that they speak."""

import base64
import hashlib
import json
import socket
import struct
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

from tools.models import WORKER


def envelope(texts=("Refunds take five days",), query="refunds take", ttl=60, **overrides):
    return {
        "version": 3,
        "request_id": 1,
        "model": "fixture",
        "model_revision": 7,
        "expires_at_micros": int((time.time() + ttl) * 1e6),
        "query": query,
        "candidates": [
            {
                "occurrence_id": place,
                "point_id": place,
                "source_version": 1,
                "content_digest": list(hashlib.sha256(text.encode()).digest()),
                "text": text,
                "fused_rank": place,
                "fused_score": 0.5,
                "contributions": [],
                "metadata": [],
            }
            for place, text in enumerate(texts, 1)
        ],
    } | overrides


def embed_request(texts, purpose="query", **overrides):
    return {
        "frame": "embed_request_v1",
        "request_id": 1,
        "expires_at_micros": int((time.time() + 600) * 1e6),
        "purpose": purpose,
        "texts": texts,
    } | overrides


def unpacked(answer):
    assert "vectors" in answer, answer
    packed = [each and base64.b64decode(each) for each in answer["vectors"]]
    return [each and [part for (part,) in struct.iter_unpack("<f", each)] for each in packed]


def line(frame):
    return json.dumps(frame, ensure_ascii=False).encode() + b"\n"


def scores(answer):
    assert "scores" in answer, answer
    return [each["score"] for each in answer["scores"]]


def identity(manifest):
    fields = json.loads(manifest.read_text())
    return {"model": fields["model"], "model_revision": fields["model_revision"]}


def run_worker(*arguments, stdin=b"", **options):
    return subprocess.run(
        [*WORKER, *map(str, arguments)], input=stdin, capture_output=True, **options
    )


def answers(done):
    return [json.loads(each) for each in done.stdout.splitlines()]


class Scorer:
    """A running `score` process."""

    def __init__(self, process, manifest):
        self.process = process
        self.identity = identity(manifest)

    def send(self, data):
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def ask(self, *arguments, **options):
        self.send(line(envelope(*arguments, **self.identity | options)))
        return json.loads(self.process.stdout.readline())

    def score(self, query, texts):
        return scores(self.ask(texts, query))

    def ask_vectors(self, texts, purpose="query"):
        self.send(line(embed_request(texts, purpose, **self.identity)))
        return json.loads(self.process.stdout.readline())

    def embed(self, texts, purpose="query"):
        return unpacked(self.ask_vectors(texts, purpose))

    def stop(self):
        """What it logged."""
        return self.process.communicate(timeout=30)[1].decode()


@contextmanager
def scoring(manifest, **options):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        [*WORKER, "score", "--manifest", manifest], **pipes, **options
    ) as process:
        try:
            yield Scorer(process, manifest)
        finally:
            process.kill()


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return result


def peak_megabytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


class Served:
    """A running `serve` process."""

    _first_line = 0

    def __init__(self, process, log):
        self.process = process
        self.log = log
        self.address = self.events("listening")[0]["address"]

    def events(self, name):
        logged = map(json.loads, self.log.read_text().splitlines()[self._first_line :])
        return [each for each in logged if each["event"] == name]


class Shared(Served):
    """A `serve` process that one test after another uses, until one of them takes the process."""

    def __init__(self, served):
        self._process, self.log, self.address = served.process, served.log, served.address
        self.is_taken = False

    @property
    def process(self):
        """The test may signal or kill it, so later tests get a new one."""
        self.is_taken = True
        return self._process

    def forget_events(self):
        self._first_line = len(self.log.read_text().splitlines())


class Client:
    """A connection to `serve`."""

    def __init__(self, address, tls=None):
        scheme, _, place = address.partition(":")
        if scheme == "unix":
            self.socket = socket.socket(socket.AF_UNIX)
            self.socket.connect(place)
        else:
            self.socket = socket.create_connection(place.rsplit(":", 1))
        self.socket.settimeout(60)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_hostname="localhost")
        self._lines = self.socket.makefile("rb")
        self.greeting = self.receive()
        first = (self.greeting["models"] or self.greeting["embedders"])[0]
        self.identity = {key: first[key] for key in ("model", "model_revision")}

    def send(self, *arguments, **options):
        self.socket.sendall(line(envelope(*arguments, **self.identity | options)))
        return self

    def send_texts(self, *arguments, **options):
        self.socket.sendall(line(embed_request(*arguments, **self.identity | options)))
        return self

    def receive(self):
        """The next frame, or None once the worker has closed the connection."""
        return json.loads(self._lines.readline() or "null")

    def ask(self, *arguments, **options):
        return self.send(*arguments, **options).receive()

    def close(self):
        self._lines.close()
        self.socket.close()
