"""A helper for writing ONNX graphs as expressions."""

from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

CONTRIB_DOMAIN = "com.microsoft"
CONTRIB_OPERATORS = {
    "FastGelu",
    "GroupQueryAttention",
    "MatMulIntegerToFloat",
    "MultiHeadAttention",
    "RotaryEmbedding",
}


class GraphBuilder:
    def __init__(self) -> None:
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def __call__(
        self, operator: str, *inputs: object, unused_outputs: int = 0, **attributes: Any
    ) -> str:
        """Add a node, and return its output's name. Non-string inputs become constants."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        output = f"{operator}_{len(self._nodes)}"
        domain = CONTRIB_DOMAIN if operator in CONTRIB_OPERATORS else None
        outputs = [output, *(f"{output}_{index}" for index in range(unused_outputs))]
        self._nodes.append(helper.make_node(operator, names, outputs, domain=domain, **attributes))
        return output

    def cast(self, value: str, dtype: type[np.number]) -> str:
        return self("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def serialize(self, input_name: str, width: int, outputs: list[str]) -> bytes:
        graph = helper.make_graph(
            self._nodes,
            "cross_encoder",
            [helper.make_tensor_value_info(input_name, TensorProto.FLOAT, ["tokens", width])],
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
            self._constants,
        )
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid(CONTRIB_DOMAIN, 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
        return bytes(model.SerializeToString())

    def _constant(self, value: object) -> str:
        array = np.asarray(value)
        if array.dtype == np.float64:
            array = array.astype(np.float32)
        name = f"constant_{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(array, name))
        return name
