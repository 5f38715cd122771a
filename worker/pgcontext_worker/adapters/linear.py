"""linear_pair_v1: a test fixture whose scores can be computed by hand."""

import asyncio
import struct

from ..errors import BadManifest, InvalidRequest
from ..manifest import Manifest
from . import Adapter, sigmoid

MAGIC = b"PGLPAIR1"
LAYOUT = struct.Struct("<8s4d")
MAX_WEIGHT = 64
TEXTS_BETWEEN_YIELDS = 64
# This lower-cases ASCII letters, and turns every byte but a letter or digit into a space.
NORMALIZE_TABLE = bytes(byte if bytes([byte]).isalnum() else 32 for byte in range(256)).lower()


def tokens(text: str) -> list[bytes]:
    return text.encode().translate(NORMALIZE_TABLE).split()


class LinearPair(Adapter[float]):
    normalizes_unicode = False

    def __init__(self, manifest: Manifest) -> None:
        artifact = manifest.artifact()
        if len(artifact) != LAYOUT.size or not artifact.startswith(MAGIC):
            raise BadManifest("the artifact is not PGLPAIR1 followed by four doubles")
        self._weights: tuple[float, ...] = LAYOUT.unpack(artifact)[1:]
        if not all(abs(weight) <= MAX_WEIGHT for weight in self._weights):
            raise BadManifest(f"a weight is not finite, or is larger than {MAX_WEIGHT}")
        self._max_query_tokens: int = manifest["max_query_tokens"]
        self._max_text_tokens: int = manifest["max_document_tokens"]

    def check(self, query: str, texts: list[str]) -> None:
        if not 0 < len(tokens(query)) <= self._max_query_tokens:
            raise InvalidRequest("query has no token, or more than max_query_tokens")
        for index, text in enumerate(texts):
            may_exceed = len(text) > 2 * self._max_text_tokens
            if may_exceed and len(tokens(text)) > self._max_text_tokens:
                raise InvalidRequest(f"candidates[{index}].text exceeds max_document_tokens")

    async def score(self, query: str, texts: list[str], deadline: float) -> list[float]:
        bias, overlap_weight, phrase_weight, brevity_weight = self._weights
        query_tokens = set(tokens(query))
        scores = []
        for count, text in enumerate(texts, 1):
            text_tokens = tokens(text)
            overlap = len(query_tokens.intersection(text_tokens))
            logit = bias + overlap_weight * overlap / len(query_tokens)
            logit += phrase_weight * (query in text) + brevity_weight / (1 + len(text_tokens))
            scores.append(sigmoid(logit))
            if count % TEXTS_BETWEEN_YIELDS == 0:
                await asyncio.sleep(0)
        return scores
