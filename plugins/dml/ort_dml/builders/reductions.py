"""Reductions, scans and the softmax family."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ort_core.provider import DType, Node, Unsupported
from ort_core.provider.shapes import normal_axis, reduced_axes
from ort_dml import operators as dml
from ort_dml.builders.registry import FLOATS, MOVABLE, NUMBERS, lowers
from ort_dml.lowering.emitter import Emitter, constant
from ort_dml.tensors import BOOL, INT32, INT64, UINT32, Tensor

_FUNCTIONS = {
    "ReduceL1": dml.ReduceFunction.L1,
    "ReduceL2": dml.ReduceFunction.L2,
    "ReduceLogSum": dml.ReduceFunction.LOG_SUM,
    "ReduceLogSumExp": dml.ReduceFunction.LOG_SUM_EXP,
    "ReduceMax": dml.ReduceFunction.MAX,
    "ReduceMean": dml.ReduceFunction.AVERAGE,
    "ReduceMin": dml.ReduceFunction.MIN,
    "ReduceProd": dml.ReduceFunction.MULTIPLY,
    "ReduceSum": dml.ReduceFunction.SUM,
    "ReduceSumSquare": dml.ReduceFunction.SUM_SQUARE,
}
_SUMMED = (*FLOATS, INT32, INT64)


@lowers("ReduceL2", "ReduceLogSum", "ReduceLogSumExp")
@lowers("ReduceMean", types=(*FLOATS, INT32))
@lowers("ReduceL1", "ReduceProd", "ReduceSum", "ReduceSumSquare", types=_SUMMED)
@lowers("ReduceMax", "ReduceMin", types=MOVABLE)
def reduce_(emitter: Emitter, x: Tensor, _axes: Tensor | None = None, *, node: Node) -> Tensor:
    function, axes = _FUNCTIONS[node.op_type], reduced_axes(node)
    if not axes:
        x, axes = x.with_rank(x.rank + 1), [0]
    if function == dml.ReduceFunction.AVERAGE and x.dtype == INT32:
        y = _integer_mean(emitter, x, axes)
    else:
        y = emitter.reduce(function, x, axes)
    return emitter.reshape(y, node.output.fixed_shape)


def _integer_mean(emitter: Emitter, x: Tensor, axes: Sequence[int]) -> Tensor:
    """The sum may not fit, so quotients and remainders are summed apart."""
    length = math.prod(x.sizes[axis] for axis in axes)
    if length**2 >= 1 << 31:
        raise Unsupported(f"the mean of {length} integers may overflow on the way")

    def divided(y: Tensor) -> list[Tensor]:
        kinds = dml.ElementWiseDivide, dml.ElementWiseModulusTruncate
        return [emitter.map(kind, y, constant(length, INT32)) for kind in kinds]

    whole, rest = (emitter.reduce(dml.ReduceFunction.SUM, part, axes) for part in divided(x))
    carry, rest = divided(rest)
    whole = emitter.map(dml.ElementWiseAdd, whole, carry)
    # A remainder of the other sign takes the mean one step toward zero.
    sign, other = (emitter.map(dml.ElementWiseSign, part) for part in (whole, rest))
    step = emitter.map(dml.ElementWiseNegate, sign)
    is_opposed = emitter.map(dml.ElementWiseLogicalEquals, step, other, dtype=BOOL)
    nearer = emitter.map(dml.ElementWiseAdd, whole, step)
    return emitter.map(dml.ElementWiseIf, is_opposed, nearer, whole, dtype=INT32)


def _position(
    emitter: Emitter, x: Tensor, axis: int, dtype: DType, largest: bool, last: bool
) -> Tensor:
    output = emitter.new(dtype, [1 if a == axis else size for a, size in enumerate(x.sizes)])
    kind = dml.Argmax if largest else dml.Argmin
    return emitter.emit(kind(x, output, (axis,), dml.AxisDirection(last)))


@lowers("ArgMax", "ArgMin", types=(*NUMBERS, INT64))
def arg_extreme(
    emitter: Emitter, x: Tensor, *, node: Node, axis: int, select_last_index: int = 0
) -> Tensor:
    largest, last = node.op_type == "ArgMax", bool(select_last_index)
    positions = _position(emitter, x, axis % x.rank, INT64, largest, last)
    return emitter.reshape(positions, node.output.fixed_shape)


@lowers("TopK", types=(*NUMBERS, INT64), since=10)
def top_k(
    emitter: Emitter, x: Tensor, _k: Tensor, *, node: Node, axis: int, largest: int = 1
) -> list[Tensor]:
    sizes, direction = node.outputs[0].fixed_shape, dml.AxisDirection(bool(largest))
    values, indices = emitter.new(x.dtype, sizes), emitter.new(UINT32, sizes)
    emitter.emit(dml.TopK1(x, values, indices, axis % x.rank, sizes[axis], direction))
    return [values, emitter.cast(indices, INT64)]


@lowers("Hardmax", since=13)
def hardmax(emitter: Emitter, x: Tensor, *, axis: int) -> Tensor:
    axis %= x.rank
    first = _position(emitter, x, axis, INT32, largest=True, last=False)
    positions = constant(np.arange(x.sizes[axis]), INT32).along(axis, x.rank)
    is_first = emitter.map(dml.ElementWiseLogicalEquals, first, positions, dtype=BOOL)
    return emitter.cast(is_first, x.dtype)


@lowers("Softmax", "LogSoftmax", since=13)
def softmax(emitter: Emitter, x: Tensor, *, node: Node, axis: int) -> Tensor:
    kind = dml.ActivationSoftmax1 if node.op_type == "Softmax" else dml.ActivationLogSoftmax1
    return emitter.emit(kind(x, emitter.new(x.dtype, x.sizes, x.order), (axis % x.rank,)))


@lowers("CumSum", "CumProd", types=_SUMMED)
def scan(
    emitter: Emitter, x: Tensor, axis: Tensor, *, node: Node, exclusive: int, reverse: int
) -> Tensor:
    kind = dml.CumulativeSummation if node.op_type == "CumSum" else dml.CumulativeProduct
    output, direction = emitter.new(x.dtype, x.sizes, x.order), dml.AxisDirection(bool(reverse))
    along = normal_axis(axis.array().item(), x.rank)
    return emitter.emit(kind(x, output, along, direction, bool(exclusive)))
