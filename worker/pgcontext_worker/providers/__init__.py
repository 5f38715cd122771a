"""Remote APIs, each as a short description of how it differs from the others."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from ..manifest import Manifest
from . import judge
from .replies import Reply, read_any_results, read_embeddings, read_results

Body = dict[str, Any]
VOYAGES_EARLY_MODELS = ("rerank-1", "rerank-lite-1", "rerank-2", "rerank-2-lite")
READ_USUAL_RESULTS = read_results("results", "relevance_score")


def _documents(manifest: Manifest, query: str, texts: list[str], **more: object) -> Body:
    # With top_n left out, every provider scores everything.
    return {"model": provider_model(manifest), "query": query, "documents": texts, **more}


def provider_model(manifest: Manifest) -> str:
    return str(manifest.get("provider_model", manifest["model"]))


def _instructed(manifest: Manifest, query: str, texts: list[str], **more: object) -> Body:
    if instruction := manifest.get("instruction"):
        more["instruction"] = instruction
    return _documents(manifest, query, texts, **more)


def _ollama(manifest: Manifest, query: str, texts: list[str]) -> Body:
    model = provider_model(manifest).strip()
    # Any name may be an alias of a model elsewhere. With this suffix, Ollama refuses to relay.
    if not (manifest.get("external") or model.lower().endswith(":local")):
        model += ":local"
    return judge.body(manifest, model, query, texts[0])


def _voyage(manifest: Manifest, query: str, texts: list[str]) -> Body:
    if instruction := manifest.get("instruction"):
        query = f"{instruction}\nQuery: {query}"
    return _documents(manifest, query, texts, truncation=True)


def _vllm(manifest: Manifest, query: str, texts: list[str]) -> Body:
    """Each side is cut apart: cutting the whole prompt could remove its template's ending."""
    instruction, tokens = manifest.get("instruction", ""), manifest["max_tokens"]
    template = 128 + len(instruction.encode()) if instruction or tokens > 512 else 8
    for_query = min(len(query.encode()) + 1, tokens // 4)  # A token is at least a byte.
    limits = {
        "max_tokens_per_query": for_query,
        "max_tokens_per_doc": tokens - template - for_query,
    }
    # Otherwise each model's own configuration decides whether its scores are logits.
    raw = {"use_activation": False} if manifest["scores"] == "logit" else {}
    return _instructed(manifest, query, texts, **limits, **raw)


def _embeddings(manifest: Manifest, purpose: str, texts: list[str]) -> Body:
    inputs = [manifest["prompts"][purpose] + text for text in texts]
    shortened = {"dimensions": manifest["dimensions"]} if manifest.get("dimensions") else {}
    return {
        "model": provider_model(manifest),
        "input": inputs,
        "encoding_format": "float",
    } | shortened


@dataclass(frozen=True)
class Provider:
    #: Empty if it has no usual one.
    base_url: str
    path: str
    body: Callable[[Manifest, str, list[str]], Body] = _documents
    read: Callable[[Reply, int], list[Any]] = READ_USUAL_RESULTS
    #: The usual name of its key. Only hosted providers have one.
    credential: str | None = None
    takes_instruction: Callable[[str], bool] = lambda model: False
    #: Where the server cuts nothing: how many bytes of query and text to send with a request.
    byte_budget: Callable[[Manifest], int] | None = None
    #: A pattern for what its reply says when that was still too many.
    too_long: bytes | None = None
    #: Manifest fields in which it differs from DEFAULTS.
    defaults: dict[str, Any] = field(default_factory=dict)
    #: Whether it gives vectors rather than scores. Many servers speak that one format.
    embeds: bool = False

    def is_hosted(self, base_urls: list[str]) -> bool:
        """Whether these lead to its makers' own service, perhaps through a gateway."""
        if self.embeds:
            own = urlsplit(self.base_url).hostname or ""
            return any(own in each.lower() for each in base_urls)
        return self.credential is not None

    def takes_own_key(self, base_urls: list[str]) -> bool:
        """Many servers speak OpenAI's format, and its key goes to none of the others unasked."""
        own = re.compile(rf"https://{re.escape(urlsplit(self.base_url).netloc)}(/|$)", re.I)
        return not self.embeds or all(map(own.match, base_urls))


DEFAULTS = {
    "scores": "probability",
    "max_batch": 512,
    "max_batch_bytes": 32_000_000,
    "concurrency": 8,
    "connect_timeout_micros": 2_000_000,
    "max_elapsed_micros": 30_000_000,
    "max_retries": 3,
}

PROVIDERS = {
    "cohere": Provider("https://api.cohere.com", "/v2/rerank", credential="CO_API_KEY"),
    "voyage": Provider(
        "https://api.voyageai.com",
        "/v1/rerank",
        _voyage,
        read_results("data", "relevance_score"),
        credential="VOYAGE_API_KEY",
        takes_instruction=lambda model: model not in VOYAGES_EARLY_MODELS,
        # Its limit is 600,000 tokens a call, with the query counted once per document.
        defaults={"max_batch_bytes": 600_000},
    ),
    "jina": Provider(
        "https://api.jina.ai",
        "/v1/rerank",
        lambda *request: _documents(*request, truncation=True, return_documents=False),
        credential="JINA_API_KEY",
        defaults={"concurrency": 5},
    ),
    "tei": Provider(
        "http://127.0.0.1:8080",
        "/rerank",
        lambda _, query, texts: {"query": query, "texts": texts, "truncate": True},
        read_results(None, "score"),
        defaults={"max_batch": 32, "max_batch_bytes": 1_990_000},
    ),
    # Its --api-key guards /v1/rerank but not /rerank.
    "vllm": Provider(
        "http://127.0.0.1:8000",
        "/v1/rerank",
        _vllm,
        takes_instruction=lambda model: True,
        # For builds that ignore max_tokens_per_doc. Newer ones cut well before this.
        byte_budget=lambda manifest: 8 * manifest["max_tokens"],
        too_long=rb"maximum (context|model) length",
        defaults={"scores": "logit", "max_tokens": 512},
    ),
    "llamacpp": Provider(
        "http://127.0.0.1:8080",
        "/v1/rerank",
        byte_budget=lambda manifest: 3 * manifest["max_tokens"],
        too_long=rb"too large to process|larger than the max context|exceeds the available context",
        defaults={"scores": "logit", "max_tokens": 512},
    ),
    "infinity": Provider("http://127.0.0.1:7997", "/rerank"),
    "ollama": Provider(
        "http://127.0.0.1:11434",
        "/api/chat",
        _ollama,
        judge.read,
        takes_instruction=lambda model: True,
        byte_budget=judge.byte_budget,
        defaults={
            "max_batch": 1,
            "max_tokens": 8192,
            "concurrency": 2,
            "max_elapsed_micros": 60_000_000,
        },
    ),
    "generic": Provider(
        "", "/rerank", _instructed, read_any_results, takes_instruction=lambda model: True
    ),
    "openai": Provider(
        "https://api.openai.com/v1",
        "/embeddings",
        _embeddings,
        read_embeddings,
        credential="OPENAI_API_KEY",
        byte_budget=lambda manifest: 3 * manifest["max_tokens"],
        too_long=rb"maximum (context|input) length|less than \d+ tokens|too large|context length",
        # OpenAI takes 300,000 tokens a call, and TEI 32 texts.
        defaults={"max_batch": 32, "max_batch_bytes": 300_000, "max_tokens": 8192},
        embeds=True,
    ),
}
