"""onnx_cross_encoder_v1: the fast path, for the rerankers that `import` builds."""

import onnxruntime

from ..cpus import usable_cpus
from ..encoder import CrossEncoder
from ..manifest import Manifest
from . import Adapter, runtime, sigmoid
from .threads import FairThreadPool

# CPUs round differently, but one whose int8 sums overflow is off by far more than this.
PROBE_TOLERANCE = 0.25


class OnnxCrossEncoder(Adapter[float]):
    def __init__(self, manifest: Manifest) -> None:
        max_windows, instruction = manifest["max_windows"], manifest.get("instruction", "")
        with runtime.as_bad_manifest():
            vocabulary = runtime.load_vocabulary(manifest)
            self._encoder = CrossEncoder(manifest.artifact(), vocabulary, max_windows, instruction)
            runtime.check_probe(probe(self._encoder), manifest["probe_logits"], PROBE_TOLERANCE)
        self._pool = FairThreadPool(manifest.get("threads") or usable_cpus())

    def cost(self, query: str, texts: list[str]) -> float:
        lengths = [len(query) + len(text) for text in texts]
        return runtime.cost(lengths, self._encoder.vocabulary, self._pool)

    async def score(self, query: str, texts: list[str], deadline: float) -> list[float]:
        query_tokens = self._encoder.query(query)

        def logit(text: str, run: onnxruntime.RunOptions) -> float:
            return self._encoder.logit(query_tokens, text, run)

        return list(map(sigmoid, await runtime.run_each(self._pool, query, texts, logit)))

    async def close(self) -> None:
        self._pool.close()


def probe(encoder: CrossEncoder) -> list[float]:
    """Return the logits that `import` records, which must match wherever the model loads."""
    query = encoder.vocabulary.tokens(runtime.PROBE_QUERY)
    return [encoder.logit(query, text) for text in runtime.PROBE_TEXTS]
