"""onnx_cross_encoder_v1: the fast path, for what `import` builds."""

import onnxruntime

from ..cpus import usable_cpus
from ..encoder import Encoder
from ..manifest import Manifest
from ..windows import pair_cost
from . import Adapter, sigmoid
from .runtime import (
    CHARS_PER_TOKEN,
    PROBE_QUERY,
    PROBE_TEXTS,
    load_vocabulary,
    loading,
    require_alike,
    run_each,
)
from .threads import Threads

# Processors round differently. One whose int8 sums overflow is off by far more.
PROBE_TOLERANCE = 0.25


class OnnxCrossEncoder(Adapter[float]):
    def __init__(self, manifest: Manifest) -> None:
        with loading():
            vocabulary = load_vocabulary(manifest)
            self._encoder = Encoder(
                manifest.artifact(),
                vocabulary,
                manifest["max_windows"],
                manifest.get("instruction", ""),
            )
            require_alike(probe(self._encoder), manifest["probe_logits"], PROBE_TOLERANCE)
        self._threads = Threads(manifest.get("threads") or usable_cpus())

    def cost(self, query: str, texts: list[str]) -> float:
        room = self._encoder.vocabulary.room
        costs = [
            pair_cost(min(room, (len(query) + len(text)) / CHARS_PER_TOKEN + 8)) for text in texts
        ]
        return max(sum(costs) / self._threads.count, *costs)

    async def score(self, query: str, texts: list[str], deadline: float) -> list[float]:
        query_tokens = self._encoder.query(query)

        def logit(text: str, run: onnxruntime.RunOptions) -> float:
            return self._encoder.logit(query_tokens, text, run)

        return [sigmoid(each) for each in await run_each(self._threads, query, texts, logit)]

    async def close(self) -> None:
        self._threads.close()


def probe(encoder: Encoder) -> list[float]:
    """Logits that `import` records, and that must come out alike wherever the model loads."""
    query = encoder.vocabulary.tokens(PROBE_QUERY)
    return [encoder.logit(query, text) for text in PROBE_TEXTS]


load = OnnxCrossEncoder
