"""Rotary embeddings and sliding-window masks, each built once and shared by all layers."""

from functools import cache

import numpy as np

from .builder import GraphBuilder

# This is far below any attention score, and still fits in float16.
MASK_VALUE = -30000.0


class Positions:
    def __init__(self, node: GraphBuilder, dtype: type[np.floating]) -> None:
        self._node, self._dtype = node, dtype
        self.rotary, self.window_mask = cache(self._rotary), cache(self._window_mask)
        self._indexes = cache(self._range)

    def _range(self) -> str:
        tokens = self._node("Squeeze", self._node("Shape", "pair", end=1))
        return self._node("Range", 0.0, self._node.cast(tokens, np.float32), 1.0)

    def _rotary(self, theta: float, size: int) -> tuple[str, str]:
        """Return the cosines and sines of each token's rotation angles, for this head size."""
        node = self._node
        inv_freq = 1 / np.float32(theta) ** (np.arange(0, size, 2, dtype=np.float32) / size)
        angles = node("Mul", node("Unsqueeze", self._indexes(), [1]), inv_freq)
        cosines = node.cast(node("Cos", angles), self._dtype)
        return cosines, node.cast(node("Sin", angles), self._dtype)

    def _window_mask(self, radius: int) -> str:
        """Return the attention bias that masks tokens more than `radius` apart."""
        node, indexes = self._node, self._indexes()
        distances = node("Abs", node("Sub", node("Unsqueeze", indexes, [0, 1, 3]), indexes))
        beyond = node("Clip", node("Sub", distances, float(radius)), 0.0, 1.0)
        return node.cast(node("Mul", beyond, MASK_VALUE), self._dtype)
