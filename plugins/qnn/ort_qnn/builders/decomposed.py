"""Ops whose decomposition is views around one operation, which a QDQ unit can run on integers.

Left to the core's expansion, the steps in between would have no encodings, and run in float.
"""

from __future__ import annotations

from dataclasses import replace

from ort_core.provider import BuildContext, Node, TensorType, Unsupported, Value
from ort_core.provider.op_tables import bind_attributes
from ort_qnn.builders.registry import ops
from ort_qnn.network.dtypes import FLOAT32
from ort_qnn.network.emitter import Emitter
from ort_qnn.network.ops import Tensor

_MOVES = ("Identity", "Reshape", "Slice", "Squeeze", "Transpose")


@ops.lowering("Einsum")
def decomposed(g: Emitter, *operands: Tensor, node: Node, context: BuildContext) -> Tensor:
    from ort_core.provider.decompositions import expand  # imports onnx

    inputs = tuple(Value("x", TensorType(FLOAT32, x.shape)) for x in operands)
    output = Value("y", TensorType(FLOAT32, node.output.shape))
    parts = expand(replace(node, domain="", inputs=inputs, outputs=(output,)), context.fold) or []
    if sum(not part.is_op(*_MOVES) for part in parts) > 1:
        raise Unsupported("it takes several operations")
    tensors = dict(zip(inputs, operands, strict=True))
    for part in parts:
        if (lower := ops.lowerings.find(part)) is None:
            raise Unsupported(f"QNN has no {part.op_type}")
        given = (tensors.get(value) or Tensor.of(value.array) for value in part.reads)
        shape = part.output.fixed_shape
        keywords = bind_attributes(lower, part, shape=shape, context=context)
        tensors[part.output] = g.reshape(lower(g, *given, **keywords), shape)
    return tensors[output]
