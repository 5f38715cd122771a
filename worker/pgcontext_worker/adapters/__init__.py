"""Adapters only score or embed. The supervisor handles deadlines, retries and the breaker."""

import math
import pkgutil
from abc import ABC, abstractmethod
from typing import Any, Generic, TypeVar

from ..manifest import DEFAULT_MAX_TOKENS, Manifest

# Each is imported on demand, because it brings its own heavy libraries.
CLASSES = {
    "linear_pair_v1": "linear:LinearPair",
    "onnx_cross_encoder_v1": "onnx:OnnxCrossEncoder",
    "onnx_embedder_v1": "onnx_embedder:OnnxEmbedder",
    "sentence_transformers_v1": "torch:TorchCrossEncoder",
    "sentence_transformers_embedder_v1": "torch_embedder:TorchEmbedder",
    "remote_v1": "remote:RemoteAdapter",
    "remote_embedder_v1": "remote:RemoteAdapter",
}

Output = TypeVar("Output")


class Adapter(ABC, Generic[Output]):
    """A model backend. For an embedding model, `query` is the purpose: "query" or "document"."""

    #: It can usefully work on this many requests at once.
    concurrency = 1
    #: Text that it is given leaves the operator's systems.
    external = False
    #: It runs on this machine, so its speed is steady and all requests share it.
    is_local = True
    #: Its input has Unicode compatibility characters replaced, such as the "fi" ligature.
    normalizes_unicode = True

    def check(self, query: str, texts: list[str]) -> None:
        """Raise InvalidRequest if the input exceeds the adapter's own limits."""

    def cost(self, query: str, texts: list[str], /) -> float:
        """Return a cheap estimate, in any unit, that is proportional to the scoring time."""
        return sum(len(query) + len(text) + 100 for text in texts)

    def batches(self, query: str, texts: list[str]) -> list[list[str]]:
        """Split the texts, in order, into batches that are scored and retried together."""
        return [texts]

    @abstractmethod
    async def score(self, query: str, texts: list[str], deadline: float, /) -> list[Output]:
        """Return a score in [0, 1], or a vector, for each text.

        The call is cancelled by the monotonic `deadline`, and must stop its work before it raises.
        """

    async def close(self) -> None:
        """Release threads and connections."""


def size(query: str, texts: list[str], max_tokens: int = DEFAULT_MAX_TOKENS) -> int:
    """Estimate how many characters a local model reads for this request."""
    return sum(min(len(query) + len(text), 5 * max_tokens) + 100 for text in texts)


def load(manifest: Manifest) -> Adapter[Any]:
    adapter_class = pkgutil.resolve_name(f"{__name__}.{CLASSES[manifest['adapter']]}")
    adapter: Adapter[Any] = adapter_class(manifest)
    return adapter


def sigmoid(logit: float) -> float:
    if not math.isfinite(logit):
        return math.nan
    if logit < 0:
        return math.exp(logit) / (1 + math.exp(logit))
    return 1 / (1 + math.exp(-logit))
