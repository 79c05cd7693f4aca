"""Convolutions, and the choice of a method for each."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ort_core.provider import Array, Unsupported, Value
from ort_core.provider import expr as e
from ort_core.provider.shapes import Dim, Shape, Window, ceil_div, product
from ort_cpu.codegen.primitives import total
from ort_cpu.codegen.values import F32, I8, I32
from ort_cpu.kernels.plain_sums import MOST_ADDITIONS, PADDING
from ort_cpu.translation.bfloat16 import narrowed
from ort_cpu.translation.integers import (
    as_signed,
    as_unsigned,
    dequantized,
    float_weights,
    rescaled,
)
from ort_cpu.translation.products import less_zero_point
from ort_cpu.translation.stencils import stencil
from ort_cpu.translation.translator import Translator, translations
from ort_cpu.translation.windows import (
    channels_last,
    node_windows,
    reaching,
    stays_planar,
    with_padding,
)
from ort_cpu.translation.winograd_choice import choose_method, compact_from, mixes

_EXACT_TAPS = 2**24 // (255 * 128)  # so many 8-bit products sum exactly in float32


def with_bias(t: Translator, y: Value, bias: Value | None) -> Value:
    return t.loop(e.add, y, t.along(bias, 1, y.rank)) if bias else y


@translations.register("Conv")
def conv(t: Translator, x: Value, w: Value, bias: Value | None = None, *, group: int) -> Value:
    if x.dtype != F32:
        raise Unsupported(f"it convolves {x.dtype}")
    inputs, filters = dequantized(t, x, None), dequantized(t, w, 0)
    if inputs and filters and filters.integers.constant is not None:
        weights, zero_point = as_signed(filters.integers.constant, filters.zero_point)
        if not zero_point.any():
            sums = integer_conv(t, inputs.integers, t.constant(inputs.zero_point), weights, group)
            return with_bias(t, rescaled(t, sums, inputs, filters, 1), bias)
    if w.dtype != F32:
        raise Unsupported(f"its weights are {w.dtype}")
    axes = node_windows(t, x, w.fixed_shape[2:])
    if (floats := float_weights(t, w)) is not None:
        return with_bias(t, convolve(t, x, floats, axes, group, bias), bias)
    padded = with_padding(t, x, axes, t.constant(0, F32))
    return with_bias(t, direct_conv(t, padded, w, axes, group), bias)


def direct_conv(
    t: Translator,
    padded: Value,
    w: Value,
    axes: Sequence[Window[Dim]],
    group: int,
    are_padded: bool = False,
) -> Value:
    """The direct way: the windows are the rows of a matrix product."""
    (filters, depth, *_), inputs = w.fixed_shape, [padded]
    if w.constant is None:
        split = t.reshape(w, (group, filters // group, depth, math.prod(w.fixed_shape[2:])))
        shape: Shape = (group, math.prod(w.fixed_shape[1:]), filters // group)
        inputs.append(t.reshape(t.transpose(split, (0, 3, 2, 1)), shape))
    shape = (padded.shape[0], filters, *(axis.output for axis in axes))
    attributes = {
        "weights": w.constant,
        "axes": tuple(axes),
        "group": group,
        "are_padded": are_padded,
    }
    return t.fusible("Conv", inputs, I32 if w.dtype == I8 else F32, shape, **attributes)


def convolve(
    t: Translator,
    x: Value,
    weights: Array,
    axes: list[Window[Dim]],
    group: int,
    bias: Value | None,
    are_padded: bool = False,
) -> Value:
    """Without adding the `bias`. If the filters `are_padded`, it is with `PADDING`."""
    shape, zero = (x.shape[0], len(weights), *(axis.output for axis in axes)), t.constant(0, F32)
    is_depthwise = group == len(weights) > 1 and weights.shape[1] == 1
    if is_depthwise and weights[0].size <= MOST_ADDITIONS and not are_padded:
        return stencil(t, x, axes, zero, total, weights)
    is_pointwise = all((a.kernel, a.stride, a.before, a.after) == (1, 1, 0, 0) for a in axes)
    if group == 1 and is_pointwise and stays_planar(t, x):
        planes = t.reshape(x, (*x.shape[:2], product(x.shape[2:])))
        matrix = t.constant(weights.reshape(weights.shape[:2]))
        return t.reshape(
            t.fusible("MatMul", [matrix, planes], F32, (*shape[:2], planes.shape[2])), shape
        )
    if group == 1 and (count := _outputs_together(t, weights, axes[-1])) > 1:
        return _convolve_together(t, x, weights if are_padded else unmarked(weights), axes, count)
    is_compact = weights.nbytes >= t.whole.once(compact_from)
    method = choose_method(weights[: len(weights) // group], axes, is_compact)
    if method and mixes(weights):
        padded = with_padding(t, x, reaching(axes, method.reaches(axes)), zero)
        biases = bias.constant if bias else None
        return t.fusible(
            "Winograd",
            [padded],
            F32,
            shape,
            weights=weights,
            biases=np.zeros(len(weights), F32) if biases is None else biases,
            method=method,
            axes=tuple(axes),
            group=group,
            are_padded=are_padded,
        )
    if not are_padded:
        x, weights = narrowed(t, x, weights, weights.shape[1])
    padded = with_padding(t, x, axes, t.constant(0, x.dtype))
    return direct_conv(t, padded, t.constant(weights), axes, group, are_padded)


def unmarked(weights: Array) -> Array:
    """With no zero that would pass for `PADDING`."""
    return np.where(weights == 0, np.float32(0), weights)


def _outputs_together(t: Translator, weights: Array, last: Window[Dim]) -> int:
    """How many neighbouring outputs should share a vector that the filters alone leave empty."""
    count = t.target.lanes // len(weights)
    is_long = not isinstance(last.output, int) or last.output >= 4 * count
    widened = last.span + (count - 1) * last.stride
    return count if is_long and 2 * widened <= count * last.kernel else 1


def _convolve_together(
    t: Translator, x: Value, weights: Array, axes: list[Window[Dim]], count: int
) -> Value:
    """A convolution with `count` shifted copies of the filters, and as many times the stride."""
    *outer, last = axes
    wide = np.full(
        (count, *weights.shape[:-1], last.span + (count - 1) * last.stride), PADDING, F32
    )
    for number, shifted in enumerate(wide):
        shifted[..., number * last.stride :][..., : last.span : last.dilation] = weights
    steps = ceil_div(last.output, count)
    widened = replace(last, kernel=wide.shape[-1], dilation=1, stride=last.stride * count)
    axes = [*outer, replace(widened, output=steps)]
    padded = with_padding(t, x, reaching(axes), t.constant(0, F32))
    sizes, rank = [axis.output for axis in outer], len(axes)
    y = direct_conv(
        t, padded, t.constant(wide.reshape(-1, *wide.shape[2:])), axes, 1, are_padded=True
    )
    y = t.reshape(
        t.transpose(y, channels_last(x.rank)), (x.shape[0], *sizes, steps * count, len(weights))
    )
    return t.transpose(t.slice(y, rank, 0, last.output), (0, rank + 1, *range(1, rank + 1)))


def integer_conv(t: Translator, x: Value, zero_point: Value, weights: Array, group: int) -> Value:
    x, zero_point = as_unsigned(t, x), as_unsigned(t, zero_point)
    axes = node_windows(t, x, weights.shape[2:])
    if group == len(weights) > 1 and weights.shape[1] == 1 and weights[0].size <= _EXACT_TAPS:
        sums = t.cast(stencil(t, x, axes, zero_point, total, weights.astype(F32)), I32)
    else:
        padded = with_padding(t, x, axes, zero_point)
        sums = direct_conv(t, padded, t.constant(weights), axes, group)
    weight_sums = t.constant(weights.reshape(len(weights), -1).sum(1, dtype=I32))
    return less_zero_point(t, sums, zero_point, t.along(weight_sums, 1, x.rank))
