"""The kernel for all operators that work element by element."""

from __future__ import annotations

from collections.abc import Iterator

from ort_dml import operators as dml
from ort_dml.lowering.emitter import constant
from ort_dml.tensors import INT32, Tensor
from ort_dml.webgpu.kernels.formulas import applied
from ort_dml.webgpu.kernels.table import dispatches, simplified
from ort_dml.webgpu.shader import Dispatch, Lanes, Shader
from ort_dml.webgpu.tuning import Tuning

_ABSENT_ZERO_POINT = constant(0, INT32)


@dispatches.register
def elementwise(
    operator: dml.ElementWise | dml.BatchNormalization, tuning: Tuning
) -> Iterator[Dispatch]:
    output = operator.writes[0]
    inputs = [(tensor or _ABSENT_ZERO_POINT).broadcast(output.sizes) for tensor in operator.inputs]
    output, *inputs = simplified([output, *inputs], output.order)
    shader, lanes = Shader(tuning), Lanes.of(output, [output.rank - 1], *inputs)
    grid = shader.grid(output.sizes, lanes)
    operands = [shader.load(tensor, grid.at, lanes) for tensor in inputs]
    value = applied(shader, operator, operands, [tensor.dtype for tensor in inputs], lanes.width)
    yield shader.each(grid.count, f"{grid.code}\n{shader.store(output, grid.at, value, lanes)}")


def copied(source: Tensor, target: Tensor, tuning: Tuning) -> Iterator[Dispatch]:
    """Either may be a view of a part of its buffer."""
    return elementwise(dml.ElementWiseIdentity(source, target), tuning)
