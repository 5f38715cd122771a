"""A stand-in for a worker, for what a real one cannot be made to do on cue."""

import base64
import json
import socketserver
import struct
import threading
import time
from contextlib import contextmanager, suppress

from .sql import respond
from .worker import line


def letters(text):
    """The puppet's vector of a text: how often it has a, b and c, and a constant."""
    return [*map(text.lower().count, "abc"), 1]


def vectors(request, embed=letters):
    packed = [struct.pack(f"<{len(each)}f", *each) for each in map(embed, request["texts"])]
    return {
        "frame": "embed_response_v1",
        **{field: request[field] for field in ("request_id", "model", "model_revision")},
        "vectors": [base64.b64encode(each).decode() for each in packed],
    }


class Puppet:
    """Greets as the fixture model, and as an embedder.

    `reply(envelope)` and `embed(request)` give a frame, raw bytes, or None to stall.
    """

    def __init__(self):
        self.address = None
        self.model = {
            "model": "fixture",
            "model_revision": 7,
            "external": False,
            "max_candidates": 512,
            "max_request_bytes": 4194304,
        }
        self.embedder = self.model | {"model": "letters", "max_candidates": 64}
        self.clock_offset = 0
        self.greet = lambda: line(
            {
                "version": 1,
                "now_micros": int((time.time() + self.clock_offset) * 1e6),
                "models": [self.model],
                "embedders": [self.embedder],
            }
        )
        self.reply = respond
        self.embed = vectors
        self.connections = 0
        self.envelopes = []
        self.embedded = []
        self.hung_up = threading.Event()

    def meanwhile(self, action):
        """Do something while the database waits, then answer."""

        def reply(envelope):
            action()
            return respond(envelope)

        self.reply = reply

    def stall(self):
        self.reply = lambda envelope: None

    def converse(self, reader, writer):
        self.connections += 1
        writer.write(self.greet())
        for request in map(json.loads, reader):
            if "frame" in request:
                self.embedded += request["texts"]
                answer = self.embed(request)
            else:
                self.envelopes.append(request)
                answer = self.reply(request)
            if answer is not None:
                writer.write(answer if isinstance(answer, bytes) else line(answer))
                return
        if self.envelopes:
            self.hung_up.set()


@contextmanager
def puppet_at(path):
    puppet = Puppet()

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            with suppress(OSError):
                puppet.converse(self.rfile, self.wfile)

    with socketserver.ThreadingUnixStreamServer(str(path), Handler) as server:
        server.daemon_threads = True
        path.chmod(0o666)
        puppet.address = f"unix:{path}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield puppet
        finally:
            server.shutdown()


def failure(reason):
    return lambda envelope: {
        "version": 1,
        "request_id": envelope["request_id"],
        "error": reason,
        "failure_reason": reason,
    }
