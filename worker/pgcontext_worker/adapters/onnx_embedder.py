"""onnx_embedder_v1: the fast path, for the embedding models that `import` builds."""

import onnxruntime

from ..cpus import usable_cpus
from ..encoder import Embedder
from ..frames import Vector
from ..manifest import Manifest
from ..windows import pair_cost
from . import Adapter
from .runtime import (
    CHARS_PER_TOKEN,
    PROBE_QUERY,
    PROBE_TEXTS,
    load_vocabulary,
    loading,
    require_alike,
    run_each,
)
from .threads import by_purpose

PROBE_TOLERANCE = 0.02


class OnnxEmbedder(Adapter[Vector]):
    def __init__(self, manifest: Manifest) -> None:
        with loading():
            self._embedder = Embedder(manifest.artifact(), load_vocabulary(manifest))
            require_alike(probe(self._embedder), manifest["probe_cosines"], PROBE_TOLERANCE)
        self._prompts: dict[str, str] = manifest["prompts"]
        self._threads = by_purpose(manifest.get("threads") or usable_cpus())

    def cost(self, purpose: str, texts: list[str]) -> float:
        room = self._embedder.vocabulary.room
        costs = [pair_cost(min(room, len(text) / CHARS_PER_TOKEN + 8)) for text in texts]
        return max(sum(costs) / self._threads[purpose].count, *costs)

    async def score(self, purpose: str, texts: list[str], deadline: float) -> list[Vector]:
        def embed(text: str, run: onnxruntime.RunOptions) -> Vector:
            vector: Vector = self._embedder.vector(self._prompts[purpose] + text, run).tolist()
            return vector

        return await run_each(self._threads[purpose], purpose, texts, embed)

    async def close(self) -> None:
        for threads in self._threads.values():
            threads.close()


def probe(embedder: Embedder) -> list[float]:
    """Cosines that `import` records, and that must come out alike wherever the model loads."""
    query = embedder.vector(PROBE_QUERY)
    return [float(query @ embedder.vector(text)) for text in PROBE_TEXTS]


load = OnnxEmbedder
