"""Ops that read an image at computed positions."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial, reduce

from ort_core.errors import Unsupported
from ort_core.expressions import expr as e
from ort_core.expressions.expr import Expr
from ort_core.expressions.special import remainder
from ort_core.graph.dims import Shape, product
from ort_core.graph.nodes import Value
from ort_core.graph.windows import windows
from ort_core.loop_ir.dtypes import F32, I32, I64
from ort_core.loop_ir.ops import DenseAlong
from ort_core.loop_ir.primitives import fma, lookup
from ort_core.loop_ir.translation.convolution import with_bias
from ort_core.loop_ir.translation.movement import require_known
from ort_core.loop_ir.translation.products import dense
from ort_core.loop_ir.translation.translator import Translator, translations
from ort_core.shapes.resizing import filter_radius, filter_weight

_FARTHEST = 2.0**30
_MAX_TAPS = 16
_CHANNELS_LAST_FROM = 6  # with fewer channels, gathers along the points are faster

_Tap = tuple[Expr, Expr, Expr | None]  # an index, its weight, and whether it is inside the axis


def _taps(place: Expr, size: Expr, mode: str, padding: str, align_corners: int) -> list[_Tap]:
    place = e.where(e.equal(place, place), e.minimum(e.maximum(place, -_FARTHEST), _FARTHEST), 0)
    base, size = e.rint(place) if mode == "nearest" else e.floor(place), size.astype(I32)
    taps = []
    for offset in (
        [0] if mode == "nearest" else range(1 - filter_radius(mode), 1 + filter_radius(mode))
    ):
        index, weight = base.astype(I32) + offset, e.constant(1, F32)
        if mode != "nearest":
            weight = filter_weight(abs(offset - (place - base)), mode)
        if padding == "reflection":
            period = e.maximum(2 * size - 2, 1) if align_corners else 2 * size
            index = remainder(index, period)
            index = e.minimum(index, period - index - (not align_corners))
        inside = e.minimum(e.maximum(index, 0), size - 1)
        taps.append(
            (inside.astype(I64), weight, e.equal(inside, index) if padding == "zeros" else None)
        )
    return taps


def _sampled(
    t: Translator,
    x: Value,
    places: Sequence[Value],
    taps: Callable[[Expr, Expr], list[_Tap]],
    points: Shape,
) -> Value:
    """`places` has a [batch, 1, *points] value for each axis. Gives [batch, channels, *points]."""
    batch, channels, *sizes = x.shape

    def blend(table: Expr, *operands: Expr) -> Expr:
        lengths, result = operands[len(sizes) :], e.constant(0, F32)
        for corner in itertools.product(*map(taps, operands[: len(sizes)], lengths)):
            indices, weights, tests = zip(*corner, strict=True)
            index = indices[0]
            for part, length in zip(indices[1:], lengths[1:], strict=True):
                index = index * length + part
            pixel = lookup(table, index)
            if tests[0] is not None:
                pixel = e.where(reduce(e.bit_and, tests), pixel, 0)
            result = fma(pixel, reduce(e.multiply, weights), result)
        return result

    if not isinstance(channels, int) or channels >= _CHANNELS_LAST_FROM:
        x = t.emit(DenseAlong(axis=1), [x], F32, x.shape)
    flat = t.reshape(x, (batch, channels, product(sizes)))
    table = t.table(flat, 2, (batch, channels, *[1] * len(points)))
    return t.loop(blend, table, *places, *map(t.counter, sizes), shape=(batch, channels, *points))


@translations.register("GridSample")
def grid_sample(
    t: Translator, x: Value, grid: Value, *, mode: str, padding_mode: str, align_corners: int
) -> Value:
    mode, rank, points = mode.removeprefix("bi"), x.rank - 2, grid.shape[1:-1]
    is_filtered = mode in ("linear", "cubic") and (2 * filter_radius(mode)) ** rank <= _MAX_TAPS
    is_known = mode == "nearest" or is_filtered
    if not is_known or padding_mode not in ("zeros", "border", "reflection"):
        raise Unsupported(f"it samples {rank} axes in the modes {mode} and {padding_mode}")
    if (x.dtype, grid.dtype) != (F32, F32) or not 0 < rank == len(points):
        raise Unsupported("it does not take a float32 image and a grid of its rank")
    t.require_shape(grid, (x.shape[0], *points, rank))

    def taps(share: Expr, size: Expr) -> list[_Tap]:
        length = size.astype(F32)
        place = (share + 1) / 2 * (length - 1) if align_corners else ((share + 1) * length - 1) / 2
        return _taps(place, size, mode, padding_mode, align_corners)

    shares = [
        t.reshape(t.slice(grid, rank + 1, axis, 1), (grid.shape[0], 1, *points))
        for axis in reversed(range(rank))
    ]
    return t.fitted(_sampled(t, x, shares, taps, points), t.shape)


@translations.register("AffineGrid")
def affine_grid(t: Translator, theta: Value, size: Value, *, align_corners: int) -> Value:
    require_known(size)
    batch, *sizes, rank = t.shape
    t.require_shape(theta, (batch, len(sizes), len(sizes) + 1))

    def share(step: Expr, count: Expr) -> Expr:
        step, count = step.astype(theta.dtype), count.astype(theta.dtype)
        return (
            2 * step / e.maximum(count - 1, 1) - 1 if align_corners else (2 * step + 1) / count - 1
        )

    def factor(column: int) -> Value:
        return t.reshape(t.slice(theta, 2, column, 1), (theta.shape[0], rank, *[1] * len(sizes)))

    y = factor(len(sizes))
    for axis, length in enumerate(sizes):
        shares = t.along(t.loop(share, t.counter(0, length), t.counter(length)), axis, len(sizes))
        shape = (batch, rank, *sizes[: axis + 1], *[1] * (len(sizes) - 1 - axis))
        y = t.loop(fma, shares, factor(len(sizes) - 1 - axis), y, shape=shape)
    return t.transpose(y, (0, *range(2, y.rank), 1))


@translations.register("DeformConv")
def deformable_conv(
    t: Translator,
    x: Value,
    w: Value,
    offset: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    group: int,
    offset_group: int,
) -> Value:
    weights, (batch, channels, *sizes) = w.array, x.shape
    t.require(offset_group, 1, "offset_group is not positive")
    if (x.dtype, group, len(sizes), w.rank) != (F32, 1, 2, 4) or weights.shape[1] % offset_group:
        raise Unsupported("it has groups of filters, or does not take a float32 image")
    t.require_shape(x, (batch, weights.shape[1], *sizes))
    axes, kernel = windows(sizes, weights.shape[2:], t.source.attributes), weights.shape[2:]
    outputs, images, taps = t.shape[2:], batch * offset_group, math.prod(kernel)

    def by_window(x: Value, parts: int) -> Value:
        """[images, parts, *outputs, *kernel]"""
        t.require_shape(x, (batch, offset_group * taps * parts, *outputs))
        return t.transpose(t.reshape(x, (images, *kernel, parts, *outputs)), (0, 3, 4, 5, 1, 2))

    shifts = by_window(offset, 2)
    places = [
        t.loop(
            lambda shift, corner, tap: shift + (corner + tap).astype(F32),
            t.slice(shifts, 1, number, 1),
            t.along(t.counter(-axis.before, outputs[number], axis.stride), 2 + number, 6),
            t.along(t.counter(0, axis.kernel, axis.dilation), 4 + number, 6),
        )
        for number, axis in enumerate(axes)
    ]
    planes = t.reshape(x, (images, channels // offset_group, *sizes))
    linear = partial(_taps, mode="linear", padding="zeros", align_corners=0)
    columns = _sampled(t, planes, places, linear, (*outputs, *kernel))
    columns = t.loop(e.multiply, columns, by_window(mask, 1)) if mask else columns
    grouped = t.reshape(columns, (batch, offset_group, *columns.shape[1:]))
    rows = t.reshape(
        t.transpose(grouped, (0, 3, 4, 5, 6, 1, 2)), (batch, *outputs, weights[0].size)
    )
    y = dense(t, rows, weights.transpose(2, 3, 1, 0).reshape(-1, len(weights)))
    if bias is not None:
        t.require_shape(bias, (len(weights),))
    return with_bias(t, t.transpose(y, (0, 3, 1, 2)), bias)
