"""onnx_embedder_v1: the fast path, for the embedding models that `import` builds."""

import onnxruntime

from ..cpus import usable_cpus
from ..encoder import Embedder
from ..frames import Vector
from ..manifest import Manifest
from . import Adapter, runtime
from .threads import pools_by_purpose

PROBE_TOLERANCE = 0.02


class OnnxEmbedder(Adapter[Vector]):
    def __init__(self, manifest: Manifest) -> None:
        with runtime.as_bad_manifest():
            self._embedder = Embedder(manifest.artifact(), runtime.load_vocabulary(manifest))
            runtime.check_probe(probe(self._embedder), manifest["probe_cosines"], PROBE_TOLERANCE)
        self._prompts: dict[str, str] = manifest["prompts"]
        self._pools = pools_by_purpose(manifest.get("threads") or usable_cpus())

    def cost(self, purpose: str, texts: list[str]) -> float:
        return runtime.cost(map(len, texts), self._embedder.vocabulary, self._pools[purpose])

    async def score(self, purpose: str, texts: list[str], deadline: float) -> list[Vector]:
        def embed(text: str, run: onnxruntime.RunOptions) -> Vector:
            vector: Vector = self._embedder.vector(self._prompts[purpose] + text, run).tolist()
            return vector

        return await runtime.run_each(self._pools[purpose], purpose, texts, embed)

    async def close(self) -> None:
        for pool in self._pools.values():
            pool.close()


def probe(embedder: Embedder) -> list[float]:
    """Return the cosines that `import` records, which must match wherever the model loads."""
    query = embedder.vector(runtime.PROBE_QUERY)
    return [float(query @ embedder.vector(text)) for text in runtime.PROBE_TEXTS]
