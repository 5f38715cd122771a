"""onnx_cross_encoder_v1: the fast path, for what `import` builds."""

from collections import deque
from concurrent.futures import ThreadPoolExecutor

import onnxruntime

from ..cpus import usable_cpus
from ..encoder import Encoder, Vocabulary
from ..errors import BadManifest
from ..manifest import Manifest
from ..windows import pair_cost
from . import Adapter, sigmoid
from .threads import run_on_threads

CHARS_PER_TOKEN = 4.5
# Processors round differently. One whose int8 sums overflow is off by far more.
PROBE_TOLERANCE = 0.25


class OnnxCrossEncoder(Adapter):
    def __init__(self, manifest: Manifest) -> None:
        try:
            vocabulary = Vocabulary.from_bytes(
                manifest.artifact("tokenizer"), manifest.artifact("embeddings")
            )
            self._encoder = Encoder(manifest.artifact(), vocabulary, manifest["max_windows"])
            probed = probe(self._encoder)
        except BadManifest:
            raise
        except Exception as error:  # Each library has its own kinds.
            raise BadManifest(f"the artifacts do not load: {type(error).__name__}") from None
        pairs = zip(probed, manifest["probe_logits"], strict=True)
        if not all(abs(found - expected) <= PROBE_TOLERANCE for found, expected in pairs):
            raise BadManifest("this processor gives other scores: run `import` on this machine")
        self.threads: int = manifest.get("threads") or usable_cpus()
        self._pool = ThreadPoolExecutor(self.threads, thread_name_prefix="scorer")

    def cost(self, query: str, texts: list[str]) -> float:
        room = self._encoder.vocabulary.room
        costs = [
            pair_cost(min(room, (len(query) + len(text)) / CHARS_PER_TOKEN + 8)) for text in texts
        ]
        return max(sum(costs) / self.threads, *costs)

    async def score(self, query: str, texts: list[str], deadline: float) -> list[float]:
        query_tokens = self._encoder.vocabulary.tokens(query)
        # Longest first, so that the threads finish together.
        waiting = deque(sorted(range(len(texts)), key=lambda index: -len(texts[index])))
        logits = [0.0] * len(texts)
        run = onnxruntime.RunOptions()
        run.log_severity_level = 4

        def work() -> None:
            while True:
                try:
                    index = waiting.popleft()
                except IndexError:
                    return
                logits[index] = self._encoder.logit(query_tokens, texts[index], run)

        def stop() -> None:
            waiting.clear()
            run.terminate = True

        await run_on_threads(self._pool, work, min(self.threads, len(texts)), stop)
        return [sigmoid(logit) for logit in logits]

    async def close(self) -> None:
        self._pool.shutdown()


def probe(encoder: Encoder) -> list[float]:
    """Logits that `import` records, and that must come out alike wherever the model loads."""
    query = encoder.vocabulary.tokens("when does the shop open")
    texts = "The shop opens at nine.", "The shop sells bread.", "Owls hunt at night."
    return [encoder.logit(query, text) for text in texts]


load = OnnxCrossEncoder
