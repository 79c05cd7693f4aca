"""RoiAlign and MaxRoiPool: regions of an image, each pooled into a grid of bins."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from ort_core.provider import Expr, Unsupported, Value
from ort_core.provider import expr as e
from ort_core.provider.loops import LoopOp, Translator
from ort_core.provider.shapes import ceil_div, product
from ort_cpu.codegen.function import Function, unravel
from ort_cpu.codegen.primitives import maximum
from ort_cpu.codegen.values import F32, I64, Index, Ptr, Val
from ort_cpu.families.table import translations
from ort_cpu.kernels.base import Access, NativeKernel, Size, Work
from ort_cpu.lowering.builder import RegionBuilder, lowering
from ort_cpu.lowering.loops import dense_along, in_memory
from ort_cpu.lowering.views import View
from ort_cpu.runtime.layout import BAD_INDEX

MAX_BIN = 1 << 14  # pixels along one side


@dataclass(frozen=True)
class RegionPoolOp(LoopOp):
    """`x`, the `corners` of the regions, and the image that each lies in."""

    kind: Callable[..., RegionPool]


@translations.register("RoiAlign")
def roi_align(
    t: Translator,
    x: Value,
    regions: Value,
    images: Value,
    *,
    mode: str,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",
) -> Value:
    is_centred = coordinate_transformation_mode == "half_pixel"
    corners = t.loop(lambda x: x * spatial_scale - 0.5 * is_centred, regions)
    shortest = -math.inf if is_centred else 1
    kind = partial(AlignedPool, samples=sampling_ratio, shortest=shortest, takes_max=mode == "max")
    return _pooled(t, x, corners, images, kind)


@translations.register("MaxRoiPool")
def max_roi_pool(t: Translator, x: Value, regions: Value, *, spatial_scale: float) -> Value:
    def rounded(x: Expr) -> Expr:
        x = x * spatial_scale
        return e.where(x < 0, e.ceil(x - 0.5), e.floor(x + 0.5))

    t.require_shape(regions, (t.shape[0], 5))
    images = t.reshape(t.slice(regions, 1, 0, 1), regions.shape[:1])
    return _pooled(t, x, t.loop(rounded, t.slice(regions, 1, 1, 4)), images, MaxPool)


def _pooled(
    t: Translator, x: Value, corners: Value, images: Value, kind: Callable[..., RegionPool]
) -> Value:
    if (x.dtype, corners.dtype, x.rank) != (F32, F32, 4):
        raise Unsupported("it does not take a float32 image")
    t.require_shape(corners, (t.shape[0], 4))
    t.require_shape(images, t.shape[:1])
    t.require(product(x.shape[2:]), 1, "the image is empty")
    shape = (t.shape[0], x.shape[1], *t.source.output.shape[2:])
    return t.emit(RegionPoolOp(kind), [x, corners, t.cast(images, I64)], F32, shape)


@lowering(RegionPoolOp)
def region_pool(
    region: RegionBuilder, op: RegionPoolOp, x: Value, corners: Value, images: Value
) -> View:
    order, lanes = (0, 2, 3, 1), region.target.lanes
    pixels = dense_along(region, region.view(x).transposed(order), -1)
    out = region.output(order).transposed(order)
    kernel = op.kind(
        pixels.access(),
        in_memory(region, corners).access(),
        in_memory(region, images).access(),
        out.access(),
        pixels.shape,
        out.shape[1:3],
        lanes * 4 if x.shape[1] % (lanes * 4) == 0 else lanes,
    )
    cycles = 40 * product(out.shape[:3]) * ceil_div(x.shape[1], lanes)
    failure = f"a region is in none of the {{}} images, or its bins are over {MAX_BIN} pixels wide"
    region.add(Work(kernel, product(out.shape[:2]), cycles), failure, x.shape[0])
    return region.output()


@dataclass(frozen=True)
class RegionPool(NativeKernel):
    """`pixels` is [images, height, width, channels] and `out` [regions, *bins, channels].

    `corners` is [regions, 4], left and top first, in pixels. An item is a row of bins.
    """

    pixels: Access
    corners: Access
    images: Access
    out: Access
    shape: tuple[Size, ...]  # of `pixels`
    bins: tuple[int, int]
    lanes: int

    def emit(self, f: Function, item: Val, scratch: Ptr) -> None:
        region, row = unravel(item, [0, self.bins[0]])
        image = self.images.at([region]).pointer.load()
        left, top, right, bottom = (self.corners.at([region, n]).pointer.load() for n in range(4))
        is_sane = (image >= 0) & (image < self.shape[0])
        for extent, bins in zip((bottom - top, right - left), self.bins, strict=True):
            is_sane &= f.apply("fabs", extent) <= float(MAX_BIN * bins)
        with f.when(~is_sane):
            f.leave(BAD_INDEX)
        with f.loop(self.bins[1]) as column:
            for channel, mask in f.vectors(0, self.shape[3], self.lanes):
                cell = _Cell(self.pixels.at([image]), channel, self.lanes, mask)
                sides = (
                    _Side(top, bottom, f.index(row), self.bins[0], f.index(self.shape[1])),
                    _Side(left, right, f.index(column), self.bins[1], f.index(self.shape[2])),
                )
                pooled = self.pool(f, cell, *sides)
                self.out.at([region, row, column, channel]).pointer.store(pooled, mask)

    def pool(self, f: Function, cell: _Cell, down: _Side, across: _Side) -> Val:
        raise NotImplementedError


@dataclass(frozen=True)
class _Cell:
    pixels: Access
    channel: Index
    lanes: int
    mask: Val | None

    def load(self, row: Index, column: Index) -> Val:
        start: Ptr = self.pixels.at([row, column, self.channel]).pointer
        return start.load(self.lanes, self.mask)


@dataclass(frozen=True)
class _Side:
    """Along one axis: a region, which of its `bins` is meant, and the image's size."""

    start: Val
    end: Val
    number: Val
    bins: int
    size: Val


