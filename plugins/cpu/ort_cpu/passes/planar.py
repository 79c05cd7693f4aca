"""Windows in ONNX's own layout, where moving the channels last would cost more than it gains."""

from __future__ import annotations

import math
from functools import reduce

from ort_core.provider import Expr, Node, Value
from ort_core.provider import expr as e
from ort_core.provider.loops import (
    BatchMatMul,
    Convolution,
    Instruction,
    LoopNest,
    Rewriter,
    Stencil,
    fma,
    is_a,
    reduce_sum,
)
from ort_core.provider.shapes import product
from ort_cpu.codegen.values import F32
from ort_cpu.passes.padding import fill_of, padded

_MAX_TAPS = 16


def planar_convolution(b: Rewriter, op: Convolution, x: Value, *_: Value) -> Value | None:
    """A pointwise one is a matrix times each image's planes."""
    is_pointwise = all((a.kernel, a.stride, a.before, a.after) == (1, 1, 0, 0) for a in op.axes)
    if op.weights is None or x.dtype != F32 or op.group > 1 or not is_pointwise:
        return None
    if not _stands_alone(b, x):
        return None
    planes = b.reshape(x, (*x.shape[:2], product(x.shape[2:])))
    matrix = b.constant(op.weights.reshape(op.weights.shape[:2]))
    y = b.emit(BatchMatMul(), [matrix, planes], F32, (*b.shape[:2], planes.shape[2]))
    return b.reshape(y, b.shape)


def planar_stencil(
    b: Rewriter, op: Stencil, x: Value, fill: Value | None = None, *, lanes: int
) -> Value | None:
    """A small one is a loop over a slice for each tap."""
    has_few_channels = isinstance(x.shape[1], int) and 4 * x.shape[1] <= lanes
    is_small = math.prod(axis.kernel for axis in op.axes) <= _MAX_TAPS and op.axes[-1].stride <= 2
    if not (is_small and (has_few_channels or _stands_alone(b, x))):
        return None
    taps = [padded(b, x, op.axes, fill_of(b, op, x, fill), tuple(range(x.rank)))[0]]
    for number, axis in enumerate(op.axes, 2):
        starts = range(0, axis.span, axis.dilation)
        taps = [b.slice(tap, number, n, axis.output, axis.stride) for tap in taps for n in starts]
    if op.weights is None:
        combine = e.add if op.reduction.primitive == reduce_sum else e.maximum
        return b.loop(lambda *taps: reduce(combine, taps), *taps)

    def weighted_sum(*operands: Expr) -> Expr:
        first, *others = zip(
            (tap.astype(F32) for tap in operands[: len(taps)]), operands[len(taps) :], strict=True
        )
        return reduce(lambda so_far, pair: fma(*pair, so_far), others, e.multiply(*first))

    by_tap = op.weights.reshape(len(op.weights), -1).T
    return b.loop(weighted_sum, *taps, *(b.along(b.constant(tap), 1, x.rank) for tap in by_tap))


def _stands_alone(b: Rewriter, x: Value) -> bool:
    """Whether it goes from an input to an output or to the array tier, but for its activations."""
    if x not in b.graph.inputs:
        return False
    y = b.source.output
    while (user := b.graph.only_consumer(y)) and _is_activation(user, b.source):
        y = user.output
    return b.graph.is_output(y) or not (user is None or isinstance(user, Instruction))


def _is_activation(node: Node, source: Node) -> bool:
    if not is_a(node, LoopNest) or node.op.axes:
        return False
    return node.name == source.name or sum(value.constant is None for value in node.reads) == 1
