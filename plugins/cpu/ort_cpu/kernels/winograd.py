"""Convolution by Winograd's method: transform tiles, multiply at each point, transform back."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ort_core.provider import DType
from ort_cpu.codegen.function import Function, ceil_div, dot, unravel
from ort_cpu.codegen.values import I64, U8, Index, Ptr, Val
from ort_cpu.kernels.arithmetic import Arithmetic, Panel, Rows
from ort_cpu.kernels.base import (
    CACHE_LINE,
    Access,
    Apart,
    Epilogue,
    NativeKernel,
    Pointer,
    RuntimeArg,
    Size,
    passed,
)
from ort_cpu.kernels.counting import Cursor
from ort_cpu.kernels.outlining import outlined
from ort_cpu.kernels.product import store_panel_row
from ort_cpu.kernels.tile import Tile
from ort_cpu.kernels.winograd_transforms import Transform


@dataclass(frozen=True)
class InputTile:
    """The tile of that `number` in its block, of whose outputs so many rows and columns exist.

    `scratch` is the thread's own. `records` is laid out alike, and lasts as long as the block.
    """

    number: Index
    x: Ptr
    strides: Sequence[Index]
    sizes: Sequence[Index]
    group: Index
    scratch: Ptr
    records: Ptr


@dataclass(frozen=True)
class Stages:
    """What happens to a tile of `channels` before and after its products with `width` filters."""

    down: Transform
    across: Transform
    channels: Size
    width: int

    def parameterized(self) -> Stages:
        """As `NativeKernel.parameterized`."""
        return replace(self, channels=passed(self.channels))

    def scratch_bytes(self, tiles: Size) -> Size:
        return 0

    def forward(self, f: Function, tile: InputTile, out: Ptr, point_stride: Index) -> None:
        raise NotImplementedError

    def measure(self, f: Function, tile: InputTile) -> None:
        """Called once all tiles of a block are transformed."""

    def back(
        self, f: Function, tile: InputTile, panel: Index, sums: Ptr, point_stride: Index, out: Ptr
    ) -> None:
        """Stores the outputs densely. `out` has room for one more."""
        raise NotImplementedError


@dataclass(frozen=True)
class Block:
    """`count` transformed tiles as they meet a panel at some `points`, and where their sums go."""

    count: Index
    inputs: Ptr
    sums: Ptr
    panel: Index
    is_first_panel: Val
    points: tuple[Index, ...] = ()


INPUTS, PRODUCTS, OUTPUTS = 1, 2, 4
ALL_PHASES = INPUTS | PRODUCTS | OUTPUTS


@dataclass(frozen=True)
class Division:
    """An item does its `phases` for so many of a block's `tiles`, `panels` and `points`."""

    phases: Size
    tiles: Size
    panels: Size
    points: Size


@dataclass(frozen=True)
class TileOutputs:
    """Finishes a tile's outputs of `dtype`, so many `down` and `across`, for a panel of `width`.

    The number of filters is a multiple of `unit`.
    """

    epilogue: Epilogue
    dilations: tuple[Size, ...]
    dtype: DType
    down: int
    across: int
    width: int
    unit: int

    def write(self, f: Function) -> None:
        outputs = f.pointer_parameter(self.dtype)
        image, top, left, rows, columns, first, end = (f.integer_parameter() for _ in range(7))
        lines = self.epilogue.moved([image, top, left])
        with f.loops([1, rows * columns] if self.down == 1 else [rows, columns]) as steps:
            line = lines.at([0, *map(operator.mul, steps, self.dilations)])
            ahead = steps[0], steps[1] + 2 * self.across
            upcoming = lines.at([0, *map(operator.mul, ahead, self.dilations)])
            upcoming.prefetch(first, self.width, self.epilogue.streams())
            results = outputs + dot(steps, [self.across, 1]) * self.width
            store_panel_row(f, line, results, first, self.width, end, self.unit)


def row_length(arithmetic: Arithmetic, channels: int, tap_groups: int) -> int:
    """Of a transformed input. Not a large power of two, or rows would compete for a cache set."""
    lanes = arithmetic.target.lanes
    padded: int = ceil_div(ceil_div(channels, arithmetic.step_depth), lanes) * lanes
    return padded + 16 * (padded % 256 == 0 and tap_groups == 1)


