"""A stand-in for a worker, for what a real one cannot be made to do on cue."""

import json
import socketserver
import threading
import time
from contextlib import contextmanager, suppress

from .sql import respond
from .worker import line


class Puppet:
    """Greets as the fixture model. `reply(envelope)` gives a frame, raw bytes, or None to stall."""

    def __init__(self):
        self.address = None
        self.model = {
            "model": "fixture",
            "model_revision": 7,
            "external": False,
            "max_candidates": 512,
            "max_request_bytes": 4194304,
        }
        self.clock_offset = 0
        self.greet = lambda: line(
            {
                "version": 1,
                "now_micros": int((time.time() + self.clock_offset) * 1e6),
                "models": [self.model],
            }
        )
        self.reply = respond
        self.connections = 0
        self.envelopes = []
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
        for request in reader:
            self.envelopes.append(json.loads(request))
            answer = self.reply(self.envelopes[-1])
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
