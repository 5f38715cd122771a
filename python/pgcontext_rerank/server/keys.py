"""The JWKS that verifies tokens: given directly, read from a file, or fetched from the issuer."""

import asyncio
import json
import ssl
import time
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import urlsplit

import httpx
import jwt

from pgcontext_engine.workers.addresses import is_loopback
from pgcontext_worker import logs

FETCH_SECONDS = 3
MAX_BYTES = 1024 * 1024
REFRESH_SECONDS = 60
# This stops tokens with made-up key IDs from making the server flood the issuer.
COOLDOWN_SECONDS = 2
# Older keys are not used, because the issuer may have revoked them.
STALE_SECONDS = 3600


class JwksError(Exception):
    """The keys cannot be loaded. The message never contains a key."""


class KeySource(Protocol):
    async def current(self) -> list[jwt.PyJWK]:
        """Return the keys, waiting for the network only if none is still usable."""

    async def refreshed(self) -> list[jwt.PyJWK]:
        """Return reloaded keys, to try on a token that no current key verifies."""
        return []


class StaticKeys(KeySource):
    def __init__(self, text: str) -> None:
        self._keys = parse(text)

    async def current(self) -> list[jwt.PyJWK]:
        return self._keys


class FileKeys(KeySource):
    """The file is read for each token, so a key that is taken out of it stops working at once."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._content: bytes | None = None
        self._keys: list[jwt.PyJWK] = []

    async def current(self) -> list[jwt.PyJWK]:
        try:
            content = self._path.read_bytes()
        except OSError as error:
            raise JwksError(f"its file cannot be read: {error.strerror}") from None
        if content != self._content:
            self._keys, self._content = parse(content), content
        return self._keys


class RemoteKeys(KeySource):
    """Refreshes keys in the background, so that a slow issuer never delays a known key."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._keys: list[jwt.PyJWK] = []
        self._problem = ""
        self._fetched_at = self._tried_at = -float("inf")
        self._fetching: asyncio.Task[None] | None = None

    async def current(self) -> list[jwt.PyJWK]:
        if self._age > STALE_SECONDS:
            await self.refreshed()
        elif self._age > REFRESH_SECONDS:
            self._start()
        if self._age > STALE_SECONDS:
            raise JwksError(self._problem)
        return self._keys

    async def refreshed(self) -> list[jwt.PyJWK]:
        if fetching := self._start():
            await asyncio.shield(fetching)
        return self._keys

    @property
    def _age(self) -> float:
        return time.monotonic() - self._fetched_at

    def _start(self) -> asyncio.Task[None] | None:
        if self._fetching is None and time.monotonic() - self._tried_at >= COOLDOWN_SECONDS:
            self._fetching = asyncio.create_task(self._fetch())
        return self._fetching

    async def _fetch(self) -> None:
        try:
            self._keys, self._fetched_at = parse(await _get(self._url)), time.monotonic()
        except JwksError as error:
            self._problem = str(error)
            are_usable = self._age <= STALE_SECONDS
            logs.log("jwks_failed", problem=self._problem, known_keys_work=are_usable)
        finally:
            self._fetching, self._tried_at = None, time.monotonic()


def parse(content: str | bytes) -> list[jwt.PyJWK]:
    """Parse a JWKS or a single JWK. An empty set is valid, and revokes every key."""
    try:
        document = json.loads(content)
        listed = document.get("keys", [document])
        keys = jwt.PyJWKSet(listed).keys if listed != [] else []
    except (ValueError, TypeError, AttributeError, RecursionError, jwt.PyJWTError):
        raise JwksError("it is not a JSON set of keys") from None
    return [key for key in keys if key.public_key_use in (None, "sig")]


async def discover(issuer: str) -> dict[str, Any]:
    """Fetch an issuer's OpenID configuration, which has its exact `issuer` and its `jwks_uri`."""
    content = await _get(f"{issuer.rstrip('/')}/.well-known/openid-configuration")
    try:
        found: dict[str, Any] = json.loads(content)
        if found["issuer"].rstrip("/") == issuer.rstrip("/") and isinstance(found["jwks_uri"], str):
            return found
    except (ValueError, LookupError, TypeError, AttributeError):
        pass
    raise JwksError("the issuer's OpenID configuration is for another issuer, or has no jwks_uri")


async def _get(url: str) -> bytes:
    parts = urlsplit(url)
    is_local = is_loopback(parts.hostname or "")
    if parts.scheme != "https" and not (parts.scheme == "http" and is_local):
        raise JwksError("it must come over https")
    content, tls = b"", ssl.create_default_context()
    try:
        async with (
            asyncio.timeout(FETCH_SECONDS),
            httpx.AsyncClient(verify=tls, trust_env=not is_local) as client,
            client.stream("GET", url) as response,
        ):
            if response.status_code != 200:
                raise JwksError(f"the issuer answers with status {response.status_code}")
            async for part in response.aiter_bytes():
                if len(content := content + part) > MAX_BYTES:
                    raise JwksError(f"it is larger than {MAX_BYTES} bytes")
    except (httpx.HTTPError, httpx.InvalidURL, TimeoutError) as error:
        raise JwksError(f"the issuer does not answer: {type(error).__name__}") from None
    return content
