"""What attention needs for rotary positions and local windows. All layers share each part."""

from functools import cache

import numpy as np

from .nodes import Nodes

# Far below any score, and still a float16.
UNSEEN = -30000.0


class Positions:
    def __init__(self, node: Nodes, kind: type[np.floating]) -> None:
        self._node, self._kind = node, kind
        self.turns, self.window = cache(self._turns), cache(self._window)
        self._places = cache(self._count)

    def _count(self) -> str:
        tokens = self._node("Squeeze", self._node("Shape", "pair", end=1))
        return self._node("Range", 0.0, self._node.cast(tokens, np.float32), 1.0)

    def _turns(self, theta: float, size: int) -> tuple[str, str]:
        """The cosines and sines of each token's angles, for heads of that size."""
        node = self._node
        speeds = 1 / np.float32(theta) ** (np.arange(0, size, 2, dtype=np.float32) / size)
        angles = node("Mul", node("Unsqueeze", self._places(), [1]), speeds)
        return node.cast(node("Cos", angles), self._kind), node.cast(
            node("Sin", angles), self._kind
        )

    def _window(self, reach: int) -> str:
        """What to add to attention's scores, so that tokens further apart ignore each other."""
        node, places = self._node, self._places()
        distances = node("Abs", node("Sub", node("Unsqueeze", places, [0, 1, 3]), places))
        beyond = node("Clip", node("Sub", distances, float(reach)), 0.0, 1.0)
        return node.cast(node("Mul", beyond, UNSEEN), self._kind)
