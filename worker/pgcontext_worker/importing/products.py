"""The matrix products of a layer, in float32 or in int8.

Plain dynamic int8 uses one scale for a whole sequence, so one outlier coarsens every
token. Here each token has its own scale, and channels are centred and evened out first.
"""

from dataclasses import dataclass

import numpy as np
from onnx import TensorProto, helper

from ..windows import Vectors
from .network import Attention, Linear
from .nodes import Nodes
from .positions import Positions

# GELU gives at least -0.17, so its output needs few of the 256 levels below zero.
GELU_MINIMUM = 0.17
GELU_ZERO_POINT = 20


@dataclass(frozen=True)
class Channels:
    """What calibration saw at a product's input."""

    mean: Vectors
    reach: Vectors


class FloatProducts:
    """Also notes each product's input, for calibration to look at."""

    attention_type: type[np.floating] = np.float32

    def __init__(self, node: Nodes) -> None:
        self.node = node
        self._positions = Positions(node, self.attention_type)
        self.inputs: dict[str, str] = {}

    def gelu(self, value: str) -> str:
        return self.node("Gelu", value)

    def finish(self, output: str) -> str:
        return output

    def attend(self, place: str, value: str, linears: list[Linear], attention: Attention) -> str:
        """Self-attention, given the projections to queries, keys and values."""
        node, heads = self.node, attention.heads
        products = self.multiply(place, value, linears)
        if not attention.theta:
            values, biases = zip(*products, strict=True)
            return node("MultiHeadAttention", *values, np.concatenate(biases), num_heads=heads)
        *to_turn, unturned = (node("Add", *each) for each in products)
        turns = self._positions.turns(attention.theta, len(linears[0].bias) // heads)
        turned = [node("RotaryEmbedding", each, [0], *turns) for each in to_turn]
        window = self._window(attention)
        return node("MultiHeadAttention", *turned, unturned, "", "", window, num_heads=heads)

    def _window(self, attention: Attention) -> str:
        return "" if attention.reach is None else self._positions.window(attention.reach)

    def multiply(self, place: str, value: str, linears: list[Linear]) -> list[tuple[str, Vectors]]:
        """The product with each weight, and the bias that is still to be added to it."""
        self.inputs[place] = value
        return [(self.node("MatMul", value, weight), bias) for weight, bias in linears]


class Int8Products(FloatProducts):
    def __init__(
        self,
        node: Nodes,
        calibration: dict[str, Channels],
        *,
        signed: bool,
        exact_channels: int = 0,
    ) -> None:
        """Signed weights are the faster, but overflow on x86 processors without VNNI. The
        `exact_channels` largest of each input stay in float32, so the others get finer steps."""
        super().__init__(node)
        self._calibration = calibration
        self._signed = signed
        self._exact_channels = exact_channels

    def gelu(self, value: str) -> str:
        return self.node("FastGelu", value)

    def finish(self, output: str) -> str:
        """Add exactly zero, or a huge amount on a processor whose int8 sums overflow. Left
        alone, that fault could be mild enough to pass the checks, and still spoil rankings."""
        if not self._signed:
            return output
        levels, weights = np.full((4, 32), 255, np.uint8), np.full((32, 16), 127, np.int8)
        sums = self.node("MatMulIntegerToFloat", levels, weights, 1.0, 1.0)
        error = self.node("Sub", self.node("ReduceMin", sums), 255.0 * 127 * 32)
        return self.node("Add", output, error)

    def multiply(self, place: str, value: str, linears: list[Linear]) -> list[tuple[str, Vectors]]:
        node, seen = self.node, self._calibration[place]
        outliers = np.argsort(-seen.reach)[: min(self._exact_channels, len(seen.reach) // 2)]
        apart = node("Gather", value, outliers, axis=-1) if len(outliers) else None
        is_rounded = np.ones_like(seen.mean)
        is_rounded[outliers] = 0
        if place.endswith("down"):
            centre, spread = np.zeros_like(seen.mean), np.ones_like(seen.mean)
            zero = GELU_ZERO_POINT
            value = node("Mul", value, is_rounded) if apart else value
            peak = node("ReduceMax", value, [-1])
            step = node("Max", node("Mul", peak, 1 / (255 - zero)), GELU_MINIMUM / zero)
        else:
            centre, spread = seen.mean, _spread(seen, np.hstack([w for w, _ in linears]))
            zero = 128
            value = node("Mul", node("Sub", value, centre), is_rounded / spread)
            peak = node("ReduceMax", node("Abs", value), [-1])
            step = node("Max", node("Mul", peak, 1 / 127), 1e-12)
        zero_point = helper.make_tensor("zero", TensorProto.UINT8, [1], [zero])
        steps = node("Reshape", step, [-1])
        zeros = node("ConstantOfShape", node("Shape", steps), value=zero_point)
        levels = node("QuantizeLinear", value, steps, zeros, axis=1)

        results = []
        for weight, bias in linears:
            evened = weight * (spread * is_rounded)[:, None]
            scale = np.maximum(np.abs(evened).max(axis=0), 1e-12) / 127
            rounded = np.rint(evened / scale)
            offset = 0 if self._signed else 128
            stored = (rounded + offset).astype(np.int8 if self._signed else np.uint8)
            product = node(
                "MatMulIntegerToFloat",
                *(levels, stored, 1.0, scale),
                *(np.uint8(zero), "" if self._signed else np.full(len(scale), offset, np.uint8)),
            )
            # The bias also makes up for what rounding does to the average input.
            usual = (seen.mean - centre) / spread @ (rounded * scale)
            drift = (seen.mean * is_rounded) @ weight - usual
            product = node("Mul", product, step)
            if apart:
                product = node("Add", product, node("MatMul", apart, weight[outliers]))
            results.append((product, bias + drift))
        return results


class Int8HalfProducts(Int8Products):
    """Attention and GELU in float16, which Arm processors run at nearly twice the speed."""

    attention_type = np.float16

    def gelu(self, value: str) -> str:
        half = self.node.cast(value, np.float16)
        return self.node.cast(self.node("Gelu", half, approximate="tanh"), np.float32)

    def attend(self, place: str, value: str, linears: list[Linear], attention: Attention) -> str:
        node, heads = self.node, attention.heads
        joined = Linear(*map(np.hstack, zip(*linears, strict=True)))
        (product,) = self.multiply(place, value, [joined])
        packed = node.cast(node("Add", *product), np.float16)
        tokens = node.cast(node("Shape", packed, start=1, end=2), np.int32)
        size = len(linears[0].bias) // heads
        turns = self._positions.turns(attention.theta, size) if attention.theta else ("", "")
        # Made for decoders, but the only attention operator with float16 kernels throughout.
        context = node(
            "GroupQueryAttention",
            *(packed, "", "", "", "", node("Sub", tokens, np.int32(1)), tokens),
            *(*turns, "", self._window(attention)),
            unused_outputs=2,
            num_heads=heads,
            kv_num_heads=heads,
            causal=0,
            do_rotary=int(bool(attention.theta)),
        )
        return node.cast(context, np.float32)


def _spread(seen: Channels, weight: Vectors) -> Vectors:
    """Share each channel's range equally between the input and the weights."""
    weight_size = np.sqrt(np.square(weight).mean(axis=1))
    reach, weight_size = (each + 1e-3 * each.mean() + 1e-12 for each in (seen.reach, weight_size))
    spread: Vectors = np.sqrt(reach / weight_size)
    return spread
