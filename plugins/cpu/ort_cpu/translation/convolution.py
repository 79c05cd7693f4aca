"""Convolutions and pools. Their padding becomes a node, which the producer writes into."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from ort_core.provider import Array, Expr, Unsupported, Value
from ort_core.provider import expr as e
from ort_core.provider.expr import Primitive
from ort_core.provider.shapes import Dim, Window, ceil_div, max_dim, product, windows
from ort_cpu.codegen.primitives import fma, highest, total
from ort_cpu.codegen.values import F32, I8, I32
from ort_cpu.translation.bfloat16 import narrowed
from ort_cpu.translation.integers import (
    as_signed,
    as_unsigned,
    dequantized,
    float_weights,
    rescaled,
)
from ort_cpu.translation.products import less_zero_point
from ort_cpu.translation.translator import Translator, translations
from ort_cpu.translation.winograd_choice import choose_method

_MAX_FREE_SPAN = 256
_MAX_PLANAR_TAPS = 16
_EXACT_TAPS = 2**24 // (255 * 128)  # so many 8-bit products sum exactly in float32


def channels_last(rank: int) -> tuple[int, ...]:
    return (0, *range(2, rank), 1)


def with_padding(
    t: Translator, x: Value, axes: Sequence[Window[Dim]], fill: Value, order: tuple[int, ...] = ()
) -> Value:
    """`x` with room for every window. Unless an `order` is given, the channels are last."""
    if t.source.attributes.get("ceil_mode"):
        axes = _reaching(axes, [(axis.output - 1) * axis.stride + axis.span for axis in axes])
    amounts = [(0, 0), (0, 0), *((axis.before, axis.after) for axis in axes)]
    is_padded = any(amount != (0, 0) for amount in amounts)
    return t.pad(x, amounts, fill, order or channels_last(x.rank)) if is_padded else x


def _reaching(axes: Sequence[Window[Dim]], reaches: Sequence[Dim]) -> list[Window[Dim]]:
    pairs = zip(axes, reaches, strict=True)
    return [
        replace(axis, after=max_dim(reach - axis.before - axis.size, 0)) for axis, reach in pairs
    ]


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
        return with_bias(t, convolve(t, x, floats, axes, group), bias)
    return with_bias(
        t, direct_conv(t, with_padding(t, x, axes, t.constant(0, F32)), w, axes, group), bias
    )


def direct_conv(
    t: Translator, padded: Value, w: Value, axes: Sequence[Window[Dim]], group: int
) -> Value:
    """The direct way: the windows are the rows of a matrix product."""
    (filters, depth, *_), inputs = w.fixed_shape, [padded]
    if w.constant is None:
        split = t.reshape(w, (group, filters // group, depth, math.prod(w.fixed_shape[2:])))
        inputs.append(
            t.reshape(
                t.transpose(split, (0, 3, 2, 1)),
                (group, math.prod(w.fixed_shape[1:]), filters // group),
            )
        )
    shape = (padded.shape[0], filters, *(axis.output for axis in axes))
    attributes = {"weights": w.constant, "axes": tuple(axes), "group": group}
    return t.node("Conv", inputs, I32 if w.dtype == I8 else F32, shape, **attributes)


def node_windows(t: Translator, x: Value, kernel: Sequence[int]) -> list[Window[Dim]]:
    """The node's windows, with the output sizes in the form that the graph has for them."""
    axes = windows(x.shape[2:], kernel, t.source.attributes)
    return [replace(axis, output=size) for axis, size in zip(axes, t.shape[2:], strict=True)]


def convolve(t: Translator, x: Value, weights: Array, axes: list[Window[Dim]], group: int) -> Value:
    shape, zero = (x.shape[0], len(weights), *(axis.output for axis in axes)), t.constant(0, F32)
    if group == len(weights) > 1 and weights.shape[1] == 1:
        return _stencil(t, x, axes, zero, total, weights)
    is_pointwise = all((a.kernel, a.stride, a.before, a.after) == (1, 1, 0, 0) for a in axes)
    if group == 1 and is_pointwise and _stays_planar(t, x):
        planes = t.reshape(x, (*x.shape[:2], product(x.shape[2:])))
        matrix = t.constant(weights.reshape(weights.shape[:2]))
        return t.reshape(
            t.node("MatMul", [matrix, planes], F32, (*shape[:2], planes.shape[2])), shape
        )
    if group == 1 and (count := _outputs_together(t, weights, axes[-1])) > 1:
        return _convolve_together(t, x, weights, axes, count)
    if group == 1 and (method := choose_method(weights, axes)):
        padded = with_padding(t, x, _reaching(axes, method.reaches(axes)), zero)
        return t.node(
            "Winograd", [padded], F32, shape, weights=weights, method=method, axes=tuple(axes)
        )
    x, weights = narrowed(t, x, weights, weights.shape[1])
    padded = with_padding(t, x, axes, t.constant(0, x.dtype))
    return direct_conv(t, padded, t.constant(weights), axes, group)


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
    wide = np.zeros((count, *weights.shape[:-1], last.span + (count - 1) * last.stride), F32)
    for number, shifted in enumerate(wide):
        shifted[..., number * last.stride :][..., : last.span : last.dilation] = weights
    steps = ceil_div(last.output, count)
    axes = [
        *outer,
        replace(last, kernel=wide.shape[-1], dilation=1, stride=last.stride * count, output=steps),
    ]
    padded = with_padding(
        t,
        x,
        _reaching(axes, [(a.output - 1) * a.stride + a.span for a in axes]),
        t.constant(0, F32),
    )
    sizes, rank = [axis.output for axis in outer], len(axes)
    y = direct_conv(t, padded, t.constant(wide.reshape(-1, *wide.shape[2:])), axes, 1)
    y = t.reshape(
        t.transpose(y, channels_last(x.rank)), (x.shape[0], *sizes, steps * count, len(weights))
    )
    return t.transpose(t.slice(y, rank, 0, last.output), (0, rank + 1, *range(1, rank + 1)))


