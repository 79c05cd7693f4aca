"""Convolution by Winograd's method: transform tiles, multiply at each point, transform back."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from ort_core.provider import Array
from ort_cpu.codegen.function import Function, ceil_div, dot, unravel
from ort_cpu.codegen.values import F32, I64, U8, Index, Ptr, Val
from ort_cpu.kernels.base import CACHE_LINE, Access, Epilogue, Kernel, Size
from ort_cpu.kernels.counting import Cursor
from ort_cpu.kernels.product import store_panel_row
from ort_cpu.kernels.tile import Panel, Tile

# With infinity as the last point. These err a third as much as the usual 0, 1, -1, 2, -2.
_POINTS = (0, 1, -1, 0.5, -2, 2, -0.5)


@dataclass(frozen=True)
class Transform:
    """F(outputs, taps) along one axis: y = back @ ((weights @ w) * (forward @ x))."""

    outputs: int
    taps: int

    @property
    def points(self) -> int:
        return self.outputs + self.taps - 1

    @property
    def matrices(self) -> tuple[Array, Array, Array]:
        """forward, weights and back."""
        return _matrices(self.outputs, self.taps)


@cache
def _matrices(outputs: int, taps: int) -> tuple[Array, Array, Array]:
    points = np.array(_POINTS[: outputs + taps - 2], float)

    def evaluation(terms: int) -> Array:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    others = [np.delete(points, index) for index in range(len(points))]
    rows = [np.append(np.atleast_1d(np.poly(rest))[::-1], 0) for rest in others]
    forward = np.array([*rows, np.atleast_1d(np.poly(points))[::-1]])
    scales = [*(np.prod(point - rest) for point, rest in zip(points, others, strict=True)), 1]
    return forward, evaluation(taps) / np.array(scales)[:, None], evaluation(outputs).T


def _applied(matrix: Array, vectors: Sequence[Val]) -> list[Val]:
    results = []
    for row in matrix.tolist():
        terms = sorted(
            ((c, v) for c, v in zip(row, vectors, strict=True) if c), key=lambda t: t[0] != 1
        )
        (coefficient, vector), *rest = terms
        total = vector if coefficient == 1 else vector * coefficient
        for coefficient, vector in rest:
            if abs(coefficient) == 1:
                total = total + vector if coefficient > 0 else total - vector
            else:
                total = vector.f.fma(vector, coefficient, total)
        results.append(total)
    return results


def _applied_to_grid(down: Array, across: Array, grid: Sequence[Sequence[Val]]) -> list[Val]:
    columns = [_applied(down, column) for column in zip(*grid, strict=True)]
    return [value for row in zip(*columns, strict=True) for value in _applied(across, row)]


@dataclass(frozen=True)
class _Forward:
    """Transforms one tile for all its channels, and scatters the points `point_stride` apart."""

    down: Transform
    across: Transform

    def write(self, f: Function) -> None:
        x = f.pointer_parameter(F32)
        row_stride = f.integer_parameter()
        column_stride = f.integer_parameter()
        channels = f.integer_parameter()
        out = f.pointer_parameter(F32)
        point_stride = f.integer_parameter()
        with f.loop(0, channels, f.lanes) as channel:
            grid = [
                [
                    (x + (channel + row * row_stride + column * column_stride)).load(f.lanes)
                    for column in range(self.across.points)
                ]
                for row in range(self.down.points)
            ]
            points = _applied_to_grid(self.down.matrices[0], self.across.matrices[0], grid)
            for number, point in enumerate(points):
                (out + (channel + number * point_stride)).store(point)


@dataclass(frozen=True)
class _Back:
    """Transforms one tile's sums, `width` channels of them, into a dense block of outputs."""

    down: Transform
    across: Transform
    width: int

    def write(self, f: Function) -> None:
        sums = f.pointer_parameter(F32)
        point_stride = f.integer_parameter()
        out = f.pointer_parameter(F32)
        with f.loop(0, self.width, f.lanes) as channel:
            numbers = itertools.count()
            grid = [
                [
                    (sums + (channel + next(numbers) * point_stride)).load(f.lanes)
                    for _ in range(self.across.points)
                ]
                for _ in range(self.down.points)
            ]
            outputs = _applied_to_grid(self.down.matrices[2], self.across.matrices[2], grid)
            for number, output in enumerate(outputs):
                (out + (channel + number * self.width)).store(output)


