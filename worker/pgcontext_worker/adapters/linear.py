"""linear_pair_v1: a fixture whose scores can be worked out by hand."""

import asyncio
import struct

from ..errors import BadManifest, InvalidRequest
from ..manifest import Manifest
from . import Adapter, sigmoid

MAGIC = b"PGLPAIR1"
LAYOUT = struct.Struct("<8s4d")
MAX_WEIGHT = 64
TEXTS_BETWEEN_YIELDS = 64
# Folds ASCII letters, and turns every byte that is no letter or digit into a space.
FOLD = bytes(byte if bytes([byte]).isalnum() else 32 for byte in range(256)).lower()


def tokens(text: str) -> list[bytes]:
    return text.encode().translate(FOLD).split()


class LinearPair(Adapter[float]):
    wants_plain_letters = False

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
            could_pass = len(text) > 2 * self._max_text_tokens
            if could_pass and len(tokens(text)) > self._max_text_tokens:
                raise InvalidRequest(f"candidates[{index}].text passes max_document_tokens")

    async def score(self, query: str, texts: list[str], deadline: float) -> list[float]:
        bias, overlap_weight, phrase_weight, brevity_weight = self._weights
        wanted = set(tokens(query))
        scores = []
        for count, text in enumerate(texts, 1):
            found = tokens(text)
            logit = bias + overlap_weight * len(wanted.intersection(found)) / len(wanted)
            logit += phrase_weight * (query in text) + brevity_weight / (1 + len(found))
            scores.append(sigmoid(logit))
            if count % TEXTS_BETWEEN_YIELDS == 0:
                await asyncio.sleep(0)
        return scores


load = LinearPair
