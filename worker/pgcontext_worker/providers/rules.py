"""What a remote manifest must satisfy beyond its schema, and what follows from it."""

import os
from pathlib import Path
from urllib.parse import urlsplit

import httpx

from pgcontext_engine.workers.addresses import is_loopback

from ..errors import BadManifest
from ..manifest import Manifest
from . import PROVIDERS, provider_model

LEAST_ROOM_BYTES = 128
#: A local Ollama passes the prompts of such models on to ollama.com. It ignores their case.
CLOUD_SUFFIXES = (":cloud", "-cloud")


def endpoints(manifest: Manifest) -> list[httpx.URL]:
    """Check the manifest, and return the URLs to post to. No message quotes one."""
    name = manifest["provider"]
    provider = PROVIDERS[name]
    if "instruction" in manifest.fields and not provider.takes_instruction(
        provider_model(manifest)
    ):
        raise BadManifest(f"{name} would ignore an instruction for this model")
    if provider.is_hosted(manifest["base_urls"]) and (
        manifest.get("internal") or not manifest.get("credential")
    ):
        raise BadManifest(f"{name} is hosted: it needs a credential, and cannot be internal")
    if ("max_tokens" in manifest.fields) != ("max_tokens" in provider.defaults):
        raise BadManifest("max_tokens is for vllm, llamacpp, ollama and openai, which all need it")
    if name == "ollama":
        if manifest["max_batch"] != 1 or manifest.get("listwise") or manifest["scores"] == "logit":
            raise BadManifest("ollama judges one document at a time, and gives probabilities")
    elif manifest.fields.keys() & {"prompt", "options"}:
        raise BadManifest("prompt and options are for ollama")
    if manifest.get("internal") and manifest.get("external"):
        raise BadManifest("a model is internal or external, not both")
    if "path" in manifest.fields and name != "generic":
        raise BadManifest("path is for the provider generic")
    if _room(manifest) < LEAST_ROOM_BYTES:
        raise BadManifest("max_tokens leaves no room for text beside the prompt or instruction")
    path = manifest.get("path", provider.path)
    return [
        _endpoint(base, path, "credential" in manifest.fields) for base in manifest["base_urls"]
    ]


def _room(manifest: Manifest) -> int:
    provider = PROVIDERS[manifest["provider"]]
    if manifest["provider"] == "vllm":
        return int(provider.body(manifest, "x" * 1024, [])["max_tokens_per_doc"])
    return provider.byte_budget(manifest) if provider.byte_budget else LEAST_ROOM_BYTES


def _endpoint(base: str, path: str, has_secret: bool) -> httpx.URL:
    try:
        url = httpx.URL(base)
        urlsplit(base).port  # noqa: B018  It checks the range.
    except (httpx.InvalidURL, ValueError):
        url = httpx.URL()
    if (
        url.scheme not in ("http", "https")
        or not url.host
        or url.userinfo
        or url.query
        or url.fragment
    ):
        raise BadManifest("a base URL is http(s)://HOST[:PORT][/PATH], with no password or query")
    if has_secret and url.scheme == "http" and not is_loopback(url.host):
        raise BadManifest("a credential never goes over plain HTTP beyond loopback: use https")
    # People paste the endpoint, or its /v1, as often as the root.
    root = url.path.rstrip("/").removesuffix(path).removesuffix(path.rpartition("/")[0])
    if path == "/embeddings":  # Its base URLs have a path of their own, which is /v1 by custom.
        root = root or "/v1"
    return url.copy_with(path=root + path)


def is_external(manifest: Manifest, urls: list[httpx.URL]) -> bool:
    name, model = manifest["provider"], provider_model(manifest).strip().lower()
    is_relayed = name in ("ollama", "openai") and model.endswith(CLOUD_SUFFIXES)
    if manifest.get("external") or is_relayed or PROVIDERS[name].is_hosted(manifest["base_urls"]):
        return True
    # A generic endpoint on this very machine is often a gateway to a hosted provider.
    is_here = name != "generic" and all(is_loopback(url.host) for url in urls)
    return not (manifest.get("internal") or is_here)


def read_secret(name: str) -> str:
    secret = os.environ.get(name, "")
    if not secret and (path := os.environ.get(f"{name}_FILE")):
        try:
            secret = Path(path).read_text("utf-8-sig")
        except (OSError, UnicodeError):
            raise BadManifest(f"the file that {name}_FILE names cannot be read as text") from None
    secret = secret.strip()
    if not secret:
        raise BadManifest(f"set the environment variable {name}, or {name}_FILE")
    if not (secret.isascii() and secret.isprintable()):
        raise BadManifest(f"{name} holds more than one line, or characters that no key has")
    return secret
