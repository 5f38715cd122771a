"""An issuer of tokens on loopback, which can rotate its keys, fail and stall."""

import json
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, rsa


class Issuer:
    def __init__(self):
        self.url = None
        self.keys = {}
        self.add_key("first")
        self.state = "up"
        self.fetches = 0
        self.released = threading.Event()

    def add_key(self, name, algorithm="ES256"):
        private = ec.generate_private_key(ec.SECP256R1())
        if algorithm == "RS256":
            private = rsa.generate_private_key(65537, 2048)
        self.keys[name] = private, algorithm

    def jwks(self):
        return {
            "keys": [
                jwt.get_algorithm_by_name(algorithm).to_jwk(private.public_key(), as_dict=True)
                | {"kid": name, "alg": algorithm, "use": "sig"}
                for name, (private, algorithm) in self.keys.items()
            ]
        }

    def token(self, claims, key="first", has_kid=True):
        usual = {"iss": self.url, "exp": time.time() + 600}
        return jwt.encode(
            usual | claims, *self.keys[key], headers={"kid": key} if has_kid else None
        )

    def answer(self, path, form):
        if path.endswith("/keys"):
            self.fetches += 1
            if self.state == "stalled":
                self.released.wait(60)
            return self.jwks() if self.state != "down" else None
        if path.endswith(
            "/token"
        ):  # For the resource that the client asks for, as RFC 8707 has it.
            claims = {"role": "north", "aud": form["resource"][0]}
            return {"access_token": self.token(claims), "token_type": "Bearer"}
        base = self.url.rstrip("/")
        endpoints = {f"{each}_endpoint": f"{base}/{each}" for each in ("token", "authorization")}
        return {
            "issuer": self.url,
            "jwks_uri": f"{base}/keys",
            "response_types_supported": ["code"],
            **endpoints,
        }


@contextmanager
def issuing(path=""):
    issuer = Issuer()

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            form = parse_qs(self.rfile.read(int(self.headers.get("Content-Length", 0))).decode())
            document = issuer.answer(self.path, form)
            with suppress(OSError):
                self.send_response(200 if document else 502)
                self.end_headers()
                self.wfile.write(json.dumps(document).encode())

        do_GET = do_POST = respond  # noqa: N815

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        issuer.url = f"http://127.0.0.1:{server.server_port}{path}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield issuer
        finally:
            issuer.released.set()
            server.shutdown()
