"""The SQL functions that embed: one text, or a search's rows."""

import time

from pgcontext_engine import limits, values
from pgcontext_engine.host import Host
from pgcontext_engine.search.filling import Filler, Waiting
from pgcontext_engine.workers import admission, embedding
from pgcontext_engine.workers.frames import Answer

from . import roles


def embed(
    host: Host, name: str | None, text: str | None, purpose: str | None
) -> list[float] | None:
    embedder = admission.model(host.definitions, "embedder", name)
    purpose = values.choice(purpose, "purpose", embedding.PURPOSES)
    if not (text and text.strip()):
        return None
    deadline = time.monotonic() + limits.WAIT_MILLIS / 1000
    answer = embedding.embed(host, embedder, purpose, {0: text}, deadline)
    if isinstance(answer, Answer):
        raise embedding.failed(answer)
    return answer.vectors[0]


def waiting(host: Host, name: str | None, max_keys: int, of_other_models: bool) -> Waiting:
    return Filler(host, name).waiting(max_keys, of_other_models=of_other_models)


def fill(host: Host, name: str | None, keys: list[str]) -> list[str]:
    roles.require_execute(host, "embed")
    filler = Filler(host, name)
    return filler.write(filler.embed(keys))
