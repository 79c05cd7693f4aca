"""Ops that change the size of an image or a signal."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from ort_core.provider import Array, Expr, Unsupported, Value
from ort_core.provider import expr as e
from ort_core.provider.shapes import (
    Dim,
    Window,
    ceil_div,
    exact_quotient,
    fixed_integers,
    max_dim,
    normal_axes,
    product,
    transposed_windows,
    windows,
    with_dim,
)
from ort_cpu.codegen.primitives import lookup, total
from ort_cpu.codegen.values import F32, I8, I32, I64, U8
from ort_cpu.translation.convolution import convolve, with_bias
from ort_cpu.translation.integers import float_weights
from ort_cpu.translation.movement import require_known
from ort_cpu.translation.quantization import saturated
from ort_cpu.translation.translator import Translator, translations

SUPPORTS = {"linear": 1, "cubic": 2}  # how far each filter reaches
_CENTRED = ("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric")
_MAX_TAPS, _MAX_LAYERS = 256, 32


def filter_weight(distance: Expr, mode: str, a: float = -0.75) -> Expr:
    if mode == "linear":
        return e.maximum(1 - distance, 0)
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return e.where(distance <= 1, near, e.where(distance < 2, far, 0))


@translations.register("Resize", since=11)
def resize(
    t: Translator,
    x: Value,
    _: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    **attributes: Any,
) -> Value:
    mode, coordinates = attributes["mode"], attributes["coordinate_transformation_mode"]
    if attributes.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise Unsupported("it keeps the aspect ratio")
    if coordinates not in (*_CENTRED, "align_corners", "asymmetric"):
        raise Unsupported(f"its coordinates are {coordinates}")
    factors: list[float | None]
    if sizes is not None and sizes.shape != (0,):
        require_known(sizes)
        factors = list(map(_ratio, t.shape, x.shape))
    else:
        chosen = normal_axes(attributes.get("axes") or range(x.rank), x.rank)
        given = dict(zip(chosen, t.source.input(2).array.tolist(), strict=True))
        factors = [given.get(axis, 1) for axis in range(x.rank)]
    rounding = attributes["nearest_mode"]
    is_repeat = (coordinates == "asymmetric" and rounding in ("floor", "simple")) or (
        coordinates in _CENTRED and rounding.startswith("round")
    )
    if mode == "nearest" and is_repeat and all(f and f % 1 == 0 for f in factors):
        return t.fitted(_repeated(t, x, [int(factor or 1) for factor in factors]), t.shape)
    if mode != "nearest" and (mode not in SUPPORTS or x.dtype not in (F32, U8, I8)):
        raise Unsupported(f"it filters {x.dtype} in the mode {mode}")
    axes = [_Axis(t, axis, factor) for axis, factor in enumerate(factors) if factor != 1]
    is_plain = mode == "linear" and not attributes.get("antialias")
    y = x
    # Vectors gather along the last axis, so that one is resized while there are the fewest rows.
    for axis in sorted(
        axes, key=lambda axis: axis.index if axis.shrinks else 2 * x.rank - axis.index
    ):
        y = (
            axis.nearest(y)
            if mode == "nearest"
            else axis.linear(y)
            if is_plain
            else axis.filtered(y)
        )
    return t.fitted(
        y if y.dtype == x.dtype else t.loop(lambda y: saturated(y, None, x.dtype), y), t.shape
    )


def _ratio(new: Dim, old: Dim) -> float | None:
    if isinstance(new, int) and isinstance(old, int) and old:
        return new / old
    quotient = exact_quotient(new, old)
    return quotient if isinstance(quotient, int) else None


def _repeated(t: Translator, x: Value, factors: list[int]) -> Value:
    pairs = list(zip(x.shape, factors, strict=True))
    spaced = t.reshape(x, tuple(dim for size in x.shape for dim in (size, 1)))
    repeated = t.expand(spaced, tuple(dim for pair in pairs for dim in pair))
    return t.reshape(repeated, tuple(size * factor for size, factor in pairs))


@dataclass(frozen=True)
class _Axis:
    """An axis that a Resize changes. With no `factor`, the run's sizes give it."""

    t: Translator
    index: int
    factor: float | None

    @property
    def shrinks(self) -> bool:
        return self.factor is not None and self.factor < 1

    def nearest(self, x: Value) -> Value:
        rounding = self.t.source.attributes["nearest_mode"]

        def source(place: Expr, old: Expr) -> Expr:
            share = place - (below := e.floor(place))
            goes_up = {
                "round_prefer_floor": share > 0.5,
                "round_prefer_ceil": share >= 0.5,
                "floor": share < 0,
                "ceil": share > 0,
                "simple": share > 0 if self.shrinks else share < 0,
            }
            if rounding not in goes_up:
                raise Unsupported(f"it rounds by {rounding}")
            return _clamped(below.astype(I64) + goes_up[rounding].astype(I64), old)

        return self._looked_up(x, lookup, self.t.loop(source, self._places(x), self._size(x)))

    def linear(self, x: Value) -> Value:
        def blend(table: Expr, place: Expr, old: Expr) -> Expr:
            below = place.astype(I32).astype(I64)
            share, above = place - below.astype(F32), e.minimum(below + 1, old - 1)
            first, second = (lookup(table, index).astype(F32) for index in (below, above))
            return first * (1 - share) + second * share

        places = self.t.loop(
            lambda x, old: _clamped(x, old.astype(F32)), self._places(x), self._size(x)
        )
        return self._looked_up(x, blend, places, self._size(x))

    def filtered(self, x: Value) -> Value:
        """A sum over an axis of taps, with tables of their indices and weights."""
        t, attributes = self.t, self.t.source.attributes
        mode, antialias = attributes["mode"], attributes.get("antialias")
        shrink = min(self.factor or 0, 1) if antialias else 1
        if shrink * _MAX_TAPS < 2 * SUPPORTS[mode]:
            raise Unsupported("its filter is wide, or depends on the sizes")
        reach, new = math.ceil(SUPPORTS[mode] / shrink), t.shape[self.index]

        def source(place: Expr, offset: Expr, old: Expr) -> Expr:
            return _clamped(e.floor(place).astype(I64) + offset, old)

        def weight(place: Expr, offset: Expr, old: Expr) -> Expr:
            distance = abs(offset.astype(F32) - (place - e.floor(place))) * shrink
            y = filter_weight(distance, mode, attributes["cubic_coeff_a"])
            if attributes["exclude_outside"]:
                index = e.floor(place).astype(I64) + offset
                y = e.where((index >= 0) & (index < old), y, 0)
            return y / total(y) if attributes["exclude_outside"] or antialias else y

        offsets = t.along(t.counter(1 - reach, 2 * reach), 0, 2)
        operands, inner = (self._places(x), offsets, self._size(x)), [1] * (x.rank - self.index - 1)
        indices, weights = (
            t.reshape(
                t.loop(table, *operands, shape=(2 * reach, new), axes=axes),
                (2 * reach, new, *inner),
            )
            for table, axes in ((source, ()), (weight, (0,)))
        )
        before, after = x.shape[: self.index], x.shape[self.index + 1 :]
        y = t.loop(
            lambda table, index, weight: total(lookup(table, index).astype(F32) * weight),
            t.table(x, self.index, (*before, 1, 1, *after)),
            indices,
            weights,
            shape=(*before, 2 * reach, new, *after),
            axes=[self.index],
            reduces=True,
        )
        return t.reshape(y, (*before, new, *after))

    def _size(self, x: Value) -> Value:
        return self.t.counter(x.shape[self.index])

    def _places(self, x: Value) -> Value:
        """Where each output lies in the input, in float32 as on the array tier."""
        t, mode = self.t, self.t.source.attributes["coordinate_transformation_mode"]

        def source(position: Expr, old: Expr, new: Expr) -> Expr:
            position, old, new = (count.astype(F32) for count in (position, old, new))
            scale = new / old if self.factor is None else e.constant(self.factor, F32)
            place = (position + 0.5) / scale if mode in _CENTRED else position / scale
            if mode == "align_corners":
                place = position * (old - 1) / (new - 1)
            elif mode == "half_pixel_symmetric":
                place = old / 2 * (1 - new / (scale * old)) + place
            place = place - 0.5 if mode in _CENTRED else place
            is_anchored = mode in ("align_corners", "pytorch_half_pixel")
            return e.where(new > 1, place, 0) if is_anchored else place

        new = t.shape[self.index]
        return t.loop(source, t.counter(0, new), self._size(x), t.counter(new))

    def _looked_up(
        self, x: Value, function: Callable[..., Expr], line: Value, *others: Value
    ) -> Value:
        t, shape = self.t, with_dim(x.shape, self.index, self.t.shape[self.index])
        table = t.table(x, self.index, with_dim(x.shape, self.index, 1))
        return t.loop(function, table, t.along(line, self.index, x.rank), *others, shape=shape)