@dataclass(frozen=True)
class AlignedPool(RegionPool):
    """RoiAlign. With no `samples`, a bin has one along each side for each pixel."""

    samples: int
    shortest: float
    takes_max: bool

    def pool(self, f: Function, cell: _Cell, down: _Side, across: _Side) -> Val:
        rows, columns = (self._count(f, side) for side in (down, across))
        result = f.variable(f.constant(-math.inf if self.takes_max else 0, F32, self.lanes))
        with f.loop(rows) as y:
            is_row_inside, row_taps = self._taps(f, down, y, rows)
            with f.loop(columns) as x:
                is_column_inside, column_taps = self._taps(f, across, x, columns)
                for row, height in row_taps:
                    for column, width in column_taps:
                        term = cell.load(row, column) * (height * width)
                        term = f.select(is_row_inside & is_column_inside, term, 0)
                        result.set(
                            maximum(result.get(), term) if self.takes_max else result.get() + term
                        )
        count = (rows * columns).to(F32)
        return f.select(count > 0, result.get() if self.takes_max else result.get() / count, 0)

    def _bin_length(self, f: Function, side: _Side) -> Val:
        return f.max(side.end - side.start, self.shortest) / side.bins

    def _count(self, f: Function, side: _Side) -> Val:
        if self.samples > 0:
            return f.index(self.samples)
        return f.max(f.apply("ceil", self._bin_length(f, side)), 0).to(I64)

    def _taps(
        self, f: Function, side: _Side, sample: Index, count: Val
    ) -> tuple[Val, list[tuple[Val, Val]]]:
        """Whether the sample is near enough to the image, and its two pixels with their weights."""
        share = side.number.to(F32) + (f.index(sample).to(F32) + 0.5) / count.to(F32)
        place, last = side.start + share * self._bin_length(f, side), side.size - 1
        clamped = f.min(f.select(place > 0, place, 0), last.to(F32))
        below = f.min(clamped.to(I64), last)
        rest = clamped - below.to(F32)
        is_inside = (place >= -1) & (place <= side.size.to(F32))
        return is_inside, [(below, 1 - rest), (f.min(below + 1, last), rest)]


@dataclass(frozen=True)
class MaxPool(RegionPool):
    """MaxRoiPool, whose corners are whole numbers and lie inside the region."""

    def pool(self, f: Function, cell: _Cell, down: _Side, across: _Side) -> Val:
        (top, bottom), (left, right) = (self._span(f, side) for side in (down, across))
        result = f.variable(f.constant(-math.inf, F32, self.lanes))
        with f.loop(top, bottom) as row, f.loop(left, right) as column:
            result.set(maximum(result.get(), cell.load(row, column)))
        return f.select((top < bottom) & (left < right), result.get(), 0)

    def _span(self, f: Function, side: _Side) -> tuple[Val, Val]:
        length = f.max(side.end - side.start + 1, 1) / side.bins
        start, stop = (
            (side.start + f.apply(rounding, (side.number + step).to(F32) * length)).to(I64)
            for step, rounding in enumerate(("floor", "ceil"))
        )
        return f.min(f.max(start, 0), side.size), f.min(f.max(stop, 0), side.size)
