"""Windows that slide over each channel on its own: pools, and depthwise convolutions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from ort_core.provider import Array, Expr, Unsupported, Value
from ort_core.provider import expr as e
from ort_core.provider.expr import Primitive
from ort_core.provider.shapes import Dim, Window
from ort_cpu.array.precision import SHORT_SUM
from ort_cpu.codegen.primitives import fma, highest, total
from ort_cpu.codegen.values import F32, F64
from ort_cpu.translation.integers import dequantized
from ort_cpu.translation.translator import Translator, translations
from ort_cpu.translation.windows import node_windows, overhangs, stays_planar, with_padding

_MAX_FREE_SPAN = 256
_MAX_PLANAR_TAPS = 16


def stencil(
    t: Translator,
    x: Value,
    axes: Sequence[Window[Dim]],
    fill: Value,
    reducer: Primitive,
    weights: Array | None = None,
) -> Value:
    shape, kernel = (*x.shape[:2], *(axis.output for axis in axes)), [axis.kernel for axis in axes]
    dtype = x.dtype if weights is None else F32
    if reducer == total and weights is None and math.prod(kernel) > SHORT_SUM:
        dtype = F64
    has_few_channels = isinstance(x.shape[1], int) and 4 * x.shape[1] <= t.target.lanes
    is_small = math.prod(kernel) <= _MAX_PLANAR_TAPS and axes[-1].stride <= 2
    if not (is_small and (has_few_channels or stays_planar(t, x))):
        attributes = {
            "reduction": reducer(e.variable(0, dtype)),
            "axes": tuple(axes),
            "weights": weights,
        }
        return t.fusible("Stencil", [with_padding(t, x, axes, fill)], dtype, shape, **attributes)
    taps = [with_padding(t, x, axes, fill, tuple(range(x.rank)))]
    for number, axis in enumerate(axes, 2):
        starts = range(0, axis.span, axis.dilation)
        taps = [t.slice(tap, number, n, axis.output, axis.stride) for tap in taps for n in starts]
    if weights is None:
        return t.loop(lambda *taps: reduce(e.add if reducer == total else e.maximum, taps), *taps)

    def weighted_sum(*operands: Expr) -> Expr:
        first, *others = zip(
            (tap.astype(F32) for tap in operands[: len(taps)]), operands[len(taps) :], strict=True
        )
        return reduce(lambda so_far, pair: fma(*pair, so_far), others, e.multiply(*first))

    factors = (t.along(t.constant(tap), 1, x.rank) for tap in weights.reshape(len(weights), -1).T)
    return t.loop(weighted_sum, *taps, *factors)


@translations.register("MaxPool")
def max_pool(t: Translator, x: Value, *, kernel_shape: tuple[int, ...]) -> Value:
    if x.dtype.kind == "f" and x.dtype != F32:
        raise Unsupported(f"it pools {x.dtype}")
    axes, quantized = _pool_windows(t, x, kernel_shape), dequantized(t, x, None)
    if quantized and quantized.scale > 0:  # then the largest integer is the largest value
        zero, scale = float(quantized.zero_point), float(quantized.scale)
        return t.loop(
            lambda y: (y.astype(F32) - zero) * scale, _largest(t, quantized.integers, axes)
        )
    return _largest(t, x, axes)


def _largest(t: Translator, x: Value, axes: Sequence[Window[Dim]]) -> Value:
    lowest = t.constant(-np.inf if x.dtype == F32 else np.iinfo(x.dtype).min, x.dtype)
    return stencil(t, x, axes, lowest, highest)


@translations.register("AveragePool")
def average_pool(
    t: Translator, x: Value, *, kernel_shape: tuple[int, ...], count_include_pad: int = 0
) -> Value:
    axes = _pool_windows(t, x, kernel_shape)
    if x.dtype != F32 or any(axis.dilation > 1 for axis in axes):
        raise Unsupported("it is dilated, or does not pool float32")
    sums = stencil(t, x, axes, t.constant(0, F32), total)
    is_padded = any((axis.before, axis.after) != (0, 0) for axis in axes)
    if not overhangs(t, axes) and (count_include_pad or not is_padded):
        return t.loop(lambda y: y.astype(F32) / math.prod(axis.kernel for axis in axes), sums)
    counts = [
        t.along(_cells(t, axis, bool(count_include_pad)), 2 + number, x.rank)
        for number, axis in enumerate(axes)
    ]
    return t.loop(lambda y, *counts: y.astype(F32) / math.prod(counts), sums, *counts)


def _pool_windows(t: Translator, x: Value, kernel: Sequence[int]) -> list[Window[Dim]]:
    axes = node_windows(t, x, kernel)
    for axis in axes:
        if any(isinstance(pad, int) and pad >= axis.kernel for pad in (axis.before, axis.after)):
            raise Unsupported("a window may cover nothing but padding")
    return list(map(_trimmed, axes))


def _trimmed(axis: Window[Dim]) -> Window[Dim]:
    """A window can be far larger than the input. That part needs no padding."""
    if isinstance(reach := axis.before + axis.size + axis.after, int) and axis.span > reach:
        return replace(axis, kernel=math.ceil(reach / axis.dilation))
    if not isinstance(reach, int) and axis.span > _MAX_FREE_SPAN:
        raise Unsupported("its window may be far larger than its input")
    return axis


def _cells(t: Translator, axis: Window[Dim], counts_padding: bool) -> Value:
    """How many cells each window along one axis averages."""
    low, high = (-axis.before, axis.size + axis.after) if counts_padding else (0, axis.size)

    def cells(start: Expr, low: Expr, high: Expr) -> Expr:
        return (e.minimum(start + axis.kernel, high) - e.maximum(start, low)).astype(F32)

    starts = t.counter(-axis.before, axis.output, axis.stride)
    return t.loop(cells, starts, t.counter(low), t.counter(high))
