"""`connect`: the manifest for a remote model. It contacts nobody."""

from pathlib import Path
from typing import Any

from .. import manifest
from ..errors import BadManifest
from . import DEFAULTS, PROVIDERS, rules


def write_manifest(
    name: str, model: str, revision: int, output: Path, given: dict[str, Any]
) -> tuple[Path, bool]:
    """Returns the manifest's path, and whether its model is external."""
    provider = PROVIDERS[name]
    if not (given.get("base_urls") or provider.base_url):
        raise BadManifest(f"{name} needs --base-url")
    base_urls = given.get("base_urls") or [provider.base_url]
    implied: dict[str, Any] = {
        "base_urls": base_urls,
        "credential": provider.takes_own_key(base_urls) and provider.credential,
        "listwise": "jina-reranker-v3" in model.lower(),
    }
    chosen = {key: value for fields in (implied, given) for key, value in fields.items() if value}
    adapter, defaults = "remote_v1", DEFAULTS | provider.defaults
    if provider.embeds:
        adapter = "remote_embedder_v1"
        del defaults["scores"]
        chosen["prompts"] = manifest.NO_PROMPTS | given.get("prompts", {})
    fields = manifest.compose(adapter, model, revision, {"provider": name} | defaults | chosen)
    if fields.get("listwise"):
        fields["max_candidates"] = min(fields["max_candidates"], fields["max_batch"])
    draft = manifest.Manifest(output, fields)
    external = rules.is_external(draft, rules.endpoints(draft))
    return manifest.write(output, fields), external
