"""ConvTranspose."""

from __future__ import annotations

import math

import numpy as np

from ort_core.errors import Unsupported
from ort_core.graph.dims import Dim, ceil_div, max_dim
from ort_core.graph.nodes import Value
from ort_core.graph.types import Array
from ort_core.graph.windows import Window, transposed_windows
from ort_core.loop_ir.dtypes import F32
from ort_core.loop_ir.ops import ABSENT_TAP
from ort_core.loop_ir.translation.convolution import convolve, require_filters, unmarked, with_bias
from ort_core.loop_ir.translation.integers import float_weights
from ort_core.loop_ir.translation.translator import Translator, translations


@translations.register("ConvTranspose")
def conv_transpose(
    t: Translator, x: Value, w: Value, bias: Value | None = None, *, group: int
) -> Value:
    """An ordinary convolution with a set of filters for each phase of the stride, interleaved."""
    if x.dtype != F32 or (weights := float_weights(t, w)) is None or weights.dtype != F32:
        raise Unsupported("its weights are not constant float32")
    if not np.isfinite(weights).all():
        raise Unsupported("its weights are not finite, and would meet the padding of its input")
    require_filters(w)
    axes = transposed_windows(x.shape[2:], weights.shape[2:], t.source.attributes)
    strides, filters = [axis.stride for axis in axes], weights.shape[1]
    phased = _phase_filters(weights, axes, group)
    plain: list[Window[Dim]] = []
    for axis, taps in zip(axes, phased.shape[2:], strict=True):
        if not isinstance(axis.before, int) or axis.before // axis.stride >= taps:
            raise Unsupported("its padding is free, or cuts off whole inputs")
        before = taps - 1 - axis.before // axis.stride
        count = ceil_div(axis.output + axis.before % axis.stride, axis.stride)
        after = max_dim(count + taps - 1 - before - axis.size, 0)
        plain.append(Window(axis.size, taps, 1, 1, before, after, count))
    if bias is not None:
        tiled = np.tile(bias.array.reshape(group, 1, filters), (1, math.prod(strides), 1))
        bias = t.constant(tiled.ravel())
    y = with_bias(t, convolve(t, x, phased, plain, group, bias, phased.size > weights.size), bias)
    rank, batch, counts = len(axes), x.shape[0], y.shape[2:]
    y = t.reshape(y, (batch, group, *strides, filters, *counts))
    paired = (axis for number in range(rank) for axis in (3 + rank + number, 2 + number))
    y = t.transpose(y, (0, *paired, 1, 2 + rank))
    y = t.reshape(
        y,
        (batch, *(n * stride for n, stride in zip(counts, strides, strict=True)), group * filters),
    )
    for number, axis in enumerate(axes):
        if y.shape[1 + number] != t.shape[2 + number]:
            y = t.slice(y, 1 + number, axis.before % axis.stride, t.shape[2 + number])
    return t.transpose(y, (0, rank + 1, *range(1, rank + 1)))


def _phase_filters(weights: Array, axes: list[Window[Dim]], group: int) -> Array:
    """[channels, filters, kernel...] as [group * phases * filters, channels / group, taps...]."""
    rank, (channels, filters) = len(axes), weights.shape[:2]
    taps = [math.ceil(axis.span / axis.stride) for axis in axes]
    spans = (count * axis.stride for count, axis in zip(taps, axes, strict=True))
    full = np.full((channels, filters, *spans), ABSENT_TAP, F32)
    full[:, :, *(slice(0, axis.span, axis.dilation) for axis in axes)] = unmarked(weights)
    pairs = (size for count, axis in zip(taps, axes, strict=True) for size in (count, axis.stride))
    tap_axes = range(3, 3 + 2 * rank, 2)
    split = np.flip(full.reshape(group, channels // group, filters, *pairs), tuple(tap_axes))
    ordered = split.transpose(0, *(axis + 1 for axis in tap_axes), 2, 1, *tap_axes)
    return ordered.reshape(-1, channels // group, *taps)
