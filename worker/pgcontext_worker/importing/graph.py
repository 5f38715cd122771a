"""An encoder for one unpadded pair or text, written straight from its weights."""

from dataclasses import dataclass, replace

import numpy as np

from ..windows import Vectors
from .network import Layer, Linear, Network, Norm, Step
from .products import FloatProducts


@dataclass(frozen=True)
class Normalized:
    """A layer norm's output, with its gain and shift left for the next weights to absorb."""

    value: str
    gain: Vectors
    shift: Vectors
    #: The norm's input, if that is what the next block adds to.
    raw: str | None = None

    def absorb(self, linear: Linear) -> Linear:
        weight, bias = linear
        return Linear(self.gain[:, None] * weight, bias + self.shift @ weight)


class Graph:
    def __init__(self, network: Network, products: FloatProducts) -> None:
        self._network, self._products = network, products
        self._node = node = products.node
        state = self._normalize(node("Unsqueeze", "pair", [0]), network.after_embedding)
        if network.widening:
            widened = self._affine(state.value, state.absorb(network.widening))
            ones = np.ones_like(network.widening.bias)
            state = Normalized(widened, ones, ones * 0)
        for index, layer in enumerate(network.layers):
            if index < len(network.layers) - 1 or network.pooling == "mean":
                context = self._attend(index, layer, state)
                state = self._finish_layer(index, layer, state, context, products)
            else:
                state = self._last_layer(index, layer, state)
        output = self._scaled(replace(state, value=node("ReduceMean", state.value, [1])))
        for step in network.head:
            output = self._apply(step, output)
        self._output = products.finish(output)

    def serialize(self, more_outputs: list[str]) -> bytes:
        width = self._network.words.shape[1]
        return self._node.serialize("pair", width, [self._output, *more_outputs])

    def _attend(self, index: int, layer: Layer, state: Normalized) -> str:
        projections = list(map(state.absorb, layer.projections))
        return self._products.attend(
            f"{index}.attention", state.value, projections, layer.attention
        )

    def _last_layer(self, index: int, layer: Layer, state: Normalized) -> Normalized:
        """Only the first token is pooled. Work on it alone costs little, so it stays exact."""

        def first_of(value: str) -> str:
            return self._node("Slice", value, [0], [1], [1])

        first = replace(state, value=first_of(state.value), raw=state.raw and first_of(state.raw))
        if layer.attention.theta:  # Each key is turned in its own way, so all must be made.
            context = first_of(self._attend(index, layer, state))
        else:
            context = self._attend_first(layer, first, state)
        return self._finish_layer(index, layer, first, context, FloatProducts(self._node))

    def _attend_first(self, layer: Layer, first: Normalized, state: Normalized) -> str:
        """Attention for the first token alone. The key and value weights are applied to its
        query and to its result, so no other token is ever projected."""
        node, heads, width = self._node, layer.attention.heads, len(state.gain)
        size = width // heads
        query, (key_weight, _), (value_weight, value_bias) = map(state.absorb, layer.projections)
        queries = node("Reshape", self._affine(first.value, query), [heads, 1, size])
        probes = node("MatMul", queries, key_weight.T.reshape(heads, size, width) / size**0.5)
        tokens = node("Squeeze", state.value, [0])
        scores = node("Gemm", node("Squeeze", probes, [1]), tokens, transB=1)
        mixed = node("Unsqueeze", node("MatMul", node("Softmax", scores), tokens), [1])
        context = node("MatMul", mixed, value_weight.reshape(width, heads, size).transpose(1, 0, 2))
        return node("Add", node("Reshape", context, [1, 1, width]), value_bias)

    def _finish_layer(
        self, index: int, layer: Layer, state: Normalized, context: str, products: FloatProducts
    ) -> Normalized:
        node = self._node
        (merged,) = products.multiply(f"{index}.merge", context, [layer.merge])
        state = self._add_back(*merged, state, layer.after_attention)
        ups = products.multiply(f"{index}.up", state.value, list(map(state.absorb, layer.ups)))
        hidden, *gate = (node("Add", *each) for each in ups)
        hidden = products.gelu(hidden)
        if gate:
            (down,) = products.multiply(f"{index}.gated", node("Mul", hidden, *gate), [layer.down])
        else:
            (down,) = products.multiply(f"{index}.down", hidden, [layer.down])
        return self._add_back(*down, state, layer.after_down)

    def _add_back(self, product: str, bias: Vectors, before: Normalized, norm: Norm) -> Normalized:
        if before.raw:
            carried = self._node("Add", before.raw, bias)
        else:
            carried = self._scaled(replace(before, shift=before.shift + bias))
        total = self._node("Add", product, carried)
        raw = total if self._network.carries_sums else None
        return replace(self._normalize(total, norm), raw=raw)

    def _normalize(self, value: str, norm: Norm) -> Normalized:
        """Spelled out, this is several times faster than the runtime's own operator."""
        node = self._node
        centred = node("Sub", value, node("ReduceMean", value, [-1]))
        variance = node("ReduceMean", node("Mul", centred, centred), [-1])
        inverse = node("Reciprocal", node("Sqrt", node("Add", variance, norm.epsilon)))
        return Normalized(node("Mul", centred, inverse), norm.gain, norm.shift)

    def _apply(self, step: Step, value: str) -> str:
        if isinstance(step, Linear):
            return self._affine(value, step)
        if isinstance(step, Norm):
            return self._scaled(self._normalize(value, step))
        return self._node(step, value)

    def _scaled(self, state: Normalized) -> str:
        return self._node("Add", self._node("Mul", state.value, state.gain), state.shift)

    def _affine(self, value: str, linear: Linear) -> str:
        return self._node("Add", self._node("MatMul", value, linear.weight), linear.bias)
