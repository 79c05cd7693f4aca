"""Convolutions and pools. Their padding becomes a node, which the producer writes into."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ort_core.provider import Array, Expr, Unsupported, Value
from ort_core.provider import expr as e
from ort_core.provider.shapes import Dim, Window, ceil_div, max_dim, windows
from ort_cpu.codegen.primitives import highest, total
from ort_cpu.codegen.values import F32, I32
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


def channels_last(rank: int) -> tuple[int, ...]:
    return (0, *range(2, rank), 1)


def _padded(t: Translator, x: Value, axes: Sequence[Window[Dim]], fill: Value) -> Value:
    """`x` with room for every window."""
    if t.source.attributes.get("ceil_mode"):
        return _padded_to(t, x, axes, [(a.output - 1) * a.stride + a.span for a in axes], fill)
    amounts = [(0, 0), (0, 0), *((axis.before, axis.after) for axis in axes)]
    is_padded = any(amount != (0, 0) for amount in amounts)
    return t.pad(x, amounts, fill, channels_last(x.rank)) if is_padded else x


def _padded_to(
    t: Translator, x: Value, axes: Sequence[Window[Dim]], reaches: Sequence[Dim], fill: Value
) -> Value:
    amounts = [
        (a.before, max_dim(reach - a.before - a.size, 0))
        for a, reach in zip(axes, reaches, strict=True)
    ]
    return t.pad(x, [(0, 0), (0, 0), *amounts], fill, channels_last(x.rank))


def with_bias(t: Translator, y: Value, bias: Value | None) -> Value:
    return t.loop(e.add, y, t.along(bias, 1, y.rank)) if bias else y


@translations.register("Conv")
def conv(t: Translator, x: Value, w: Value, bias: Value | None = None, *, group: int) -> Value:
    if x.dtype != F32:
        raise Unsupported(f"it convolves {x.dtype}")
    inputs, filters = dequantized(t, x, None), dequantized(t, w, 0)
    if inputs and filters and filters.integers.constant is not None and w.shape[1] != 1:
        weights, zero_point = as_signed(filters.integers.constant, filters.zero_point)
        if not zero_point.any():
            sums = _integer_conv(t, inputs.integers, t.constant(inputs.zero_point), weights, group)
            return with_bias(t, rescaled(t, sums, inputs, filters, 1), bias)
    if (floats := float_weights(t, w)) is None or floats.dtype != F32:
        raise Unsupported("its weights are not constant")
    axes = _windows(t, x, floats.shape[2:])
    return with_bias(t, convolve(t, x, floats, axes, group), bias)


def _windows(t: Translator, x: Value, kernel: Sequence[int]) -> list[Window[Dim]]:
    """The node's windows, with the output sizes in the form that the graph has for them."""
    axes = windows(x.shape[2:], kernel, t.source.attributes)
    return [replace(axis, output=size) for axis, size in zip(axes, t.shape[2:], strict=True)]


def convolve(t: Translator, x: Value, weights: Array, axes: list[Window[Dim]], group: int) -> Value:
    shape, zero = (x.shape[0], len(weights), *(axis.output for axis in axes)), t.constant(0, F32)
    if group == len(weights) > 1 and weights.shape[1] == 1:
        return _stencil(t, _padded(t, x, axes, zero), axes, total(e.variable(0, F32)), weights)
    if group == 1 and (count := _outputs_together(t, weights, axes[-1])) > 1:
        return _convolve_together(t, x, weights, axes, count)
    if group == 1 and (method := choose_method(weights, axes)):
        padded = _padded_to(t, x, axes, method.reaches(axes), zero)
        return t.node(
            "Winograd", [padded], F32, shape, weights=weights, method=method, axes=tuple(axes)
        )
    padded = _padded(t, x, axes, zero)
    return t.node("Conv", [padded], F32, shape, weights=weights, axes=tuple(axes), group=group)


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
    padded = _padded_to(
        t, x, axes, [(a.output - 1) * a.stride + a.span for a in axes], t.constant(0, F32)
    )
    sizes, rank = [axis.output for axis in outer], len(axes)
    shape = (x.shape[0], count * len(weights), *sizes, steps)
    y = t.node(
        "Conv",
        [padded],
        F32,
        shape,
        weights=wide.reshape(-1, *wide.shape[2:]),
        axes=tuple(axes),
        group=1,
    )
    y = t.reshape(
        t.transpose(y, channels_last(x.rank)), (x.shape[0], *sizes, steps * count, len(weights))
    )
    return t.transpose(t.slice(y, rank, 0, last.output), (0, rank + 1, *range(1, rank + 1)))