def _clamped(place: Expr, size: Expr) -> Expr:
    return e.minimum(e.maximum(place, 0), size - 1)


@translations.register("SpaceToDepth")
def space_to_depth(t: Translator, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    batch, _, rows, columns = t.shape
    split = t.reshape(x, (batch, x.shape[1], rows, blocksize, columns, blocksize))
    perm = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return t.reshape(t.transpose(split, perm), t.shape)


@translations.register("DepthToSpace")
def depth_to_space(t: Translator, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    if x.rank != 4 or not isinstance(x.shape[1], int) or blocksize < 1 or x.shape[1] % blocksize**2:
        raise Unsupported("its channels do not form blocks")
    (batch, depth, height, width), block = x.shape, (blocksize, blocksize)
    parts = (*block, depth // blocksize**2) if mode == "DCR" else (depth // blocksize**2, *block)
    perm = (0, 3, 4, 1, 5, 2) if mode == "DCR" else (0, 1, 4, 2, 5, 3)
    spaced = t.transpose(t.reshape(x, (batch, *parts, height, width)), perm)
    return t.reshape(spaced, (batch, depth // blocksize**2, height * blocksize, width * blocksize))


@translations.register("Col2Im")
def column_to_image(t: Translator, x: Value, image_shape: Value, block_shape: Value) -> Value:
    """A block is cut into layers, each one stride wide. The image is the sum of shifted layers."""
    require_known(image_shape)
    (batch, channels, *sizes), block = t.shape, fixed_integers(block_shape)
    axes, rank = windows(sizes, block, t.source.attributes), len(block)
    layers, counts = [math.ceil(a.kernel / a.stride) for a in axes], [a.output for a in axes]
    if any(axis.dilation != 1 for axis in axes) or math.prod(layers) > _MAX_LAYERS:
        raise Unsupported("it is dilated, or many blocks overlap")
    t.require_shape(x, (batch, channels * math.prod(block), product(counts)))
    within: list[tuple[Dim, Dim]] = []
    around: list[tuple[Dim, Dim]] = []
    steps = [ceil_div(axis.before + axis.size, axis.stride) for axis in axes]
    for axis, depth, count in zip(axes, layers, steps, strict=True):
        t.require(axis.output, 1, "a block is larger than the image")
        t.require(axis.before, 0, "a pad is negative")
        within.append((0, -axis.kernel % axis.stride))
        around.append((depth - 1, max_dim(count - axis.output, 0)))
    blocks = t.reshape(x, (batch * channels, *block, *counts))
    padded = t.pad(blocks, [(0, 0), *within, *around], t.constant(0, x.dtype))
    pairs = (
        size for axis, depth in zip(axes, layers, strict=True) for size in (depth, axis.stride)
    )
    split = t.reshape(padded, (batch * channels, *pairs, *padded.shape[1 + rank :]))
    # For each axis: the layer, the block and the place within the stride.
    perm = (axis for n in range(rank) for axis in (1 + 2 * n, 1 + 2 * rank + n, 2 + 2 * n))
    terms = [t.transpose(split, (0, *perm))]
    for number, (depth, count) in enumerate(zip(layers, steps, strict=True)):
        terms = [
            t.slice(
                t.slice(term, 1 + 3 * number, layer, 1), 2 + 3 * number, depth - 1 - layer, count
            )
            for term, layer in itertools.product(terms, range(depth))
        ]
    lengths = (count * axis.stride for axis, count in zip(axes, steps, strict=True))
    y = t.reshape(t.loop(lambda *terms: reduce(e.add, terms), *terms), (batch, channels, *lengths))
    for number, axis in enumerate(axes, 2):
        y = t.slice(y, number, axis.before, axis.size)
    return y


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
