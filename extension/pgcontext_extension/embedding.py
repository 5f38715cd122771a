"""The SQL functions that embed: one text, or a search's rows."""

from pgcontext_engine import values
from pgcontext_engine.host import Host
from pgcontext_engine.search.filling import RowEmbedder, Unembedded
from pgcontext_engine.workers import admission, embedding

from . import roles


def embed(
    host: Host, name: str | None, text: str | None, purpose: str | None
) -> list[float] | None:
    embedder = admission.get_model(host.definitions, "embedder", name)
    purpose = values.choice(purpose, "purpose", embedding.PURPOSES)
    return embedding.embed_one(host, embedder, purpose, text) if text and text.strip() else None


def waiting(host: Host, name: str | None, max_keys: int, of_other_models: bool) -> Unembedded:
    return RowEmbedder(host, name).find_unembedded(max_keys, of_other_models=of_other_models)


def fill(host: Host, name: str | None, keys: list[str]) -> list[str]:
    roles.require_execute(host, "embed")
    embedder = RowEmbedder(host, name)
    return embedder.write(embedder.embed(keys))