def integer_conv(t: Translator, x: Value, zero_point: Value, weights: Array, group: int) -> Value:
    x, zero_point = as_unsigned(t, x), as_unsigned(t, zero_point)
    axes = node_windows(t, x, weights.shape[2:])
    if group == len(weights) > 1 and weights.shape[1] == 1 and weights[0].size <= _EXACT_TAPS:
        sums = t.cast(_stencil(t, x, axes, zero_point, total, weights.astype(F32)), I32)
    else:
        padded = with_padding(t, x, axes, zero_point)
        sums = direct_conv(t, padded, t.constant(weights), axes, group)
    weight_sums = t.constant(weights.reshape(len(weights), -1).sum(1, dtype=I32))
    return less_zero_point(t, sums, zero_point, t.along(weight_sums, 1, x.rank))


def _stays_planar(t: Translator, x: Value) -> bool:
    """Alone between the partition's edges, an op saves two transpositions in ONNX's own layout."""
    return (
        x in t.graph.inputs
        and t.graph.is_output(t.source.output)
        and t.source.op_type != "ConvTranspose"
    )


def _stencil(
    t: Translator,
    x: Value,
    axes: Sequence[Window[Dim]],
    fill: Value,
    reducer: Primitive,
    weights: Array | None = None,
) -> Value:
    shape, kernel = (*x.shape[:2], *(axis.output for axis in axes)), [axis.kernel for axis in axes]
    dtype = x.dtype if weights is None else F32
    has_few_channels = isinstance(x.shape[1], int) and 4 * x.shape[1] <= t.target.lanes
    is_small = math.prod(kernel) <= _MAX_PLANAR_TAPS and axes[-1].stride <= 2
    if not (is_small and (has_few_channels or _stays_planar(t, x))):
        attributes = {
            "reduction": reducer(e.variable(0, dtype)),
            "axes": tuple(axes),
            "weights": weights,
        }
        return t.node("Stencil", [with_padding(t, x, axes, fill)], dtype, shape, **attributes)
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
    return _stencil(t, x, axes, lowest, highest)


@translations.register("AveragePool")
def average_pool(
    t: Translator, x: Value, *, kernel_shape: tuple[int, ...], count_include_pad: int = 0
) -> Value:
    axes = _pool_windows(t, x, kernel_shape)
    if x.dtype != F32 or any(axis.dilation > 1 for axis in axes):
        raise Unsupported("it is dilated, or does not pool float32")
    sums = _stencil(t, x, axes, t.constant(0, F32), total)
    is_padded = any((axis.before, axis.after) != (0, 0) for axis in axes)
    if not t.source.attributes.get("ceil_mode") and (count_include_pad or not is_padded):
        return t.loop(lambda y: y / math.prod(kernel_shape), sums)
    counts = [
        t.along(_cells(t, axis, bool(count_include_pad)), 2 + number, x.rank)
        for number, axis in enumerate(axes)
    ]
    return t.loop(lambda y, *counts: y / math.prod(counts), sums, *counts)


def _pool_windows(t: Translator, x: Value, kernel: Sequence[int]) -> list[Window[Dim]]:
    axes = node_windows(t, x, kernel)
    for axis in axes:
        if any(isinstance(pad, int) and pad >= axis.kernel for pad in (axis.before, axis.after)):
            raise Unsupported("a window may cover nothing but padding")
    return list(map(_trimmed, axes))


def _trimmed(axis: Window[Dim]) -> Window[Dim]:
    """With `ceil_mode` a window can be far larger than the input. That part needs no padding."""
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
