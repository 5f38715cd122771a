"""A BERT encoder for one unpadded pair or text, written straight from its weights."""

from dataclasses import dataclass, replace

from ..windows import Vectors
from .checkpoint import Checkpoint
from .products import FloatProducts, Linear


@dataclass(frozen=True)
class Normalized:
    """A layer norm's output, with its gain and shift left for the next weights to absorb."""

    value: str
    gain: Vectors
    shift: Vectors

    def absorb(self, linear: Linear) -> Linear:
        weight, bias = linear
        return self.gain[:, None] * weight, bias + self.shift @ weight


class Graph:
    def __init__(self, checkpoint: Checkpoint, products: FloatProducts) -> None:
        self._model = checkpoint
        self._node = node = products.node
        # Unless every token is pooled, the last layer works on one. That costs little, so it
        # stays exact.
        exact = FloatProducts(node)
        state = self._normalize(node("Unsqueeze", "pair", [0]), "embeddings")
        for index in range(checkpoint.layers):
            layer = f"encoder.layer.{index}"
            if index < checkpoint.layers - 1 or checkpoint.pooling == "mean":
                projections = self._projections(layer, state)
                context = products.attend(
                    f"{layer}.attention", state.value, projections, checkpoint.heads
                )
                state = self._finish_layer(layer, state, context, products)
            else:
                first = replace(state, value=node("Slice", state.value, [0], [1], [1]))
                state = self._finish_layer(
                    layer, first, self._attend_first(layer, first, state), exact
                )
        if checkpoint.pooling:
            mean = node("ReduceMean", state.value, [1])
            output = node("Add", node("Mul", mean, state.gain), state.shift)
        else:
            pooled = node("Tanh", self._affine(state.value, state.absorb(checkpoint.pooler)))
            output = self._affine(pooled, checkpoint.classifier)
        self._output = products.finish(output)

    def serialize(self, more_outputs: list[str]) -> bytes:
        return self._node.serialize("pair", self._model.width, [self._output, *more_outputs])

    def _projections(self, layer: str, state: Normalized) -> list[Linear]:
        names = (f"{layer}.attention.self.{name}" for name in ("query", "key", "value"))
        return [state.absorb(self._model.linear(name)) for name in names]

    def _attend_first(self, layer: str, first: Normalized, state: Normalized) -> str:
        """Attention for the first token alone. The key and value weights are applied to its
        query and to its result, so no other token is ever projected."""
        node, heads, width = self._node, self._model.heads, self._model.width
        size = width // heads
        query, (key_weight, _), (value_weight, value_bias) = self._projections(layer, state)
        queries = node("Reshape", self._affine(first.value, query), [heads, 1, size])
        probes = node("MatMul", queries, key_weight.T.reshape(heads, size, width) / size**0.5)
        tokens = node("Squeeze", state.value, [0])
        scores = node("Gemm", node("Squeeze", probes, [1]), tokens, transB=1)
        mixed = node("Unsqueeze", node("MatMul", node("Softmax", scores), tokens), [1])
        context = node("MatMul", mixed, value_weight.reshape(width, heads, size).transpose(1, 0, 2))
        return node("Add", node("Reshape", context, [1, 1, width]), value_bias)

    def _finish_layer(
        self, layer: str, state: Normalized, context: str, products: FloatProducts
    ) -> Normalized:
        state = self._add_back(f"{layer}.attention.output", "merge", context, state, products)
        up = state.absorb(self._model.linear(f"{layer}.intermediate.dense"))
        ((product, bias),) = products.multiply(f"{layer}.up", state.value, [up])
        hidden = products.gelu(self._node("Add", product, bias))
        return self._add_back(f"{layer}.output", "down", hidden, state, products)

    def _add_back(
        self, block: str, role: str, value: str, residual: Normalized, products: FloatProducts
    ) -> Normalized:
        node = self._node
        dense = self._model.linear(f"{block}.dense")
        ((product, bias),) = products.multiply(f"{block}.{role}", value, [dense])
        carried = node("Add", node("Mul", residual.value, residual.gain), residual.shift + bias)
        return self._normalize(node("Add", product, carried), block)

    def _normalize(self, value: str, block: str) -> Normalized:
        """Spelled out, this is several times faster than the runtime's own operator."""
        node = self._node
        centred = node("Sub", value, node("ReduceMean", value, [-1]))
        variance = node("ReduceMean", node("Mul", centred, centred), [-1])
        inverse = node("Reciprocal", node("Sqrt", node("Add", variance, self._model.epsilon)))
        gain, shift = (
            self._model.tensor(f"{block}.LayerNorm.{name}") for name in ("weight", "bias")
        )
        return Normalized(node("Mul", centred, inverse), gain, shift)

    def _affine(self, value: str, linear: Linear) -> str:
        return self._node("Add", self._node("MatMul", value, linear[0]), linear[1])
