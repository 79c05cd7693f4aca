"""Integer products as uint8 by int8, which is what CPUs multiply, less the zero points' terms."""

from __future__ import annotations

import numpy as np

from ort_core.provider import Value
from ort_core.provider.expr import variable
from ort_core.provider.loops import (
    Convolution,
    Dense,
    IntegerConvolution,
    IntegerDense,
    Rewriter,
    Stencil,
    reduce_sum,
)
from ort_cpu.codegen.values import F32, I32, U8
from ort_cpu.passes.padding import padded

_EXACT_TAPS = 2**24 // (255 * 128)  # so many 8-bit products sum exactly in float32


def unsigned_dense(b: Rewriter, op: IntegerDense, a: Value, zero_point: Value) -> Value:
    a, zero_point, weights = _as_unsigned(b, a), _as_unsigned(b, zero_point), op.weights
    column_sums = b.constant(weights.sum(0, dtype=I32) - len(weights) * op.zero_points, I32)
    sums = _less_zero_point(b, b.emit(Dense(weights), [a], I32, b.shape), zero_point, column_sums)
    if not op.zero_points.any():
        return sums
    row_sums = b.loop(lambda a: reduce_sum(a.astype(I32)), a, axes=[a.rank - 1], reduces=True)
    return b.loop(lambda y, r, z: y - r * z, sums, row_sums, b.constant(op.zero_points.reshape(-1)))


def unsigned_convolution(b: Rewriter, op: IntegerConvolution, x: Value, zero_point: Value) -> Value:
    x, zero_point, weights = _as_unsigned(b, x), _as_unsigned(b, zero_point), op.weights
    if op.group == len(weights) > 1 and weights.shape[1] == 1 and weights[0].size <= _EXACT_TAPS:
        stencil = Stencil(reduce_sum(variable(0, F32)), op.axes, weights.astype(F32))
        sums = b.cast(b.emit(stencil, [x, zero_point], F32, b.shape), I32)
    else:
        x, axes = padded(b, x, op.axes, zero_point)
        sums = b.emit(Convolution(weights, axes, op.group), [x], I32, b.shape)
    weight_sums = b.constant(weights.reshape(len(weights), -1).sum(1, dtype=I32))
    return _less_zero_point(b, sums, zero_point, b.along(weight_sums, 1, x.rank))


def _as_unsigned(b: Rewriter, x: Value) -> Value:
    """int8 values moved up by 128, which changes no difference between them."""
    if x.dtype == U8:
        return x
    if x.constant is not None:
        return b.constant(x.constant.view(U8) ^ np.uint8(128))
    return b.loop(lambda x: x.astype(U8) ^ 128, x)


def _less_zero_point(b: Rewriter, sums: Value, zero_point: Value, weight_sums: Value) -> Value:
    if zero_point.constant is None:
        offsets = b.loop(lambda w, z: w * z.astype(I32), weight_sums, zero_point)
    elif zero_point.constant == 0:
        return sums
    else:
        offsets = b.constant(weight_sums.array * zero_point.constant.astype(I32))
    return b.loop(lambda y, offset: y - offset, sums, offsets)
