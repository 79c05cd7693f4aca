"""What quantization needs to know of ONNX's ops."""

from __future__ import annotations

import math

import numpy as np

from ort_core.graph.nodes import Node, Value

RESHAPES = ("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")
SELECTIONS = (
    *RESHAPES,
    *("DepthToSpace", "Expand", "Gather", "GatherElements", "GatherND", "GlobalMaxPool"),
    *("MaxPool", "Pad", "ReduceMax", "ReduceMin", "Slice", "SpaceToDepth", "Split", "Tile"),
    "Transpose",
)
PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_ONE_OPERAND = (*SELECTIONS, "BatchNormalization", "Clip", "Pow", "Resize")
_BOUNDS = {
    **dict.fromkeys(("HardSigmoid", "Sigmoid", "Softmax"), (0.0, 1.0)),
    **dict.fromkeys(("Cos", "Sin", "Tanh"), (-1.0, 1.0)),
    "Gelu": (-0.171, math.inf),
    "HardSwish": (-0.375, math.inf),
    "Relu": (0.0, math.inf),
}


def is_real(value: Value) -> bool:
    return value.has_dtype and value.dtype == np.float32


def scalar(value: Value | None) -> float | None:
    if value is None or value.constant is None or value.constant.size != 1:
        return None
    return float(value.constant.item())


def operands(node: Node) -> list[Value]:
    """The floats that a node computes with. Parameters, such as Clip's bounds, are left out."""
    return list(filter(is_real, node.reads[:1] if node.is_op(*_ONE_OPERAND) else node.reads))


def has_weights(node: Node) -> bool:
    """Whether it is a product with constant weights and bias, in the form that `folding` gives."""
    if not node.is_op("Conv", "ConvTranspose", "Gemm"):
        return False
    x, *constants = node.reads
    if node.op_type == "Gemm" and node.attributes != GEMM_ATTRIBUTES:
        return False
    return (
        is_real(x)
        and x.constant is None
        and [value.constant is not None for value in constants] == [True, True]
        and constants[1].shape == (output_channels(node),)
    )


GEMM_ATTRIBUTES = {"alpha": 1.0, "beta": 1.0, "transA": 0, "transB": 1}


def output_channels(product: Node) -> int:
    shape = product.input(1).fixed_shape
    return shape[1] * product.attributes["group"] if product.is_op("ConvTranspose") else shape[0]


def rescaling(node: Node) -> float | None:
    """The factor between its output's scale and its input's, if the node needs no new rounding."""
    if node.is_op("Mul"):
        factor = scalar(node.input(1))
        return factor if factor and 0 < factor < math.inf else None
    if node.is_op("Resize"):
        return 1.0 if node.attributes["mode"] != "cubic" else None
    return 1.0 if node.is_op(*SELECTIONS) else None


def output_bounds(node: Node | None) -> tuple[float, float]:
    if node and node.is_op("Clip"):
        low, high = (scalar(node.optional_input(index)) for index in (1, 2))
        return -math.inf if low is None else low, math.inf if high is None else high
    return _BOUNDS.get(node.op_type if node else "", (-math.inf, math.inf))
