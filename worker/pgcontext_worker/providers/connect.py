"""`connect`: the manifest for a remote model. It contacts nobody."""

from pathlib import Path
from typing import Any

from .. import manifest
from . import DEFAULTS, PROVIDERS, rules


def write_manifest(
    name: str, model: str, revision: int, output: Path, given: dict[str, Any]
) -> tuple[Path, bool]:
    """Returns the manifest's path, and whether its model is external."""
    provider = PROVIDERS[name]
    implied = {
        "base_urls": [provider.base_url],
        "credential": provider.credential,
        "listwise": "jina-reranker-v3" in model.lower(),
    }
    chosen = {key: value for fields in (implied, given) for key, value in fields.items() if value}
    fields = manifest.compose(
        "remote_v1", model, revision, {"provider": name} | DEFAULTS | provider.defaults | chosen
    )
    if fields.get("listwise"):
        fields["max_candidates"] = min(fields["max_candidates"], fields["max_batch"])
    draft = manifest.Manifest(output, fields)
    external = rules.is_external(draft, rules.endpoints(draft))
    return manifest.write(output, fields), external
