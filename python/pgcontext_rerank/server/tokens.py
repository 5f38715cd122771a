"""Turning a bearer token into an identity, as PostgREST does."""

import asyncio
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import jwt

from pgcontext_engine.workers.addresses import is_loopback

from ..arguments import as_json
from ..database.identity import Identity, role_name
from ..errors import InvalidArgument

SHORTEST_SECRET = 32


class BadKey(Exception):
    """The key for tokens is missing or unusable."""


class BadToken(Exception):
    pass


@dataclass(frozen=True)
class Caller:
    identity: Identity
    #: Done once the client has disconnected.
    left: asyncio.Future[Any] | None = None


class Verifier:
    def __init__(self, secret: str | None, jwks: str | None, audience: str | None) -> None:
        """`jwks` is a file or a URL."""
        if bool(secret) == bool(jwks):
            raise BadKey("Tokens need one key: set PGCONTEXT_JWT_SECRET, or give --jwks.")
        self._audience = audience
        self._secret = ""
        self._keys: list[jwt.PyJWK] = []
        self._remote: jwt.PyJWKClient | None = None
        try:
            if jwks and "://" in jwks:
                url = urlsplit(jwks)
                if url.scheme != "https" and not (
                    url.scheme == "http" and is_loopback(url.hostname or "")
                ):
                    raise BadKey("A JWKS must come over https.")
                self._remote = jwt.PyJWKClient(jwks, timeout=5)
                self._remote.get_signing_keys()
            elif jwks:
                self._keys = _read_keys(Path(jwks).read_bytes())
            elif secret and secret.lstrip().startswith("{"):  # Public, so no secret to sign with.
                self._keys = _read_keys(secret)
            elif secret and len(secret) >= SHORTEST_SECRET and "-----BEGIN" not in secret:
                self._secret = secret
            else:
                raise BadKey(
                    f"PGCONTEXT_JWT_SECRET must be a JWKS, or {SHORTEST_SECRET} or more random characters."
                )
        except (OSError, ValueError, TypeError, AttributeError, jwt.PyJWTError) as error:
            raise BadKey(f"The JWKS does not load: {type(error).__name__}.") from None

    async def identify(self, token: str) -> Caller:
        try:
            claims = await self._verify(token)
            as_json(claims, "the token")
        except jwt.ExpiredSignatureError:
            raise BadToken("the token has expired") from None
        except (jwt.PyJWTError, InvalidArgument, ValueError, RecursionError):
            raise BadToken("the token is not valid") from None
        try:
            return Caller(Identity(role_name(claims.get("role")), claims))
        except ValueError:
            raise BadToken("the token's role claim names no role") from None

    async def _verify(self, token: str) -> dict[str, Any]:
        checks: dict[str, Any] = {
            "audience": self._audience,
            # The issuer's clock may run ahead, and PostgREST takes a number as the subject.
            "options": {
                "verify_aud": bool(self._audience),
                "verify_iat": False,
                "verify_sub": False,
            },
        }
        if self._secret:
            return jwt.decode(token, self._secret, ["HS256"], **checks)
        wanted, keys = jwt.get_unverified_header(token).get("kid"), self._keys
        if self._remote:
            keys = [await asyncio.to_thread(self._remote.get_signing_key_from_jwt, token)]
        for key in keys:
            if wanted is None or key.key_id in (None, wanted):
                try:  # The key names the algorithm. The token has no say in that.
                    return jwt.decode(token, key, [key.algorithm_name], **checks)
                except (jwt.InvalidSignatureError, jwt.InvalidAlgorithmError):
                    continue
        raise jwt.InvalidSignatureError


def _read_keys(text: str | bytes) -> list[jwt.PyJWK]:
    document = json.loads(text)
    keys = jwt.PyJWKSet(document.get("keys", [document])).keys
    return [key for key in keys if key.public_key_use in (None, "sig")]
