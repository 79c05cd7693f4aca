"""Ops that work along axes: reductions, softmax, running sums and top values."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ort_core.provider import Node, Unsupported
from ort_core.provider.qdq import Quantization
from ort_core.provider.shapes import reduced_axes
from ort_qnn.builders.functions import exponential
from ort_qnn.builders.indexing import in_usual_rank
from ort_qnn.builders.registry import ops
from ort_qnn.network.dtypes import FLOAT32, INT32, LARGEST, SATURATED, SMALLEST_NORMAL, TINY
from ort_qnn.network.emitter import Emitter
from ort_qnn.network.ops import USUAL_RANK, Op, Tensor

_SHORT_SUM = 16  # the HTP keeps a running sum in 16 bits, where 2048 + 1 is 2048


def reduced(g: Emitter, op_type: str, x: Tensor, axes: Sequence[int]) -> Tensor:
    """The result keeps the reduced axes."""
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    axes = [axis for axis in axes if x.shape[axis] > 1]  # the HTP can go wrong on the others
    if not axes:
        return x
    if op_type == "ReduceSum" and not x.is_real:  # which the HTP would add up in float32
        return _by_halves(g, "Add", x, axes)[-1]
    # The HTP takes no higher rank, and gives wrong numbers across a batch of quantized images.
    if x.rank < USUAL_RANK or (x.rank == USUAL_RANK and shape[0] == x.shape[0]):
        return g.compute(op_type, [x], shape, axes=list(axes), keep_dims=True)
    rows = g.transpose(x, sorted(range(x.rank), key=lambda axis: axis in axes))
    rows = g.reshape(rows, (math.prod(shape), x.size // math.prod(shape)))
    return g.reshape(reduced(g, op_type, rows, [1]), shape)


def _by_halves(g: Emitter, name: str, x: Tensor, axes: Sequence[int]) -> list[Tensor]:
    """`x`, and what is left each time that its halves are combined, down to one element."""
    stages = [x]
    for axis in axes:
        while (size := x.shape[axis]) > 1:
            half = size // 2
            halves = (g.slice(x, {axis: range(start, start + half)}) for start in (0, half))
            odd = [g.slice(x, {axis: range(size - 1, size)})] if size % 2 else []
            stages.append(x := g.concat([g.binary(name, *halves), *odd], axis))
    return stages


@ops.lowering("ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum", since=13)
def reduce(g: Emitter, x: Tensor, *_: Tensor | None, node: Node) -> Tensor:
    return reduced(g, node.op_type, x, reduced_axes(node))


def scaled_squares(
    g: Emitter, x: Tensor, axes: Sequence[int], least: float = 0
) -> tuple[Tensor, Tensor]:
    """A `unit` of at least `least`, and the mean of `(x / unit) ** 2`.

    In 16 bits the square of 256 overflows, and that of 0.0002 is 0. With the largest element for a
    unit the mean of a long row could still vanish, so the unit is less than that.
    """
    count = math.prod(x.shape[axis] for axis in axes)
    peak = reduced(g, "ReduceMax", g.unary("Abs", x), axes)
    unit = g.binary("Multiply", peak, 1 / np.clip(math.sqrt(count), 8, 128))
    unit = g.clipped(unit, max(least, SMALLEST_NORMAL), LARGEST)
    ratios = g.binary("Divide", x, unit)
    return unit, reduced(g, "ReduceMean", g.binary("Multiply", ratios, ratios), axes)


@ops.lowering("ReduceL2", since=18)
def reduce_l2(g: Emitter, x: Tensor, *_: Tensor | None, node: Node) -> Tensor:
    unit, mean = scaled_squares(g, x, reduced_axes(node))
    root = g.binary("Multiply", g.unary("SquareRoot", mean), math.sqrt(x.size // mean.size))
    return g.binary("Multiply", root, unit)


@ops.lowering("ReduceLogSumExp", since=18)
def reduce_log_sum_exp(g: Emitter, x: Tensor, *_: Tensor | None, node: Node) -> Tensor:
    return g.binary("Add", *_peak_and_excess(g, x, reduced_axes(node)))


def _peak_and_excess(g: Emitter, x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The largest element, and by how much `log(sum(exp(x)))` exceeds it."""
    peak = reduced(g, "ReduceMax", x, axes)
    terms, shift = exponential(g, g.binary("Subtract", x, peak)), 0.0
    if x.size // peak.size > LARGEST:
        terms, shift = g.binary("Multiply", terms, 2**-7), math.log(2**7)
    excess = g.unary("Log", reduced(g, "ReduceSum", terms, axes))
    return peak, g.binary("Add", excess, shift) if shift else excess


@ops.lowering("ReduceProd", since=18)
def reduce_product(g: Emitter, x: Tensor, *_: Tensor | None, node: Node) -> Tensor:
    """The HTP has no such op."""
    if node.domain:  # a QDQ unit, whose quantizer would hide the infinities below
        raise Unsupported("the HTP has no quantized ReduceProd")
    axes = reduced_axes(node)
    *stages, y = _by_halves(g, "Multiply", x, axes)
    if len(stages) < 2 or not g.is_half(y):
        return y
    return g.select(_leaves_range(g, stages, axes), g.constant(np.inf, y), y)


