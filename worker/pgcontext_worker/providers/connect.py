"""The `connect` command, which writes a remote model's manifest without contacting it."""

from pathlib import Path
from typing import Any

from .. import manifest
from ..errors import BadManifest
from . import DEFAULTS, PROVIDERS, rules


def write_manifest(
    name: str, model: str, revision: int, output: Path, options: dict[str, Any]
) -> tuple[Path, bool]:
    """Write the manifest, and return its path and whether the model is external."""
    provider = PROVIDERS[name]
    if not (options.get("base_urls") or provider.base_url):
        raise BadManifest(f"{name} needs --base-url")
    base_urls = options.get("base_urls") or [provider.base_url]
    inferred: dict[str, Any] = {
        "base_urls": base_urls,
        "credential": provider.uses_default_key(base_urls) and provider.credential,
        "listwise": "jina-reranker-v3" in model.lower(),
    }
    given = {key: value for fields in (inferred, options) for key, value in fields.items() if value}
    adapter, defaults = "remote_v1", DEFAULTS | provider.defaults
    if provider.embeds:
        adapter = "remote_embedder_v1"
        del defaults["scores"]
        given["prompts"] = manifest.NO_PROMPTS | options.get("prompts", {})
    fields = manifest.compose(adapter, model, revision, {"provider": name} | defaults | given)
    if fields.get("listwise"):
        fields["max_candidates"] = min(fields["max_candidates"], fields["max_batch"])
    draft = manifest.Manifest(output, fields)
    external = rules.is_external(draft, rules.endpoints(draft))
    return manifest.write(output, fields), external
