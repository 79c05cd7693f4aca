"""Convolution by Winograd's method: transform tiles, multiply at each point, transform back."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ort_cpu.codegen.function import Function, ceil_div, dot, unravel
from ort_cpu.codegen.values import I64, U8, Index, Ptr, Val
from ort_cpu.kernels.arithmetic import Arithmetic, Panel, Rows
from ort_cpu.kernels.base import CACHE_LINE, Access, Epilogue, NativeKernel, Size
from ort_cpu.kernels.counting import Cursor
from ort_cpu.kernels.outlining import outlined
from ort_cpu.kernels.product import store_panel_row
from ort_cpu.kernels.tile import Tile
from ort_cpu.kernels.winograd_transforms import Transform


@dataclass(frozen=True)
class InputTile:
    """The tile of that `number` in its block, of whose outputs so many rows and columns exist."""

    number: Index
    x: Ptr
    strides: Sequence[Index]
    sizes: Sequence[Index]
    group: Index
    scratch: Ptr


@dataclass(frozen=True)
class Stages:
    """What happens to a tile of `channels` before and after its products with `width` filters."""

    down: Transform
    across: Transform
    channels: int
    width: int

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
    """`count` transformed tiles as they meet one panel, and where their sums go."""

    count: Index
    inputs: Ptr
    sums: Ptr
    panel: Index
    is_first_panel: Val


@dataclass(frozen=True)
class Winograd(NativeKernel):
    """An item is `tile_block` tiles and `panel_block` panels of one group's output channels.

    `x` is padded to whole tiles and dense along the channels, and like the epilogue it has strides
    for the images, rows and columns. `weights` are laid out by panel, point and input channel.
    `filters` counts those of one group.

    A long 1-D kernel is cut into `tap_groups`, each as long as a tile's outputs. The input of a
    tile's next group is then the next tile, so the groups are just more depth. With a `dilation`,
    the rows are the signal's phases, and `width` is the length of the whole signal.
    """

    arithmetic: Arithmetic
    tile: Tile
    stages: Stages
    x: Access
    weights: Access
    epilogue: Epilogue
    images: Size
    height: Size
    width: Size
    filters: int
    tile_block: Size
    panel_block: Size
    tap_groups: int
    dilation: int
    groups: int

    @property
    def points(self) -> int:
        return self.stages.down.points * self.stages.across.points

    @property
    def steps(self) -> int:
        """Of the micro-kernel, for the channels."""
        return int(ceil_div(self.stages.channels, self.arithmetic.step_depth))

    def scratch_bytes(self, lanes: int) -> Size:
        for_point = (
            4 * sum(self._point_strides(lanes)) + self.tile_block * self.arithmetic.row_scratch
        )
        return self._scratch_ends[-1] + self.points * for_point

    @property
    def _scratch_ends(self) -> tuple[Size, Size]:
        """Of what the stages use, and of a tile's outputs."""
        stages = self.stages
        outputs = 4 * stages.width * (stages.down.outputs * stages.across.outputs + 1)
        own = stages.scratch_bytes(self.tile_block + self.tap_groups - 1)
        return own, own + ceil_div(outputs, CACHE_LINE) * CACHE_LINE

    def _row_length(self, lanes: int) -> int:
        """Not a large power of two, so that the tile's rows do not compete for a cache set."""
        padded: int = ceil_div(self.steps, lanes) * lanes
        return padded + 16 * (padded % 256 == 0 and self.tap_groups == 1)

    def _point_strides(self, lanes: int) -> tuple[Size, Size]:
        """Of the transformed inputs, and of the sums."""
        inputs = (self.tile_block + self.tap_groups - 1) * self._row_length(lanes)
        return inputs + 16, self.tile_block * self.arithmetic.columns + 16

    def emit(self, f: Function, item: Val, scratch: Ptr) -> None:
        stages, spare = self.stages, self.tap_groups - 1
        down, across = stages.down, stages.across
        tiles_across = ceil_div(self.width, across.outputs * self.dilation) + spare
        grid = [self.images, ceil_div(self.height, down.outputs), tiles_across]
        panel_width = self.arithmetic.columns
        panels = ceil_div(self.filters, panel_width)
        block, group, share = unravel(item, [0, self.groups, ceil_div(panels, self.panel_block)])
        first = block * self.tile_block
        count = f.min(math.prod(grid) - spare - first, self.tile_block)
        input_stride, sum_stride = self._point_strides(f.lanes)
        outputs, inputs = (
            (scratch + end).cast(self.arithmetic.sum_dtype) for end in self._scratch_ends
        )
        sums = inputs + self.points * input_stride
        x = replace(self.x, pointer=self.x.pointer + group * stages.channels)

        def tiles(count: Index) -> Iterator[tuple[InputTile, list[Index]]]:
            with Cursor(f, first, grid).take(count) as (number, (image, row, column)):
                corner = [image, row * down.outputs, column * across.outputs]
                start, sizes = x.at(corner).pointer, self._sizes(f, corner)
                yield InputTile(number, start, x.strides[1:3], sizes, group, scratch), corner

        for tile, _ in tiles(count + spare):
            stages.forward(f, tile, inputs + tile.number * self._row_length(f.lanes), input_stride)
        for tile, _ in tiles(count):
            stages.measure(f, tile)
        first_panel, first_filter = share * self.panel_block, group * self.filters
        with f.loop(first_panel, f.min(first_panel + self.panel_block, panels)) as panel:
            weights = self.weights.at([group * panels + panel]).pointer.cast(U8)
            is_first = f.index(panel).equals(first_panel)
            self._sum_panel(f, Block(count, inputs, sums, panel, is_first), weights)
            for tile, corner in tiles(count):
                stages.back(f, tile, panel, sums + tile.number * panel_width, sum_stride, outputs)
                with f.loops(tile.sizes) as (row, column):
                    line = self.epilogue.at([corner[0], corner[1] + row, corner[2] + column])
                    results = outputs + dot([row, column], [across.outputs, 1]) * panel_width
                    start, end = first_filter + panel * panel_width, first_filter + self.filters
                    store_panel_row(f, line, results, start, panel_width, end)

    def _sizes(self, f: Function, corner: Sequence[Index]) -> tuple[Index, Index]:
        """How many rows and columns of a tile's outputs exist."""
        (_, top, left), down, across = corner, self.stages.down, self.stages.across
        width = ceil_div(self.width - top, self.dilation) if self.dilation > 1 else self.width
        return f.min(self.height - top, down.outputs), f.min(width - left, across.outputs)

    def _sum_panel(self, f: Function, block: Block, panel: Ptr) -> None:
        """The products at each point."""
        input_stride, _ = self._point_strides(f.lanes)
        depth, step_bytes = self.steps * self.tap_groups, self.arithmetic.step_bytes
        with f.loop(self.points) as point:
            start = panel + point * (depth * step_bytes)
            b = Panel(start, start + depth * step_bytes, step_bytes, block.panel)
            self._multiply(f, block, point, block.inputs + point * input_stride, depth, b)

    def _multiply(
        self, f: Function, block: Block, point: Index, inputs: Ptr, depth: Index, b: Panel
    ) -> None:
        width, sum_stride = self.arithmetic.columns, self._point_strides(f.lanes)[1]
        arithmetic = self.arithmetic.for_matrix(point, ceil_div(self.filters, width))
        scratch = (block.sums + self.points * sum_stride).cast(U8)
        room = scratch + point * self.tile_block * arithmetic.row_scratch
        own = replace(block, inputs=inputs, sums=block.sums + point * sum_stride)
        sizes = f.index(self._row_length(f.lanes)), f.index(depth)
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
