"""The matrix products of a layer, in float32 or in int8.

Plain dynamic int8 uses one scale for a whole sequence, so one outlier coarsens every
token. Here each token has its own scale, and channels are centred and evened out first.
"""

from dataclasses import dataclass

import numpy as np
from onnx import TensorProto, helper

from ..windows import Vectors
from .nodes import Nodes

Linear = tuple[Vectors, Vectors]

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

    def __init__(self, node: Nodes) -> None:
        self.node = node
        self.inputs: dict[str, str] = {}

    def gelu(self, value: str) -> str:
        return self.node("Gelu", value)

    def finish(self, output: str) -> str:
        return output

    def attend(self, place: str, value: str, linears: list[Linear], heads: int) -> str:
        """Self-attention, given the projections to queries, keys and values."""
        values, biases = zip(*self.multiply(place, value, linears), strict=True)
        return self.node("MultiHeadAttention", *values, np.concatenate(biases), num_heads=heads)

    def multiply(self, place: str, value: str, linears: list[Linear]) -> list[tuple[str, Vectors]]:
        """The product with each weight, and the bias that is still to be added to it."""
        self.inputs[place] = value
        return [(self.node("MatMul", value, weight), bias) for weight, bias in linears]


class Int8Products(FloatProducts):
    def __init__(self, node: Nodes, calibration: dict[str, Channels], *, signed: bool) -> None:
        """Signed weights are the faster, but overflow on x86 processors without VNNI."""
        super().__init__(node)
        self._calibration = calibration
        self._signed = signed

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
        if place.endswith("down"):
            centre, spread = np.zeros_like(seen.mean), np.ones_like(seen.mean)
            zero = GELU_ZERO_POINT
            peak = node("ReduceMax", value, [-1])
            step = node("Max", node("Mul", peak, 1 / (255 - zero)), GELU_MINIMUM / zero)
        else:
            centre, spread = seen.mean, _spread(seen, np.hstack([w for w, _ in linears]))
            zero = 128
            value = node("Mul", node("Sub", value, centre), 1 / spread)
            peak = node("ReduceMax", node("Abs", value), [-1])
            step = node("Max", node("Mul", peak, 1 / 127), 1e-12)
        zero_point = helper.make_tensor("zero", TensorProto.UINT8, [1], [zero])
        steps = node("Reshape", step, [-1])
        zeros = node("ConstantOfShape", node("Shape", steps), value=zero_point)
        levels = node("QuantizeLinear", value, steps, zeros, axis=1)

        results = []
        for weight, bias in linears:
            evened = weight * spread[:, None]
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
            drift = seen.mean @ weight - (seen.mean - centre) / spread @ (rounded * scale)
            results.append((node("Mul", product, step), bias + drift))
        return results


class Int8HalfProducts(Int8Products):
    """Attention and GELU in float16, which Arm processors run at nearly twice the speed."""

    def gelu(self, value: str) -> str:
        half = self.node("Cast", value, to=TensorProto.FLOAT16)
        return self.node("Cast", self.node("Gelu", half, approximate="tanh"), to=TensorProto.FLOAT)

    def attend(self, place: str, value: str, linears: list[Linear], heads: int) -> str:
        node = self.node
        weights, biases = zip(*linears, strict=True)
        ((product, bias),) = self.multiply(place, value, [(np.hstack(weights), np.hstack(biases))])
        packed = node("Cast", node("Add", product, bias), to=TensorProto.FLOAT16)
        tokens = node("Cast", node("Shape", packed, start=1, end=2), to=TensorProto.INT32)
        # Made for decoders, but the only attention operator with float16 kernels throughout.
        context = node(
            "GroupQueryAttention",
            *(packed, "", "", "", "", node("Sub", tokens, np.int32(1)), tokens),
            unused_outputs=2,
            num_heads=heads,
            kv_num_heads=heads,
            causal=0,
        )
        return node("Cast", context, to=TensorProto.FLOAT)


def _spread(seen: Channels, weight: Vectors) -> Vectors:
    """Share each channel's range equally between the input and the weights."""
    weight_size = np.sqrt(np.square(weight).mean(axis=1))
    reach, weight_size = (each + 1e-3 * each.mean() + 1e-12 for each in (seen.reach, weight_size))
    spread: Vectors = np.sqrt(reach / weight_size)
    return spread
