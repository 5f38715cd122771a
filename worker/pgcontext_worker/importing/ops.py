"""A layer's matrix multiplications, attention and GELU, in float32 or in int8.

Ordinary dynamic quantization uses one scale for a whole sequence, so one outlier costs every
token precision. Here each token has its own scale, and channels are first centred and smoothed,
as in SmoothQuant.
"""

from dataclasses import dataclass

import numpy as np
from onnx import TensorProto, helper

from ..windows import Vectors
from .builder import GraphBuilder
from .network import Attention, Linear
from .positions import Positions

# GELU gives at least -0.17, so its output needs few of the 256 levels below zero.
GELU_MINIMUM = 0.17
GELU_ZERO_POINT = 20


@dataclass(frozen=True)
class ChannelStats:
    """Each input channel's mean, and its absolute maximum after centring, from calibration."""

    mean: Vectors
    max_abs: Vectors


class Float32Ops:
    """Float32 operations. It records each multiplication's input, for calibration."""

    attention_type: type[np.floating] = np.float32

    def __init__(self, node: GraphBuilder) -> None:
        self.node = node
        self._positions = Positions(node, self.attention_type)
        self.inputs: dict[str, str] = {}

    def gelu(self, value: str) -> str:
        return self.node("Gelu", value)

    def finish(self, output: str) -> str:
        return output

    def attend(self, name: str, value: str, linears: list[Linear], attention: Attention) -> str:
        """Add self-attention, given the query, key and value projections."""
        node, heads = self.node, attention.heads
        products = self.multiply(name, value, linears)
        if not attention.theta:
            inputs, biases = zip(*products, strict=True)
            return node("MultiHeadAttention", *inputs, np.concatenate(biases), num_heads=heads)
        *query_key, values = (node("Add", *each) for each in products)
        rotary = self._positions.rotary(attention.theta, len(linears[0].bias) // heads)
        rotated = [node("RotaryEmbedding", each, [0], *rotary) for each in query_key]
        window_mask = self._window_mask(attention)
        return node("MultiHeadAttention", *rotated, values, "", "", window_mask, num_heads=heads)

    def _window_mask(self, attention: Attention) -> str:
        return "" if attention.radius is None else self._positions.window_mask(attention.radius)

    def multiply(self, name: str, value: str, linears: list[Linear]) -> list[tuple[str, Vectors]]:
        """Return the product with each weight, and the bias that the caller must still add."""
        self.inputs[name] = value
        return [(self.node("MatMul", value, weight), bias) for weight, bias in linears]


class Int8Ops(Float32Ops):
    def __init__(
        self,
        node: GraphBuilder,
        calibration: dict[str, ChannelStats],
        *,
        signed: bool,
        outlier_channels: int = 0,
    ) -> None:
        """Signed weights are faster, but overflow on x86 CPUs without VNNI.

        The `outlier_channels` largest channels of each input stay in float32, so that the others
        get a finer scale.
        """
        super().__init__(node)
        self._calibration = calibration
        self._signed = signed
        self._outlier_channels = outlier_channels

    def gelu(self, value: str) -> str:
        return self.node("FastGelu", value)

    def finish(self, output: str) -> str:
        """Add zero to the output, or a huge amount on a CPU whose int8 sums overflow.

        Otherwise an overflow could be small enough to pass the checks, and still spoil rankings.
        """
        if not self._signed:
            return output
        inputs, weights = np.full((4, 32), 255, np.uint8), np.full((32, 16), 127, np.int8)
        sums = self.node("MatMulIntegerToFloat", inputs, weights, 1.0, 1.0)
        error = self.node("Sub", self.node("ReduceMin", sums), 255.0 * 127 * 32)
        return self.node("Add", output, error)

    def multiply(self, name: str, value: str, linears: list[Linear]) -> list[tuple[str, Vectors]]:
        node, stats = self.node, self._calibration[name]
        n_outliers = min(self._outlier_channels, len(stats.max_abs) // 2)
        outliers = np.argsort(-stats.max_abs)[:n_outliers]
        unquantized = node("Gather", value, outliers, axis=-1) if n_outliers else None
        mask = np.ones_like(stats.mean)
        mask[outliers] = 0
        if name.endswith("down"):
            centre, smoothing = np.zeros_like(stats.mean), np.ones_like(stats.mean)
            zero = GELU_ZERO_POINT
            value = node("Mul", value, mask) if unquantized else value
            peak = node("ReduceMax", value, [-1])
            token_scale = node("Max", node("Mul", peak, 1 / (255 - zero)), GELU_MINIMUM / zero)
        else:
            centre, smoothing = stats.mean, _smoothing(stats, np.hstack([w for w, _ in linears]))
            zero = 128
            value = node("Mul", node("Sub", value, centre), mask / smoothing)
            peak = node("ReduceMax", node("Abs", value), [-1])
            token_scale = node("Max", node("Mul", peak, 1 / 127), 1e-12)
        zero_point = helper.make_tensor("zero", TensorProto.UINT8, [1], [zero])
        token_scales = node("Reshape", token_scale, [-1])
        zeros = node("ConstantOfShape", node("Shape", token_scales), value=zero_point)
        quantized = node("QuantizeLinear", value, token_scales, zeros, axis=1)

        results = []
        for weight, bias in linears:
            smoothed = weight * (smoothing * mask)[:, None]
            scale = np.maximum(np.abs(smoothed).max(axis=0), 1e-12) / 127
            rounded = np.rint(smoothed / scale)
            offset = 0 if self._signed else 128
            stored = (rounded + offset).astype(np.int8 if self._signed else np.uint8)
            product = node(
                "MatMulIntegerToFloat",
                *(quantized, stored, 1.0, scale),
                *(np.uint8(zero), "" if self._signed else np.full(len(scale), offset, np.uint8)),
            )
            # Bias correction cancels the rounding error for the mean input.
            quantized_mean = (stats.mean - centre) / smoothing @ (rounded * scale)
            correction = (stats.mean * mask) @ weight - quantized_mean
            product = node("Mul", product, token_scale)
            if unquantized:
                product = node("Add", product, node("MatMul", unquantized, weight[outliers]))
            results.append((product, bias + correction))
        return results


class Int8Float16Ops(Int8Ops):
    """Attention and GELU in float16, which Arm processors run at nearly twice the speed."""

    attention_type = np.float16

    def gelu(self, value: str) -> str:
        half = self.node.cast(value, np.float16)
        return self.node.cast(self.node("Gelu", half, approximate="tanh"), np.float32)

    def attend(self, name: str, value: str, linears: list[Linear], attention: Attention) -> str:
        node, heads = self.node, attention.heads
        joined = Linear(*map(np.hstack, zip(*linears, strict=True)))
        (product,) = self.multiply(name, value, [joined])
        packed = node.cast(node("Add", *product), np.float16)
        tokens = node.cast(node("Shape", packed, start=1, end=2), np.int32)
        size = len(linears[0].bias) // heads
        rotary = self._positions.rotary(attention.theta, size) if attention.theta else ("", "")
        # It is meant for decoders, but no other attention operator is float16 throughout.
        context = node(
            "GroupQueryAttention",
            *(packed, "", "", "", "", node("Sub", tokens, np.int32(1)), tokens),
            *(*rotary, "", self._window_mask(attention)),
            unused_outputs=2,
            num_heads=heads,
            kv_num_heads=heads,
            causal=0,
            do_rotary=int(bool(attention.theta)),
        )
        return node.cast(context, np.float32)


def _smoothing(stats: ChannelStats, weight: Vectors) -> Vectors:
    """Return per-channel factors that balance the range of the input and of the weights."""
    weight_rms = np.sqrt(np.square(weight).mean(axis=1))
    inputs, weights = (each + 1e-3 * each.mean() + 1e-12 for each in (stats.max_abs, weight_rms))
    smoothing: Vectors = np.sqrt(inputs / weights)
    return smoothing