@dataclass(frozen=True)
class Winograd(Kernel):
    """An item is `tile_block` tiles and `panel_block` panels of one group's output channels.

    `x` is padded to whole tiles and dense along the channels, and like the epilogue it has strides
    for the images, rows and columns. `weights` are laid out by panel, point and input channel.
    `channels` and `filters` count those of one group.

    A long 1-D kernel is cut into `tap_groups`, each as long as a tile's outputs. The input of a
    tile's next group is then the next tile, so the groups are just more depth. With a `dilation`,
    the rows are the signal's phases, and `width` is the length of the whole signal.
    """

    tile: Tile
    down: Transform
    across: Transform
    x: Access
    weights: Access
    epilogue: Epilogue
    images: Size
    height: Size
    width: Size
    channels: int
    filters: int
    tile_block: Size
    panel_block: Size
    tap_groups: int = 1
    dilation: int = 1
    groups: int = 1

    def scratch_bytes(self, lanes: int) -> Size:
        points = self.down.points * self.across.points
        return 4 * points * sum(self._point_strides(lanes))

    def _row_length(self, lanes: int) -> int:
        """Not a large power of two, so that the tile's rows do not compete for a cache set."""
        padded: int = ceil_div(self.channels, lanes) * lanes
        return padded + 16 * (padded % 256 == 0 and self.tap_groups == 1)

    def _point_strides(self, lanes: int) -> tuple[Size, Size]:
        inputs = (self.tile_block + self.tap_groups - 1) * self._row_length(lanes)
        return inputs + 16, self.tile_block * self.tile.vectors * lanes + 16

    def emit(self, f: Function, item: Val, scratch: Ptr) -> None:
        tile, down, across = self.tile, self.down, self.across
        grid = [
            self.images,
            ceil_div(self.height, down.outputs),
            ceil_div(self.width, across.outputs * self.dilation) + self.tap_groups - 1,
        ]
        points, panel_width = down.points * across.points, tile.vectors * f.lanes
        panels = ceil_div(self.filters, panel_width)
        shares = ceil_div(panels, self.panel_block)
        block, group, share = unravel(item, [0, self.groups, shares])
        first = block * self.tile_block
        count = f.min(math.prod(grid) - (self.tap_groups - 1) - first, self.tile_block)
        row_length = self._row_length(f.lanes)
        input_stride, sum_stride = self._point_strides(f.lanes)
        inputs = scratch.cast(F32)
        sums = inputs + points * input_stride

        def corner(place: Sequence[Index]) -> list[Index]:
            return [place[0], place[1] * down.outputs, place[2] * across.outputs]

        sources = Cursor(f, first, grid)
        with sources.take(f.min(math.prod(grid) - first, count + self.tap_groups - 1)) as (
            number,
            place,
        ):
            source = self.x.at(corner(place)).pointer + group * self.channels
            target = inputs + number * row_length
            f.run(
                _Forward(down, across),
                source,
                *self.x.strides[1:3],
                self.channels,
                target,
                input_stride,
            )
        first_panel, first_filter = share * self.panel_block, group * self.filters
        with f.loop(first_panel, f.min(first_panel + self.panel_block, panels)) as panel:
            with f.loop(points) as point:
                weights = self.weights.at([group * panels + panel, point]).pointer.cast(U8)
                self._multiply(
                    f, count, inputs + point * input_stride, weights, sums + point * sum_stride
                )
            outputs = f.array(down.outputs * across.outputs * panel_width, F32)
            with Cursor(f, first, grid).take(count) as (number, place):
                f.run(
                    _Back(down, across, panel_width),
                    sums + number * panel_width,
                    sum_stride,
                    outputs,
                )
                image, top, left = corner(place)
                width = (
                    ceil_div(self.width - top, self.dilation) if self.dilation > 1 else self.width
                )
                sizes = f.min(self.height - top, down.outputs), f.min(width - left, across.outputs)
                with f.loops(sizes) as (row, column):
                    line = self.epilogue.at([image, top + row, left + column])
                    results = outputs + dot([row, column], [across.outputs, 1]) * panel_width
                    start, end = first_filter + panel * panel_width, first_filter + self.filters
                    store_panel_row(f, line, results, start, panel_width, end)

    def _multiply(self, f: Function, count: Index, inputs: Ptr, weights: Ptr, sums: Ptr) -> None:
        tile, step_bytes = self.tile, self.tile.step_bytes(f.lanes)
        share = ceil_div(step_bytes, ceil_div(count, tile.rows))
        ahead_step = f.min(share, tile.prefetches * CACHE_LINE)
        depth = self.channels * self.tap_groups
        ahead = f.variable(depth * step_bytes)
        addresses = f.array(tile.rows, I64)
        with f.loop(0, count, tile.rows) as top:
            for row in range(tile.rows):
                (addresses + row).store(
                    (inputs + (top + row) * self._row_length(f.lanes)).address()
                )
            panel = Panel(weights, weights + ahead.get(), ahead_step)
            target = sums + top * (tile.vectors * f.lanes)
            tile.multiply(f, f.min(count - top, tile.rows), addresses, depth, panel, target)
            ahead.set(ahead.get() + ahead_step * depth)
