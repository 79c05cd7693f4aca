"""Ops that enlarge an image or a signal."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ort_core.provider import Array, Expr, Unsupported, Value
from ort_core.provider import expr as e
from ort_core.provider.shapes import (
    Dim,
    Window,
    ceil_div,
    exact_quotient,
    max_dim,
    transposed_windows,
    with_dim,
)
from ort_cpu.codegen.primitives import lookup
from ort_cpu.codegen.values import F32, I64
from ort_cpu.translation.convolution import convolve, with_bias
from ort_cpu.translation.integers import float_weights
from ort_cpu.translation.movement import require_known
from ort_cpu.translation.translator import Translator, translations

_LINEAR_MODES = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")


@translations.register("Resize", since=11)
def resize(
    t: Translator,
    x: Value,
    _: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    **attributes: Any,
) -> Value:
    if any(attributes.get(name) for name in ("axes", "antialias", "exclude_outside")):
        raise Unsupported("it filters, or names its axes")
    if attributes.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise Unsupported("it keeps the aspect ratio")
    factors: list[Any]
    if sizes is not None and sizes.shape != (0,):
        require_known(sizes)
        quotients = map(exact_quotient, t.shape, x.shape)
        factors = [quotient if isinstance(quotient, int) else None for quotient in quotients]
    else:
        factors = t.source.input(2).array.tolist()
    coordinates, rounding = attributes["coordinate_transformation_mode"], attributes["nearest_mode"]
    if attributes["mode"] == "linear" and coordinates in _LINEAR_MODES and x.dtype == F32:
        for axis in reversed([axis for axis, factor in enumerate(factors) if factor != 1]):
            x = _interpolated(t, x, axis, factors[axis], coordinates)
        return t.fitted(x, t.shape)
    is_repeat = (coordinates == "asymmetric" and rounding in ("floor", "simple")) or (
        coordinates in ("half_pixel", "pytorch_half_pixel") and rounding.startswith("round")
    )
    if attributes["mode"] != "nearest" or not is_repeat or any(not f or f % 1 for f in factors):
        raise Unsupported("it is neither linear nor a plain repeat")
    pairs = list(zip(x.shape, map(int, factors), strict=True))
    spaced = t.reshape(x, tuple(dim for size in x.shape for dim in (size, 1)))
    repeated = t.expand(spaced, tuple(dim for pair in pairs for dim in pair))
    return t.fitted(t.reshape(repeated, tuple(size * factor for size, factor in pairs)), t.shape)


def _interpolated(t: Translator, x: Value, axis: int, factor: float | None, mode: str) -> Value:
    def source(position: Expr, old: Expr, new: Expr) -> Expr:
        position, old, new = (count.astype(F32) for count in (position, old, new))
        scale = new / old if factor is None else factor
        if mode == "align_corners":
            place = position * (old - 1) / (new - 1)
        else:
            place = position / scale if mode == "asymmetric" else (position + 0.5) / scale - 0.5
        place = (
            e.where(new > 1, place, 0) if mode in ("align_corners", "pytorch_half_pixel") else place
        )
        return e.minimum(e.maximum(place, 0), old - 1)

    def blend(table: Expr, place: Expr, old: Expr) -> Expr:
        below = place.astype(I64)
        share = place - below.astype(F32)
        return (
            lookup(table, below) * (1 - share)
            + lookup(table, e.minimum(below + 1, old - 1)) * share
        )

    old, new = t.counter(x.shape[axis]), t.shape[axis]
    places = t.along(t.loop(source, t.counter(0, new), old, t.counter(new)), axis, x.rank)
    table = t.table(x, axis, with_dim(x.shape, axis, 1))
    return t.loop(blend, table, places, old, shape=with_dim(x.shape, axis, new))


@translations.register("DepthToSpace")
def depth_to_space(t: Translator, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    if x.rank != 4 or not isinstance(x.shape[1], int) or blocksize < 1 or x.shape[1] % blocksize**2:
        raise Unsupported("its channels do not form blocks")
    (batch, depth, height, width), block = x.shape, (blocksize, blocksize)
    parts = (*block, depth // blocksize**2) if mode == "DCR" else (depth // blocksize**2, *block)
    perm = (0, 3, 4, 1, 5, 2) if mode == "DCR" else (0, 1, 4, 2, 5, 3)
    spaced = t.transpose(t.reshape(x, (batch, *parts, height, width)), perm)
    return t.reshape(spaced, (batch, depth // blocksize**2, height * blocksize, width * blocksize))


@translations.register("ConvTranspose")
def conv_transpose(
    t: Translator, x: Value, w: Value, bias: Value | None = None, *, group: int
) -> Value:
    """An ordinary convolution with a set of filters for each phase of the stride, interleaved."""
    if x.dtype != F32 or (weights := float_weights(t, w)) is None or weights.dtype != F32:
        raise Unsupported("its weights are not constant float32")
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
    y = convolve(t, x, phased, plain, group)
    if bias is not None:
        tiled = np.tile(bias.array.reshape(group, 1, filters), (1, math.prod(strides), 1))
        y = with_bias(t, y, t.constant(tiled.ravel()))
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
    full = np.zeros(
        (channels, filters, *(n * a.stride for n, a in zip(taps, axes, strict=True))), F32
    )
    full[:, :, *(slice(0, axis.span, axis.dilation) for axis in axes)] = weights
    pairs = (size for count, axis in zip(taps, axes, strict=True) for size in (count, axis.stride))
    tap_axes = range(3, 3 + 2 * rank, 2)
    split = np.flip(full.reshape(group, channels // group, filters, *pairs), tuple(tap_axes))
    ordered = split.transpose(0, *(axis + 1 for axis in tap_axes), 2, 1, *tap_axes)
    return ordered.reshape(-1, channels // group, *taps)
