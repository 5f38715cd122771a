"""remote_v1 and remote_embedder_v1: every provider, over one HTTP path."""

import asyncio
import re
import time
from typing import Any

import httpx
import msgspec

from pgcontext_engine.workers.addresses import is_loopback

from ..errors import BadManifest, ScoringFailure
from ..logs import log
from ..manifest import Manifest
from ..providers import PROVIDERS, rules
from ..providers.replies import Reply, malformed
from . import Adapter, sigmoid

KEEP_ALIVE_SECONDS = 60
# Some providers echo the documents, escaped.
REPLY_BYTES, REPLY_BYTES_PER_BYTE_SENT = 1024 * 1024, 6
VECTORS_BYTES = 32 * 1024 * 1024
SPECIAL_TOKENS = 8
LOW_COSINE = 0.01


class Remote(Adapter[Any]):
    is_local = False

    def __init__(self, manifest: Manifest) -> None:
        self._provider = PROVIDERS[manifest["provider"]]
        self._urls = rules.endpoints(manifest)
        self._preferred = 0
        self._reply_bytes = VECTORS_BYTES if self._provider.embeds else REPLY_BYTES
        self.external = rules.is_external(manifest, self._urls)
        self._manifest = Manifest(manifest.folder, manifest.fields | {"external": self.external})
        self.concurrency = manifest["concurrency"]
        # Compression is declined, because it would get round the bound on a reply's size.
        headers = {"Content-Type": "application/json", "Accept-Encoding": "identity"}
        if name := manifest.get("credential"):
            headers["Authorization"] = f"Bearer {rules.read_secret(name)}"
        is_remote_tls = all(
            url.scheme == "https" and not is_loopback(url.host) for url in self._urls
        )
        try:
            self._client = httpx.AsyncClient(
                headers=headers,
                timeout=httpx.Timeout(None, connect=manifest["connect_timeout_micros"] / 1e6),
                limits=httpx.Limits(keepalive_expiry=KEEP_ALIVE_SECONDS),
                follow_redirects=False,
                verify=httpx.create_ssl_context(),
                # A proxy may carry only what it cannot read, and what leaves anyway.
                trust_env=self.external and is_remote_tls,
            )
        except (OSError, ValueError, ImportError):  # A proxy's URL may hold a password.
            raise BadManifest(
                "SSL_CERT_FILE, HTTPS_PROXY or ALL_PROXY is set to something unusable"
            ) from None

    def batches(self, query: str, texts: list[str]) -> list[list[str]]:
        if self._manifest.get("listwise"):  # Its scores mean nothing across batches.
            return [texts]
        batches: list[list[str]] = []
        room, per_text = 0, _size(query) + _size(self._manifest.get("instruction", ""))
        for text in texts:
            size = per_text + _size(text)
            if size > room or len(batches[-1]) == self._manifest["max_batch"]:
                batches.append([])
                room = self._manifest["max_batch_bytes"]
            batches[-1].append(text)
            room -= size
        return batches

    async def score(self, query: str, texts: list[str], deadline: float) -> list[Any]:
        budget = self._provider.byte_budget(self._manifest) if self._provider.byte_budget else None
        scores = await self._score_cut(query, texts, budget, deadline)
        if self._provider.embeds:
            return scores
        if self._manifest["scores"] == "logit":
            return [sigmoid(score) for score in scores]
        if self._manifest.get("listwise"):
            scores = [_lifted(score) for score in scores]
        if not all(0 <= score <= 1 for score in scores):
            raise malformed('a score is outside 0 to 1: if they are logits, set "scores": "logit"')
        return scores

    async def close(self) -> None:
        await self._client.aclose()

    async def _score_cut(
        self, query: str, texts: list[str], budget: int | None, deadline: float
    ) -> list[Any]:
        sent_query, sent = query, texts
        if budget:
            sent_query = _cut(query, budget // 3)
            sent = [_cut(text, budget - _size(sent_query)) for text in texts]
        body = msgspec.json.encode(self._provider.body(self._manifest, sent_query, sent))
        reply = await self._post_anywhere(body, deadline)
        if reply.status == 200:
            return self._provider.read(reply, len(texts))
        if not (budget and self._says_too_long(reply)):
            raise reply.failure()
        # Some text had more tokens than its bytes suggested. Only that one is cut further.
        if len(texts) > 1 and not self._manifest.get("listwise"):
            middle = len(texts) // 2
            first = await self._score_cut(query, texts[:middle], budget, deadline)
            return first + await self._score_cut(query, texts[middle:], budget, deadline)
        always_fits = self._manifest["max_tokens"] - SPECIAL_TOKENS
        if budget <= always_fits:
            cause = "the server takes fewer tokens than the manifest's max_tokens"
            raise ScoringFailure("unavailable", cause, input_at_fault=True)
        return await self._score_cut(query, texts, max(budget // 2, always_fits), deadline)

    def _says_too_long(self, reply: Reply) -> bool:
        return bool(self._provider.too_long and re.search(self._provider.too_long, reply.body))

    async def _post_anywhere(self, body: bytes, deadline: float) -> Reply:
        """Try each URL once, from the last that worked, leaving the others their share of time."""
        failures = []
        first, count = self._preferred, len(self._urls)
        for step in range(count):
            index = (first + step) % count
            share = (deadline - time.monotonic()) / (count - step) if step < count - 1 else None
            try:
                async with asyncio.timeout(share):
                    reply = await self._post(self._urls[index], body)
            except (
                httpx.TransportError,
                TimeoutError,
            ) as error:  # Its message can quote the reply.
                cause = f"{type(error).__name__}: the provider is down, or TLS or the URL is wrong"
                failures.append(ScoringFailure("unavailable", cause, retryable=True))
                continue
            if not reply.failure().retryable or self._says_too_long(reply):
                if failures:
                    log("failed_over", base_url=index, cause=failures[0].cause)
                self._preferred = index
                return reply
            failures.append(reply.failure())
        raise min(failures, key=lambda failure: failure.retry_after)

    async def _post(self, url: httpx.URL, body: bytes) -> Reply:
        received = bytearray()
        async with self._client.stream("POST", url, content=body) as response:
            async for chunk in response.aiter_raw():
                received += chunk
                if len(received) > self._reply_bytes + REPLY_BYTES_PER_BYTE_SENT * len(body):
                    raise malformed("it is too large")
        return Reply(response.status_code, response.headers.get("Retry-After", ""), bytes(received))


def _lifted(cosine: float) -> float:
    """Jina's listwise models give a cosine. Low ones are squeezed above zero, in the same order."""
    if not -1 <= cosine < LOW_COSINE:
        return cosine
    return LOW_COSINE / (2 - cosine / LOW_COSINE)


def _size(text: str) -> int:
    """Bytes as a JSON string, with a comma."""
    return len(msgspec.json.encode(text)) + 1


def _cut(text: str, max_bytes: int) -> str:
    """The start of a text, within `max_bytes` even once it is escaped."""
    text = text.lstrip()[:max_bytes]
    while (excess := _size(text) - max_bytes) > 0:
        text = text[: -max(1, excess // 6)]
    return text


load = Remote
