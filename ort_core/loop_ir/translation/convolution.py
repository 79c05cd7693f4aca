"""Convolutions: of floats, and of the integers behind quantized floats."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ort_core.errors import Unsupported
from ort_core.expressions import expr as e
from ort_core.graph.dims import Dim
from ort_core.graph.nodes import Value
from ort_core.graph.types import Array
from ort_core.graph.windows import Window
from ort_core.loop_ir.dtypes import F32, I32
from ort_core.loop_ir.ops import MOST_ADDITIONS, Convolution, IntegerConvolution
from ort_core.loop_ir.primitives import reduce_sum
from ort_core.loop_ir.translation.integers import (
    as_signed,
    dequantized,
    float_weights,
    require_bytes,
    rescaled,
)
from ort_core.loop_ir.translation.stencils import stencil
from ort_core.loop_ir.translation.translator import Translator, translations
from ort_core.loop_ir.translation.windows import node_windows


def with_bias(t: Translator, y: Value, bias: Value | None) -> Value:
    return t.loop(e.add, y, t.along(bias, 1, y.rank)) if bias else y


def require_filters(w: Value) -> None:
    if 0 in w.shape:
        raise Unsupported("it has no filters, or no channels")


@translations.register("Conv")
def conv(t: Translator, x: Value, w: Value, bias: Value | None = None, *, group: int) -> Value:
    if x.dtype != F32:
        raise Unsupported(f"it convolves {x.dtype}")
    require_filters(w)
    inputs, filters = dequantized(t, x, None), dequantized(t, w, 0)
    if inputs and filters and filters.integers.constant is not None:
        weights, zero_point = as_signed(filters.integers.constant, filters.quantization.zero_point)
        if not zero_point.any():
            sums = integer_conv(
                t, inputs.integers, t.constant(inputs.quantization.zero_point), weights, group
            )
            return with_bias(t, rescaled(t, sums, inputs, filters, 1), bias)
    if w.dtype != F32:
        raise Unsupported(f"its weights are {w.dtype}")
    if (floats := float_weights(t, w)) is None:
        return with_bias(t, convolve_computed(t, x, w, group), bias)
    axes = node_windows(t, x, floats.shape[2:])
    return with_bias(t, convolve(t, x, floats, axes, group, bias), bias)


def convolve_computed(t: Translator, x: Value, w: Value, group: int) -> Value:
    """With filters that a run gives."""
    count, depth, *kernel = w.fixed_shape
    axes = node_windows(t, x, kernel)
    split = t.reshape(w, (group, count // group, depth, math.prod(kernel)))
    by_tap = t.transpose(split, (0, 3, 2, 1))
    matrices = t.reshape(by_tap, (group, depth * math.prod(kernel), count // group))
    shape = (x.shape[0], count, *(axis.output for axis in axes))
    return t.emit(Convolution(None, axes, group), [x, matrices], x.dtype, shape)


def convolve(
    t: Translator,
    x: Value,
    weights: Array,
    axes: Sequence[Window[Dim]],
    group: int,
    bias: Value | None,
    are_padded: bool = False,
) -> Value:
    """Without adding the `bias`."""
    is_depthwise = group == len(weights) > 1 and weights.shape[1] == 1
    if is_depthwise and weights[0].size <= MOST_ADDITIONS and not are_padded:
        return stencil(t, x, axes, reduce_sum, weights)
    op = Convolution(weights, tuple(axes), group, are_padded, bias.constant if bias else None)
    return t.emit(op, [x], F32, (x.shape[0], len(weights), *(axis.output for axis in axes)))


def unmarked(weights: Array) -> Array:
    """With no zero that would pass for an `ABSENT_TAP`."""
    return np.where(weights == 0, np.float32(0), weights)


def integer_conv(t: Translator, x: Value, zero_point: Value, weights: Array, group: int) -> Value:
    require_bytes(x, zero_point)
    axes = node_windows(t, x, weights.shape[2:])
    shape = (x.shape[0], len(weights), *(axis.output for axis in axes))
    return t.emit(IntegerConvolution(weights, axes, group), [x, zero_point], I32, shape)