@translations.register("ConvInteger")
def conv_integer(
    t: Translator,
    x: Value,
    w: Value,
    x_zero: Value | None = None,
    w_zero: Value | None = None,
    *,
    group: int,
) -> Value:
    weights, zero_point = as_signed(w.array, w_zero.array if w_zero else np.zeros((), w.dtype))
    if zero_point.any() or (x_zero and any(dim != 1 for dim in x_zero.shape)):
        raise Unsupported("its weights have a zero point")
    x_zero = t.reshape(x_zero, ()) if x_zero else t.constant(0, x.dtype)
    return _integer_conv(t, x, x_zero, weights, group)


def _integer_conv(t: Translator, x: Value, zero_point: Value, weights: Array, group: int) -> Value:
    x, zero_point = as_unsigned(t, x), as_unsigned(t, zero_point)
    axes = _windows(t, x, weights.shape[2:])
    padded = _padded(t, x, axes, zero_point)
    sums = t.node("Conv", [padded], I32, t.shape, weights=weights, axes=tuple(axes), group=group)
    weight_sums = t.constant(weights.reshape(len(weights), -1).sum(1, dtype=I32))
    return less_zero_point(t, sums, zero_point, t.along(weight_sums, 1, x.rank))


def _stencil(
    t: Translator,
    x: Value,
    axes: Sequence[Window[Dim]],
    reduction: Expr,
    weights: Array | None = None,
) -> Value:
    shape = (*x.shape[:2], *(axis.output for axis in axes))
    attributes: dict[str, Any] = {"reduction": reduction, "axes": tuple(axes), "weights": weights}
    return t.node("Stencil", [x], reduction.dtype, shape, **attributes)


@translations.register("MaxPool")
def max_pool(t: Translator, x: Value, *, kernel_shape: tuple[int, ...]) -> Value:
    if x.dtype.kind == "f" and x.dtype != F32:
        raise Unsupported(f"it pools {x.dtype}")
    axes = _pool_windows(t, x, kernel_shape)
    lowest = t.constant(-np.inf if x.dtype == F32 else np.iinfo(x.dtype).min, x.dtype)
    return _stencil(t, _padded(t, x, axes, lowest), axes, highest(e.variable(0, x.dtype)))


@translations.register("AveragePool")
def average_pool(
    t: Translator, x: Value, *, kernel_shape: tuple[int, ...], count_include_pad: int = 0
) -> Value:
    axes = _pool_windows(t, x, kernel_shape)
    if x.dtype != F32 or any(axis.dilation > 1 for axis in axes):
        raise Unsupported("it is dilated, or does not pool float32")
    padded = _padded(t, x, axes, t.constant(0, F32))
    sums = _stencil(t, padded, axes, total(e.variable(0, F32)))
    if not t.source.attributes.get("ceil_mode") and (padded is x or count_include_pad):
        return t.loop(lambda y: y / math.prod(kernel_shape), sums)
    counts = [
        t.along(_cells(t, axis, bool(count_include_pad)), 2 + number, x.rank)
        for number, axis in enumerate(axes)
    ]
    return t.loop(lambda y, *counts: y / math.prod(counts), sums, *counts)


def _pool_windows(t: Translator, x: Value, kernel: Sequence[int]) -> list[Window[Dim]]:
    axes = _windows(t, x, kernel)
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