@dataclass(frozen=True)
class Winograd(NativeKernel):
    """An item lies in one block of `tile_block` tiles, and one group's output channels.

    `x` is padded to whole tiles and dense along the channels, and like the epilogue it has strides
    for the images, rows and columns. `weights` are laid out by panel, point and input channel.
    `filters` counts those of one group.

    If each step has one phase, there is one block, which all threads keep in `shared`.

    A long 1-D kernel is cut into `tap_groups`, each as long as a tile's outputs. The input of a
    tile's next group is then the next tile, so the groups are just more depth. With `dilations`,
    the pixels that lie so far apart are an image of their own.
    """

    arithmetic: Arithmetic
    tile: Tile
    stages: Stages
    x: Access
    weights: Access
    images: Size
    height: Size
    width: Size
    filters: Size
    tile_block: Size
    division: Division
    shared: Pointer
    points: Size
    row_length: Size
    tap_groups: Size
    dilations: tuple[Size, ...]
    groups: int
    store: Any  # `TileOutputs`, which become a function

    def parameterized(self) -> Winograd:
        return replace(
            self,
            arithmetic=self.arithmetic.parameterized(),
            stages=self.stages.parameterized(),
            x=self.x.parameterized(),
            weights=self.weights.parameterized(),
            height=passed(self.height),
            filters=RuntimeArg(self.filters),
            points=RuntimeArg(self.points),
            row_length=RuntimeArg(self.row_length),
            tap_groups=RuntimeArg(self.tap_groups),
            dilations=tuple(map(passed, self.dilations)),
            store=Apart(self.store),
        )

    @property
    def steps(self) -> Size:
        """Of the micro-kernel, for the channels."""
        return ceil_div(self.stages.channels, self.arithmetic.step_depth)

    def scratch_bytes(self) -> Size:
        for_point = 4 * sum(self._point_strides) + self.tile_block * self.arithmetic.row_scratch
        return self._scratch_ends[-1] + self.points * for_point

    def shared_bytes(self) -> Size:
        """As the scratch memory, but with sums for every panel."""
        inputs, sums = self._point_strides
        return self._scratch_ends[-1] + 4 * self.points * (inputs + self._panels * sums)

    @property
    def own_bytes(self) -> Size:
        """Of the scratch memory, if the block is shared."""
        return self._scratch_ends[-1]

    @property
    def _panels(self) -> Size:
        return ceil_div(self.filters, self.arithmetic.columns)

    @property
    def _scratch_ends(self) -> tuple[Size, Size]:
        """Of what the stages use, and of a tile's outputs."""
        stages = self.stages
        outputs = 4 * stages.width * (stages.down.outputs * stages.across.outputs + 1)
        own = stages.scratch_bytes(self.tile_block + self.tap_groups - 1)
        return own, own + ceil_div(outputs, CACHE_LINE) * CACHE_LINE

    @property
    def _point_strides(self) -> tuple[Size, Size]:
        """Of the transformed inputs, and of the sums."""
        inputs = (self.tile_block + self.tap_groups - 1) * self.row_length
        return inputs + 16, self.tile_block * self.arithmetic.columns + 16

    def emit(self, f: Function, item: Val, scratch: Ptr) -> None:
        stages, spare = self.stages, self.tap_groups - 1
        down, across = stages.down, stages.across
        apart_down, apart_across = self.dilations
        grid = [
            self.images * apart_down * apart_across,
            ceil_div(self.height, down.outputs * apart_down),
            ceil_div(self.width, across.outputs * apart_across) + spare,
        ]
        panel_width, panels, division = self.arithmetic.columns, self._panels, self.division
        sizes = panels, self.points, self.tile_block
        lengths = division.panels, division.points, division.tiles
        block, group, *shares = unravel(item, [0, self.groups, *map(ceil_div, sizes, lengths)])
        first_panel, first_point, top = map(operator.mul, shares, lengths)
        first = block * self.tile_block
        in_block = f.min(math.prod(grid) - spare - first, self.tile_block)
        count = f.min(in_block - top, division.tiles)
        (input_stride, sum_stride), row_length = self._point_strides, self.row_length
        is_whole, dtype = division.phases.equals(ALL_PHASES), self.arithmetic.sum_dtype
        memory = f.pointer(f.select(is_whole, scratch.address(), self.shared.address()), U8)
        outputs = (scratch + self._scratch_ends[0]).cast(dtype)
        inputs = (memory + self._scratch_ends[1]).cast(dtype)
        x = replace(self.x, pointer=self.x.pointer + group * stages.channels)

        def during(phase: int, amount: Index) -> Val:
            return f.select((division.phases & phase) > 0, f.index(amount), 0)

        def tiles(start: Index, count: Index) -> Iterator[tuple[InputTile, list[Index]]]:
            with Cursor(f, first + start, grid).take(count) as (number, (part, row, column)):
                image, *origin = unravel(part, [0, *self.dilations])
                steps = row * (down.outputs * apart_down), column * (across.outputs * apart_across)
                corner = [image, *map(operator.add, origin, steps)]
                strides = [*map(operator.mul, x.strides[1:3], self.dilations)]
                place = x.at(corner).pointer, strides, self._sizes(f, corner), group
                yield InputTile(start + number, *place, scratch, memory), corner

        with_spare = count + f.select(top + count < in_block, 0, spare)
        for tile, _ in tiles(top, during(INPUTS, with_spare)):
            stages.forward(f, tile, inputs + tile.number * row_length, input_stride)
        # The items that multiply these tiles divide the measuring of them.
        turns = f.select(is_whole, 1, panels * self.points)
        turn = f.select(is_whole, 0, first_panel * self.points + first_point)
        start, stop = (count * (turn + n) // turns for n in range(2))
        for tile, _ in tiles(top + start, during(PRODUCTS, stop - start)):
            stages.measure(f, tile)
        first_filter = group * self.filters
        with f.loop(first_panel, f.min(first_panel + division.panels, panels)) as panel:
            weights = self.weights.at([group * panels + panel]).pointer.cast(U8)
            sums = inputs + self.points * (input_stride + f.select(is_whole, 0, panel) * sum_stride)
            points = first_point, first_point + during(PRODUCTS, division.points)
            own = inputs + top * row_length, sums + top * panel_width
            is_first = f.index(panel).equals(first_panel)
            self._sum_panel(f, Block(count, *own, panel, is_first, points), weights)
            for tile, corner in tiles(top, during(OUTPUTS, count)):
                stages.back(f, tile, panel, sums + tile.number * panel_width, sum_stride, outputs)
                left, end = first_filter + panel * panel_width, first_filter + self.filters
                self.store(outputs, *corner, *tile.sizes, left, end)

    def _sizes(self, f: Function, corner: Sequence[Index]) -> list[Index]:
        """How many rows and columns of a tile's outputs exist."""
        rests = self.height - corner[1], self.width - corner[2]
        axes = zip(rests, self.dilations, (self.stages.down, self.stages.across), strict=True)
        return [
            f.min(f.max(rest, 0), way.outputs)
            if apart == 1
            else sum((rest > apart * n).to(I64) for n in range(way.outputs))  # spares a division
            for rest, apart, way in axes
        ]

    def _sum_panel(self, f: Function, block: Block, panel: Ptr) -> None:
        """The products at each point."""
        input_stride, _ = self._point_strides
        depth, step_bytes = self.steps * self.tap_groups, self.arithmetic.step_bytes
        with f.loop(*block.points) as point:
            start = panel + point * (depth * step_bytes)
            b = Panel(start, start + depth * step_bytes, step_bytes, block.panel)
            self._multiply(f, block, point, block.inputs + point * input_stride, depth, b)

    def _multiply(
        self, f: Function, block: Block, point: Index, inputs: Ptr, depth: Index, b: Panel
    ) -> None:
        sum_stride = self._point_strides[1]
        arithmetic = self.arithmetic.for_matrix(point, self._panels)
        scratch = (block.sums + self.points * sum_stride).cast(U8)
        room = scratch + point * self.tile_block * arithmetic.row_scratch
        own = replace(block, inputs=inputs, sums=block.sums + point * sum_stride, points=())
        sizes = f.index(self.row_length), f.index(depth)
        _multiply_point(f, arithmetic, self.tile, own, b, room, *sizes)


@outlined
def _multiply_point(
    f: Function,
    arithmetic: Arithmetic,
    tile: Tile,
    block: Block,
    b: Panel,
    scratch: Ptr,
    row_length: Val,
    depth: Val,
) -> None:
    """The micro-kernel's calls share the prefetching that `b` asks for."""
    assert b.ahead is not None
    share = ceil_div(b.ahead_step, ceil_div(block.count, arithmetic.height))
    ahead_step = f.min(share, tile.prefetches * CACHE_LINE)
    fetched, addresses = f.variable(0), f.array(tile.rows, I64)
    with f.loop(0, block.count, arithmetic.height) as top:
        for row in range(tile.rows):
            (addresses + row).store((block.inputs + (top + row) * row_length).address())
        count = f.min(block.count - top, arithmetic.height)
        rows = Rows(addresses, count, scratch + top * arithmetic.row_scratch, block.is_first_panel)
        panel = replace(b, ahead=b.ahead + fetched.get(), ahead_step=ahead_step)
        sums = block.sums + top * arithmetic.columns
        with f.when(~arithmetic.multiply_tile(f, rows, panel, sums)):
            tile.multiply(f, count, addresses, depth, panel, sums)
        fetched.set(fetched.get() + ahead_step * depth)
