"""Convolution by Winograd's method: transform tiles, multiply at each point, transform back."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from ort_cpu.codegen.function import Function, ceil_div, dot, unravel
from ort_cpu.codegen.values import F32, I64, U8, Index, Ptr, Val
from ort_cpu.kernels.base import CACHE_LINE, Access, Epilogue, Kernel, Size
from ort_cpu.kernels.counting import Cursor
from ort_cpu.kernels.product import store_panel_row
from ort_cpu.kernels.tile import Panel, Tile
from ort_cpu.kernels.winograd_transforms import Back, Forward, Transform
from ort_cpu.runtime.layout import GIVEN_UP

PairedTile = Callable[[Index, Ptr, Panel, Ptr], Val]  # it is false if it has left the tile undone


@dataclass(frozen=True)
class Block:
    """`count` transformed tiles as they meet one panel, and where their sums go."""

    count: Index
    inputs: Ptr
    sums: Ptr
    panel: Index
    is_first_panel: Val

    def at(self, inputs: Index, sums: Index) -> Block:
        return replace(self, inputs=self.inputs + inputs, sums=self.sums + sums)


@dataclass(frozen=True)
class Winograd(Kernel):
    """An item is `tile_block` tiles and `panel_block` panels of one group's output channels.

    `x` is padded to whole tiles and dense along the channels, and like the epilogue it has strides
    for the images, rows and columns. `weights` are laid out by panel, point and input channel.
    `channels` and `filters` count those of one group.

    A long 1-D kernel is cut into `tap_groups`, each as long as a tile's outputs. The input of a
    tile's next group is then the next tile, so the groups are just more depth. With a `dilation`,
    the rows are the signal's phases, and `width` is the length of the whole signal.

    The transforms would spread a NaN or an infinity over its tile, so the kernel gives up on those.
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
    tap_groups: int
    dilation: int
    groups: int

    @property
    def points(self) -> int:
        return self.down.points * self.across.points

    def scratch_bytes(self, lanes: int) -> Size:
        return 4 * self.points * sum(self._point_strides(lanes))

    def _row_length(self, lanes: int) -> int:
        """Not a large power of two, so that the tile's rows do not compete for a cache set."""
        padded: int = ceil_div(self.channels, lanes) * lanes
        return padded + 16 * (padded % 256 == 0 and self.tap_groups == 1)

    def _point_strides(self, lanes: int) -> tuple[Size, Size]:
        """Of the transformed inputs, and of the sums."""
        inputs = (self.tile_block + self.tap_groups - 1) * self._row_length(lanes)
        return inputs + 16, self.tile_block * self.tile.vectors * lanes + 16

    def emit(self, f: Function, item: Val, scratch: Ptr) -> None:
        down, across, spare = self.down, self.across, self.tap_groups - 1
        tiles_across = ceil_div(self.width, across.outputs * self.dilation) + spare
        grid = [self.images, ceil_div(self.height, down.outputs), tiles_across]
        panel_width = self.tile.vectors * f.lanes
        panels = ceil_div(self.filters, panel_width)
        block, group, share = unravel(item, [0, self.groups, ceil_div(panels, self.panel_block)])
        first = block * self.tile_block
        count = f.min(math.prod(grid) - spare - first, self.tile_block)
        input_stride, sum_stride = self._point_strides(f.lanes)
        inputs = scratch.cast(F32)
        sums = inputs + self.points * input_stride

        def corner(place: Sequence[Index]) -> list[Index]:
            return [place[0], place[1] * down.outputs, place[2] * across.outputs]

        with Cursor(f, first, grid).take(count + spare) as (number, place):
            source = self.x.at(corner(place)).pointer + group * self.channels
            target = inputs + number * self._row_length(f.lanes)
            strides = self.x.strides[1:3]
            f.run(Forward(down, across), source, *strides, self.channels, target, input_stride)
        first_panel, first_filter = share * self.panel_block, group * self.filters
        with f.loop(first_panel, f.min(first_panel + self.panel_block, panels)) as panel:
            weights = self.weights.at([group * panels + panel]).pointer.cast(U8)
            is_first = f.index(panel).equals(first_panel)
            self._sum_panel(f, Block(count, inputs, sums, panel, is_first), weights)
            outputs = f.array(down.outputs * across.outputs * panel_width, F32)
            back = Back(down, across, panel_width)
            with Cursor(f, first, grid).take(count) as (number, place):
                with f.when(f.run(back, sums + number * panel_width, sum_stride, outputs) > 0):
                    f.leave(GIVEN_UP)
                image, top, left = corner(place)
                width = self.width
                if self.dilation > 1:
                    width = ceil_div(self.width - top, self.dilation)
                sizes = f.min(self.height - top, down.outputs), f.min(width - left, across.outputs)
                with f.loops(sizes) as (row, column):
                    line = self.epilogue.at([image, top + row, left + column])
                    results = outputs + dot([row, column], [across.outputs, 1]) * panel_width
                    start, end = first_filter + panel * panel_width, first_filter + self.filters
                    store_panel_row(f, line, results, start, panel_width, end)

    def _sum_panel(self, f: Function, block: Block, panel: Ptr) -> None:
        """The products at each point."""
        input_stride, sum_stride = self._point_strides(f.lanes)
        depth, step_bytes = self.channels * self.tap_groups, self.tile.step_bytes(f.lanes)
        with f.loop(self.points) as point:
            start = panel + point * (depth * step_bytes)
            b = Panel(start, start + depth * step_bytes, step_bytes)
            paired = self._paired(f, block, point)
            self._multiply(f, block.at(point * input_stride, point * sum_stride), depth, b, paired)

    def _paired(self, f: Function, block: Block, point: Index) -> PairedTile | None:
        return None

    def _height(self, f: Function) -> Index:
        return self.tile.rows

    def _multiply(
        self, f: Function, block: Block, depth: Index, b: Panel, paired: PairedTile | None = None
    ) -> None:
        """The micro-kernel's calls share the prefetching that `b` asks for."""
        assert b.ahead is not None
        tile, height = self.tile, self._height(f)
        share = ceil_div(b.ahead_step, ceil_div(block.count, height))
        ahead_step = f.min(share, tile.prefetches * CACHE_LINE)
        fetched, addresses = f.variable(0), f.array(tile.rows, I64)
        with f.loop(0, block.count, height) as top:
            for row in range(tile.rows):
                start = block.inputs + (top + row) * self._row_length(f.lanes)
                (addresses + row).store(start.address())
            panel = Panel(b.start, b.ahead + fetched.get(), ahead_step)
            sums = block.sums + top * (tile.vectors * f.lanes)
            with f.when(~paired(top, addresses, panel, sums) if paired else True):
                tile.multiply(f, f.min(block.count - top, height), addresses, depth, panel, sums)
            fetched.set(fetched.get() + ahead_step * depth)
