"""Ops whose decomposition is views around one operation, which a QDQ unit can run on integers.

Left to the core's expansion, the steps in between would have no encodings, and run in float.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, islice

from ort_core.provider import BuildContext, Node, TensorType, Unsupported, Value
from ort_core.provider.op_tables import bind_attributes
from ort_core.provider.shapes import reduced_axes
from ort_qnn.builders.matrices import matmul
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
    steps = [part for part in parts if not part.is_op(*_MOVES)]
    is_product = [step.op_type for step in steps] == ["Mul", "ReduceSum"]
    if len(steps) > 1 and not (is_product and steps[1].input(0) is steps[0].output):
        raise Unsupported("it takes several operations")
    tensors = dict(zip(inputs, operands, strict=True))
    for part in parts:
        if is_product and part in steps:
            if part is steps[1]:
                a, b = (tensors[value] for value in steps[0].reads)
                y = _contracted(g, a, b, reduced_axes(part))
                tensors[part.output] = g.reshape(y, part.output.fixed_shape)
            continue
        if (lower := ops.lowerings.find(part)) is None:
            raise Unsupported(f"QNN has no {part.op_type}")
        given = (tensors.get(value) or Tensor.of(value.array) for value in part.reads)
        shape = part.output.fixed_shape
        keywords = bind_attributes(lower, part, shape=shape, context=context)
        tensors[part.output] = g.reshape(lower(g, *given, **keywords), shape)
    return tensors[output]


def _contracted(g: Emitter, a: Tensor, b: Tensor, inner: Sequence[int]) -> Tensor:
    """The sums of `a * b` along `inner`, as one product of matrices."""
    if a.rank != b.rank or any(a.shape[axis] != b.shape[axis] for axis in inner):
        raise Unsupported("it takes several operations")
    kept = [axis for axis in range(a.rank) if axis not in inner]
    batch = [axis for axis in kept if a.shape[axis] == b.shape[axis]]
    rows, columns = ([i for i in kept if i not in batch and x.shape[i] > 1] for x in (a, b))

    def matrices(x: Tensor, unused: Sequence[int], *groups: Sequence[int]) -> Tensor:
        x = g.transpose(x, [*unused, *chain(*groups)])
        sizes = iter(x.shape[len(unused) :])
        shape = [math.prod(islice(sizes, len(group))) for group in groups]
        return g.reshape(x, shape[not batch :])

    y = matmul(
        g, matrices(a, columns, batch, rows, inner), matrices(b, rows, batch, inner, columns)
    )
    order = [*batch, *rows, *columns]
    y = g.reshape(y, [max(a.shape[axis], b.shape[axis]) for axis in order])
    return g.transpose(y, [order.index(axis) for axis in kept])
