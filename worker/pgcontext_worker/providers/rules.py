"""Validating a remote manifest beyond its schema, and deriving its URLs and credential."""

import os
from pathlib import Path
from urllib.parse import urlsplit

import httpx

from pgcontext_engine.workers.addresses import is_loopback

from ..errors import BadManifest
from ..manifest import Manifest
from . import PROVIDERS, provider_model

MIN_TEXT_BYTES = 128
#: A local Ollama forwards these models' prompts to ollama.com. It matches them in any case.
CLOUD_SUFFIXES = (":cloud", "-cloud")


def endpoints(manifest: Manifest) -> list[httpx.URL]:
    """Validate the manifest, and return the URLs to post to. No error message quotes a URL."""
    name = manifest["provider"]
    provider = PROVIDERS[name]
    takes_instruction = provider.takes_instruction(provider_model(manifest))
    if "instruction" in manifest.fields and not takes_instruction:
        raise BadManifest(f"{name} would ignore an instruction for this model")
    if provider.is_hosted(manifest["base_urls"]) and (
        manifest.get("internal") or not manifest.get("credential")
    ):
        raise BadManifest(f"{name} is hosted: it needs a credential, and cannot be internal")
    if ("max_tokens" in manifest.fields) != ("max_tokens" in provider.defaults):
        raise BadManifest("max_tokens is required for vllm, llamacpp, ollama and openai only")
    if name == "ollama":
        if manifest["max_batch"] != 1 or manifest.get("listwise") or manifest["scores"] == "logit":
            raise BadManifest("ollama judges one document at a time, and gives probabilities")
    elif manifest.fields.keys() & {"prompt", "options"}:
        raise BadManifest("prompt and options are for ollama")
    if manifest.get("internal") and manifest.get("external"):
        raise BadManifest("a model is internal or external, not both")
    if "path" in manifest.fields and name != "generic":
        raise BadManifest("path is for the provider generic")
    if _text_budget(manifest) < MIN_TEXT_BYTES:
        raise BadManifest("max_tokens leaves no room for text beside the prompt or instruction")
    path = manifest.get("path", provider.path)
    has_secret = "credential" in manifest.fields
    return [_endpoint(base, path, has_secret) for base in manifest["base_urls"]]


def _text_budget(manifest: Manifest) -> int:
    provider = PROVIDERS[manifest["provider"]]
    if manifest["provider"] == "vllm":
        return int(provider.body(manifest, "x" * 1024, [])["max_tokens_per_doc"])
    return provider.byte_budget(manifest) if provider.byte_budget else MIN_TEXT_BYTES


def _endpoint(base: str, path: str, has_secret: bool) -> httpx.URL:
    try:
        url = httpx.URL(base)
        urlsplit(base).port  # noqa: B018  Reading the port validates its range.
    except (httpx.InvalidURL, ValueError):
        url = httpx.URL()
    has_extras = url.userinfo or url.query or url.fragment
    if url.scheme not in ("http", "https") or not url.host or has_extras:
        raise BadManifest("a base URL is http(s)://HOST[:PORT][/PATH], with no password or query")
    if has_secret and url.scheme == "http" and not is_loopback(url.host):
        raise BadManifest("a credential cannot go over plain HTTP except to loopback: use https")
    # Users often give the full endpoint, or its /v1 prefix, as the base URL.
    root = url.path.rstrip("/").removesuffix(path).removesuffix(path.rpartition("/")[0])
    if path == "/embeddings":  # These base URLs include a path, which is /v1 by convention.
        root = root or "/v1"
    return url.copy_with(path=root + path)


def is_external(manifest: Manifest, urls: list[httpx.URL]) -> bool:
    name, model = manifest["provider"], provider_model(manifest).strip().lower()
    is_forwarded = name in ("ollama", "openai") and model.endswith(CLOUD_SUFFIXES)
    if manifest.get("external") or is_forwarded or PROVIDERS[name].is_hosted(manifest["base_urls"]):
        return True
    # A generic endpoint on localhost is often a gateway to a hosted provider.
    is_local = name != "generic" and all(is_loopback(url.host) for url in urls)
    return not (manifest.get("internal") or is_local)


def read_secret(name: str) -> str:
    secret = os.environ.get(name, "")
    if not secret and (path := os.environ.get(f"{name}_FILE")):
        try:
            secret = Path(path).read_text("utf-8-sig")
        except (OSError, UnicodeError):
            raise BadManifest(f"cannot read the file in {name}_FILE as text") from None
    secret = secret.strip()
    if not secret:
        raise BadManifest(f"set the environment variable {name}, or {name}_FILE")
    if not (secret.isascii() and secret.isprintable()):
        raise BadManifest(f"{name} must be one line of printable ASCII")
    return secret
