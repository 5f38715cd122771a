"""Adapters only score or embed. Deadlines, retries and the breaker are the supervisor's."""

import importlib
import math
from abc import ABC, abstractmethod
from typing import Any, Generic, TypeVar

from ..manifest import USUAL_MAX_TOKENS, Manifest

# Imported on demand: each brings its own heavy libraries.
MODULES = {
    "linear_pair_v1": "linear",
    "onnx_cross_encoder_v1": "onnx",
    "onnx_embedder_v1": "onnx_embedder",
    "sentence_transformers_v1": "torch",
    "sentence_transformers_embedder_v1": "torch_embedder",
    "remote_v1": "remote",
    "remote_embedder_v1": "remote",
}

#: A score, or a vector.
Output = TypeVar("Output")


class Adapter(ABC, Generic[Output]):
    """In place of a query, an embedding model is given the purpose: "query" or "document"."""

    #: How many requests it can usefully work on at once.
    concurrency = 1
    #: Whether text leaves the operator's systems.
    external = False
    #: Whether it works on our own processors, so that its speed is steady, and is shared.
    is_local = True
    #: Whether it should be given "fi" for that ligature, and the like.
    wants_plain_letters = True

    def check(self, query: str, texts: list[str]) -> None:
        """Raise InvalidRequest for input past the adapter's own limits."""

    def cost(self, query: str, texts: list[str], /) -> float:
        """A quick measure, in any unit, that scoring time grows with."""
        return sum(len(query) + len(text) + 100 for text in texts)

    def batches(self, query: str, texts: list[str]) -> list[list[str]]:
        """The texts in order, in the groups to score and retry together."""
        return [texts]

    @abstractmethod
    async def score(self, query: str, texts: list[str], deadline: float, /) -> list[Output]:
        """For each text a score in [0, 1], or a vector. It is cancelled at the monotonic
        `deadline`, if not before, and must stop working before it raises."""

    async def close(self) -> None:
        """Release threads and connections."""


def size(query: str, texts: list[str], max_tokens: int = USUAL_MAX_TOKENS) -> int:
    """About how many characters a local model reads for these."""
    return sum(min(len(query) + len(text), 5 * max_tokens) + 100 for text in texts)


def load(manifest: Manifest) -> Adapter[Any]:
    module = importlib.import_module(f".{MODULES[manifest['adapter']]}", __name__)
    adapter: Adapter[Any] = module.load(manifest)
    return adapter


def sigmoid(logit: float) -> float:
    if not math.isfinite(logit):
        return math.nan
    if logit < 0:
        return math.exp(logit) / (1 + math.exp(logit))
    return 1 / (1 + math.exp(-logit))
