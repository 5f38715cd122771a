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
    if provider.byte_budget:
        room = provider.byte_budget(manifest)
    else:
        room = provider.body(manifest, "x" * 1024, []).get("max_tokens_per_doc", LEAST_ROOM_BYTES)
    if room < LEAST_ROOM_BYTES:
        raise BadManifest("max_tokens leaves no room for text beside the prompt or instruction")
    return [
        _endpoint(base, provider.path, "credential" in manifest.fields)
        for base in manifest["base_urls"]
    ]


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
    # A local Ollama passes its cloud models' prompts on to ollama.com.
    may_be_ollama = manifest["provider"] in ("ollama", "openai")
    is_relayed = may_be_ollama and provider_model(manifest).lower().endswith((":cloud", "-cloud"))
    if PROVIDERS[manifest["provider"]].is_hosted(manifest["base_urls"]) or is_relayed:
        return True
    return not (manifest.get("internal") or all(is_loopback(url.host) for url in urls))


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