def _leaves_range(g: Emitter, stages: Sequence[Tensor], axes: Sequence[int]) -> Tensor:
    """Whether a partial product overflowed, or vanished where others would have brought it back."""
    sizes = [g.clipped(g.unary("Abs", x), 0.0, LARGEST) for x in stages]
    peak, least = (
        reduced(g, name, g.concat([reduced(g, name, x, axes) for x in sizes[1:]], axes[0]), axes)
        for name in ("ReduceMax", "ReduceMin")
    )
    vanished = g.binary("And", g.compare("Less", least, TINY), g.compare("Greater", peak, 1))
    is_lost = g.binary("Or", vanished, g.compare("Greater", peak, SATURATED))
    return g.binary(
        "And", is_lost, g.compare("Greater", reduced(g, "ReduceMin", sizes[0], axes), 0)
    )


@ops.lowering("ArgMax", "ArgMin")
def arg_extreme(
    g: Emitter, x: Tensor, *, axis: int, select_last_index: int = 0, node: Node
) -> Tensor:
    x, axis = in_usual_rank(g, x, axis)
    size, shape = x.shape[axis], (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    if select_last_index:
        x = g.slice(x, {axis: range(size)[::-1]})
    found = g.emit(node.op_type.title(), [x], Tensor(INT32, shape), axis=axis, keep_dims=True)
    return g.binary("Subtract", g.constant(size - 1, found), found) if select_last_index else found


def _axis_last(g: Emitter, x: Tensor, axis: int) -> tuple[Tensor, int]:
    """`x` with `axis` moved last, and where to move it back to."""
    x, axis = in_usual_rank(g, x, axis)
    return g.move_axis(x, axis, -1), axis


@ops.lowering("Softmax", "LogSoftmax", since=13)
def softmax(
    g: Emitter,
    x: Tensor,
    *,
    axis: int,
    beta: float = 1.0,
    zeroes_hidden_rows: bool = False,
    node: Node,
) -> Tensor:
    if zeroes_hidden_rows and not x.encoding:
        lowest = -LARGEST if g.is_half(x) else float(np.finfo(x.dtype).min)
        peak = reduced(g, "ReduceMax", x, [axis % x.rank])
        if g.is_half(x):  # where a comparison takes an infinity for NaN
            peak = g.clipped(peak, lowest, 0.0)
        is_seen = g.compare("Greater" if g.is_half(x) else "GreaterEqual", peak, lowest)
        return g.select(is_seen, softmax(g, x, axis=axis, node=node), 0)
    if x.shape[axis] == 1 and node.op_type == "LogSoftmax":  # which the HTP gets wrong
        return g.binary("Subtract", x, x)
    out = g.result_encoding
    if node.op_type == "LogSoftmax" and g.is_half(x):  # the HTP's own fails for a wide range
        peak, excess = _peak_and_excess(g, x, [axis % x.rank])
        return g.binary("Subtract", g.binary("Subtract", x, peak), excess)
    x, axis = _axis_last(g, x, axis)
    if node.op_type == "Softmax" and out and out.zero_point:  # which the HTP gets wrong
        if out.dtype.itemsize == 1 and out.scale < 2**-10:
            raise Unsupported("the HTP's 8-bit Softmax is too coarse for so small a range")
        step = np.array(0.5 ** (8 * out.dtype.itemsize), FLOAT32)
        g.result_encoding = Quantization(step, np.zeros((), out.dtype))
    return g.move_axis(g.compute(node.op_type, [x], x.shape, axis=x.rank - 1, beta=beta), -1, axis)


@ops.lowering("TopK", since=10)
def top_k(
    g: Emitter, x: Tensor, k: Tensor, *, axis: int, largest: int = 1, backend: str
) -> list[Tensor]:
    x, axis = _axis_last(g, x, axis)
    x, size = x if largest else g.unary("Neg", x), x.shape[-1]
    if backend == "htp":  # of equal values it takes the last, and ONNX the first
        x = g.slice(x, {x.rank - 1: range(size)[::-1]})
    shape = (*x.shape[:-1], int(k.array.item()))
    values, indices = Tensor(x.dtype, shape, x.encoding), Tensor(INT32, shape)
    g.add(Op("TopK", (x,), (values, indices), {"k": shape[-1]}, g.origin))
    if backend == "htp":
        indices = g.binary("Subtract", g.constant(size - 1, indices), indices)
    values = values if largest else g.unary("Neg", values)
    return [g.move_axis(y, -1, axis) for y in (values, indices)]


@ops.lowering("CumSum")
def running_sum(g: Emitter, x: Tensor, along: Tensor, *, exclusive: int, reverse: int) -> Tensor:
    """The library accepts its own `exclusive` and `reverse` for floats, and then cannot compile."""
    if not -x.rank <= along.array.item() < x.rank:
        raise Unsupported(f"axis {along.array.item()} is out of range for rank {x.rank}")
    if x.encoding:
        raise Unsupported("the HTP's quantized CumulativeSum gives wrong numbers")
    x, axis = in_usual_rank(g, x, int(along.array.item()))
    size = x.shape[axis]
    order = {axis: range(size)[:: -1 if reverse else 1]}
    x = g.slice(x, order)
    if exclusive:
        x = _shifted(g, x, axis, 1)
    # Of plain integers the HTP gets wide rows wrong.
    if g.has_16_bit_floats and (size > _SHORT_SUM or not x.is_real):
        for step in (2**power for power in range((size - 1).bit_length())):
            x = g.binary("Add", x, _shifted(g, x, axis, step))
    else:
        x = g.compute("CumulativeSum", [x], x.shape, axis=axis, exclusive=False, reverse=False)
    return g.slice(x, order)


def _shifted(g: Emitter, x: Tensor, axis: int, step: int) -> Tensor:
    zeros = g.constant(np.zeros((*x.shape[:axis], step, *x.shape[axis + 1 :])), x)
    return g.slice(g.concat([zeros, x], axis), {axis: range(x.shape[axis])})
