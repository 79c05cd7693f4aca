"""Pools and transposed convolutions in any form, as reductions over looked-up elements."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from ort_core.provider import Array, Expr, Unsupported, Value
from ort_core.provider import expr as e
from ort_core.provider.loops import (
    Stencil,
    Translator,
    lookup,
    reduce_max,
    reduce_min,
    reduce_sum,
    take,
)
from ort_core.provider.shapes import Dim, Window, transposed_windows, windows
from ort_dml.webgpu.storage import F32, I32, I64
from ort_dml.webgpu.translations.tables import last_resorts

_NOWHERE = np.iinfo(I32).max


def _axes(t: Translator, x: Value) -> list[Window[Dim]]:
    axes = windows(x.shape[2:], t.source.attributes["kernel_shape"], t.source.attributes)
    return [replace(axis, output=size) for axis, size in zip(axes, t.shape[2:], strict=True)]


def _pooled(t: Translator, x: Value, reducer: e.Primitive) -> Value:
    """This provider's stencils take windows that reach past their padding."""
    return t.emit(
        Stencil(reducer(e.variable(0, x.dtype)), tuple(_axes(t, x))), [x], x.dtype, t.shape
    )


def _places(axis: Window[int]) -> Array:
    """[outputs, taps]."""
    starts = np.arange(axis.output)[:, None] * axis.stride - axis.before
    return np.asarray(starts + np.arange(axis.kernel) * axis.dilation)


def _flat(places: Sequence[Array], sizes: Sequence[int]) -> Array:
    """[outputs, taps] over all axes, of row-major positions. They are negative outside."""
    flat = np.zeros((1, 1), I64)
    for own, size in zip(places, sizes, strict=True):
        before, own = flat[:, None, :, None], own[:, None]
        joined = np.where((before >= 0) & (own >= 0) & (own < size), before * size + own, -1)
        flat = joined.reshape(len(flat) * len(own), -1)
    return flat.astype(I32)


@last_resorts.register("AveragePool")
def average_pool(t: Translator, x: Value, *, count_include_pad: int = 0) -> Value:
    def cells(axis: Window[int]) -> Array:
        before, after = (axis.before, axis.after) if count_include_pad else (0, 0)
        starts = np.arange(axis.output) * axis.stride - axis.before
        first, end = (-((starts - at) // axis.dilation) for at in (-before, axis.size + after))
        return np.asarray(np.clip(end, 0, axis.kernel) - np.clip(first, 0, axis.kernel))

    axes = windows(x.fixed_shape[2:], t.source.attributes["kernel_shape"], t.source.attributes)
    counts = np.maximum(reduce(np.multiply.outer, map(cells, axes)), 1)
    return t.loop(e.divide, _pooled(t, x, reduce_sum), t.constant(counts, x.dtype))


@last_resorts.register("LpPool", since=2)
def lp_pool(t: Translator, x: Value, *, p: int) -> Value:
    if p < 1:
        raise Unsupported(f"p is {p}")
    sums = _pooled(t, t.loop(lambda x: e.power(abs(x), p), x), reduce_sum)
    return t.loop(lambda y: y if p == 1 else e.sqrt(y) if p == 2 else e.power(y, 1 / p), sums)


@last_resorts.register("MaxPool")
def max_pool(
    t: Translator, x: Value, *, kernel_shape: tuple[int, ...], storage_order: int = 0
) -> list[Value]:
    y = _pooled(t, x, reduce_max)
    if not any(value.name for value in t.source.outputs[1:]):
        return [y]
    batch, channels, *sizes = x.fixed_shape
    flat = _flat(
        [_places(axis) for axis in windows(sizes, kernel_shape, t.source.attributes)], sizes
    )
    if (flat.max(1) < 0).any():
        raise Unsupported("a window lies wholly in the padding, and so has no index")
    planes, area = batch * channels, math.prod(sizes)

    def first(table: Expr, place: Expr, largest: Expr) -> Expr:
        value = lookup(table, place)
        is_found = (place >= 0) & (e.equal(value, largest) | ~e.equal(value, value))
        return reduce_min(e.where(is_found, place, _NOWHERE)).astype(I64)

    table = t.table(t.reshape(x, (planes, area)), 1, (planes, 1, 1))
    operands = table, t.constant(flat), t.reshape(y, (planes, len(flat), 1))
    places = t.loop(first, *operands, shape=(planes, *flat.shape), axes=[2], reduces=True)
    if storage_order:
        places = take(t, t.constant(np.arange(area).reshape(sizes[::-1]).T.ravel()), places, 0)
    indices = t.loop(e.add, places, t.along(t.counter(0, planes, area), 0, 3))
    return [y, t.reshape(indices, t.shape)]


@last_resorts.register("ConvTranspose")
def conv_transpose(
    t: Translator, x: Value, w: Value, bias: Value | None = None, *, group: int
) -> Value:
    if x.dtype != F32 or w.dtype != F32:
        raise Unsupported(f"it convolves {x.dtype}")
    (batch, channels, *sizes), (_, filters, *kernel) = x.fixed_shape, w.fixed_shape
    places = []
    for axis in transposed_windows(sizes, kernel, t.source.attributes):
        spaced = (
            np.arange(axis.output)[:, None] + axis.before - np.arange(axis.kernel) * axis.dilation
        )
        places.append(np.where(spaced % axis.stride, -1, spaced // axis.stride))
    flat, depth = _flat(places, sizes), channels // group

    def total(table: Expr, place: Expr, weight: Expr) -> Expr:
        return reduce_sum(e.where(place < 0, 0, lookup(table, place) * weight))

    planes = t.reshape(x, (batch, group, depth, 1, math.prod(sizes)))
    sums = t.loop(
        total,
        t.table(planes, 4, (batch, group, depth, 1, 1, 1)),
        t.constant(flat),
        t.reshape(w, (group, depth, filters, 1, flat.shape[1])),
        shape=(batch, group, depth, filters, *flat.shape),
        axes=[2, 5],
        reduces=True,
    )
    y = t.reshape(sums, t.shape)
    return t.loop(e.add, y, t.along(bias, 1, y.rank)) if bias else y
