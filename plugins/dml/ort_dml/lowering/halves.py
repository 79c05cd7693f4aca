"""Which float16 nodes are computed in float32.

DirectML stores each result in its own type, and so would overflow in the middle of a spelled-out
norm, where onnxruntime's CPU provider does not. Ops whose results tend to outgrow float16 are
widened, and the arithmetic after them reads their results before those are rounded.
"""

from __future__ import annotations

from collections.abc import Sequence

from ort_core.provider import Node
from ort_dml.lowering.emitter import Emitter
from ort_dml.tensors import Tensor

# fmt: off
_WIDENED = (
    "CumSum", "Exp", "GlobalLpPool", "LpPool", "Pow", "ReduceL1", "ReduceL2", "ReduceLogSum",
    "ReduceProd", "ReduceSum", "ReduceSumSquare",
    # These are several operators, or have float32 parameters.
    "BatchNormalization", "Col2Im", "Expm1", "LRN", "Log1p", "LpNormalization", "Mean", "Mish",
    "QuantizeLinear", "Sum",
)
_FOLLOWING = (
    "Abs", "Add", "AveragePool", "Cast", "Clip", "Div", "GlobalAveragePool", "Log", "Max", "Min",
    "Mul", "Neg", "Reciprocal", "ReduceMax", "ReduceMean", "Sqrt", "Sub", "Where",
)
# fmt: on


def operands_for(
    emitter: Emitter, node: Node, operands: Sequence[Tensor | None]
) -> Sequence[Tensor | None]:
    is_square = node.is_op("Mul") and node.inputs[0] is node.inputs[1]
    follows = node.is_op(*_FOLLOWING) and any(t and t.buffer in emitter.unrounded for t in operands)
    if is_square or follows or node.is_op(*_WIDENED):
        return [tensor and emitter.widened(tensor) for tensor in operands]
    return operands
