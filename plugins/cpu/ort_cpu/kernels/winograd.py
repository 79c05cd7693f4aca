"""Convolution by Winograd's method: transform tiles, multiply at each point, transform back."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from ort_cpu.codegen.function import Function, ceil_div, dot, unravel
from ort_cpu.codegen.values import F32, I64, U8, Index, Ptr, Val
from ort_cpu.kernels.arithmetic import Arithmetic, Panel, Rows
from ort_cpu.kernels.base import CACHE_LINE, Access, Epilogue, NativeKernel, Pointer, Size
from ort_cpu.kernels.counting import Cursor
from ort_cpu.kernels.plain_sums import PlainSums
from ort_cpu.kernels.product import READ_AHEAD, store_panel_row
from ort_cpu.kernels.tile import Tile
from ort_cpu.kernels.winograd_check import RECORD, Check
from ort_cpu.kernels.winograd_transforms import Back, Forward, Transform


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
    `channels` and `filters` count those of one group. If each filter was scaled, its
    `inverse_scales` undo that.

    A long 1-D kernel is cut into `tap_groups`, each as long as a tile's outputs. The input of a
    tile's next group is then the next tile, so the groups are just more depth. With a `dilation`,
    the rows are the signal's phases, and `width` is the length of the whole signal.

    The transforms spread each input's rounding over its tile. An output that fails the `check` is
    summed again by `direct`, from the panels of `direct_weights`.
    """

    arithmetic: Arithmetic
    tile: Tile
    down: Transform
    across: Transform
    x: Access
    weights: Access
    inverse_scales: Pointer | None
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
    check: Check
    direct: PlainSums
    direct_weights: Access

    @property
    def points(self) -> int:
        return self.down.points * self.across.points

    def scratch_bytes(self, lanes: int) -> Size:
        for_point = (
            4 * sum(self._point_strides(lanes)) + self.tile_block * self.arithmetic.row_scratch
        )
        return self._scratch_ends(lanes)[-1] + self.points * for_point

    def _scratch_ends(self, lanes: int) -> list[Size]:
        """Of the taps' offsets, the direct sums, a tile's outputs and the check's records."""
        row_bytes, outputs = 4 * self.arithmetic.columns, self.down.outputs * self.across.outputs
        records = 4 * RECORD * (self.tile_block + self.tap_groups - 1)
        sizes = self.direct.table_bytes, self.tile.rows * row_bytes, (outputs + 1) * row_bytes
        return list(accumulate(ceil_div(n, CACHE_LINE) * CACHE_LINE for n in (*sizes, records)))

    def _row_length(self, lanes: int) -> int:
        """Not a large power of two, so that the tile's rows do not compete for a cache set."""
        padded: int = ceil_div(self.channels, lanes) * lanes
        return padded + 16 * (padded % 256 == 0 and self.tap_groups == 1)

    def _point_strides(self, lanes: int) -> tuple[Size, Size]:
        """Of the transformed inputs, and of the sums."""
        inputs = (self.tile_block + self.tap_groups - 1) * self._row_length(lanes)
        return inputs + 16, self.tile_block * self.arithmetic.columns + 16

    def emit(self, f: Function, item: Val, scratch: Ptr) -> None:
        down, across, spare = self.down, self.across, self.tap_groups - 1
        tiles_across = ceil_div(self.width, across.outputs * self.dilation) + spare
        grid = [self.images, ceil_div(self.height, down.outputs), tiles_across]
        panel_width = self.arithmetic.columns
        panels = ceil_div(self.filters, panel_width)
        block, group, share = unravel(item, [0, self.groups, ceil_div(panels, self.panel_block)])
        first = block * self.tile_block
        count = f.min(math.prod(grid) - spare - first, self.tile_block)
        input_stride, sum_stride = self._point_strides(f.lanes)
        ends = self._scratch_ends(f.lanes)
        _, outputs, records, inputs = ((scratch + end).cast(F32) for end in ends)
        sums = inputs + self.points * input_stride
        x = replace(self.x, pointer=self.x.pointer + group * self.channels)
        check, strides = self.check.of_group(f, group, panels), self.x.strides[1:3]
        self.direct.fill_table(f, scratch.cast(I64))

        def tiles(count: Index) -> Iterator[tuple[Index, list[Index]]]:
            with Cursor(f, first, grid).take(count) as (number, (image, row, column)):
                yield number, [image, row * down.outputs, column * across.outputs]

        for number, corner in tiles(count + spare):
            target = inputs + number * self._row_length(f.lanes), input_stride
            energy = check.scales, records + number * RECORD
            f.run(
                Forward(down, across),
                x.at(corner).pointer,
                *strides,
                self.channels,
                *target,
                *energy,
            )
        for number, corner in tiles(count):
            with f.when(f.index(self._sizes(f, corner)[1]) > 0):
                check.measure(f, x.at(corner).pointer, strides, records + number * RECORD)
        first_panel, first_filter = share * self.panel_block, group * self.filters
        with f.loop(first_panel, f.min(first_panel + self.panel_block, panels)) as panel:
            weights, direct_weights = (
                access.at([group * panels + panel]).pointer.cast(U8)
                for access in (self.weights, self.direct_weights)
            )
            is_first = f.index(panel).equals(first_panel)
            self._sum_panel(f, Block(count, inputs, sums, panel, is_first), weights)
            for number, corner in tiles(count):
                f.run(
                    Back(down, across, panel_width, self.inverse_scales is not None),
                    sums + number * panel_width,
                    sum_stride,
                    outputs,
                    (self.inverse_scales or outputs) + panel * panel_width,
                )
                sizes = self._sizes(f, corner)
                failed = check.failures(f, outputs, records + number * RECORD, panel, sizes)
                with f.when(failed > 0):
                    self._redo(f, failed, x.at(corner).pointer, direct_weights, scratch)
                with f.loops(sizes) as (row, column):
                    line = self.epilogue.at([corner[0], corner[1] + row, corner[2] + column])
                    results = outputs + dot([row, column], [across.outputs, 1]) * panel_width
                    start, end = first_filter + panel * panel_width, first_filter + self.filters
                    store_panel_row(f, line, results, start, panel_width, end)

    def _sizes(self, f: Function, corner: Sequence[Index]) -> tuple[Index, Index]:
        """How many rows and columns of a tile's outputs exist."""
        _, top, left = corner
        width = ceil_div(self.width - top, self.dilation) if self.dilation > 1 else self.width
        return f.min(self.height - top, self.down.outputs), f.min(width - left, self.across.outputs)

    def _redo(self, f: Function, failed: Val, x: Ptr, weights: Ptr, scratch: Ptr) -> None:
        """Sums the outputs of a tile whose bits are set in `failed` again, a few at a time."""
        sums, outputs = ((scratch + end).cast(F32) for end in self._scratch_ends(f.lanes)[:2])
        rows, width = self.tile.rows, self.arithmetic.columns
        numbers, addresses, left = f.array(rows, I64), f.array(rows, I64), f.variable(failed)
        with f.repeat() as again_if:
            count = f.variable(0)
            with f.repeat() as next_if:
                number = f.intrinsic("cttz.i64", failed, left.get(), "i1 true")
                offset = dot(unravel(number, [0, self.across.outputs]), self.x.strides[1:3])
                (numbers + count.get()).store(number)
                (addresses + count.get()).store((x + offset).address())
                left.set(left.get() & left.get() - 1)
                count.set(count.get() + 1)
                next_if((left.get() > 0) & (count.get() < rows))
            panel = Panel(weights, weights + READ_AHEAD, self.direct.tile.arithmetic.step_bytes)
            self.direct.multiply(f, count.get(), addresses, panel, sums, scratch.cast(I64))
            with f.loop(count.get()) as row, f.loop(0, width, f.lanes) as column:
                result = (sums + (row * width + column)).load(f.lanes)
                (outputs + ((numbers + row).load() * width + column)).store(result)
            again_if(left.get() > 0)

    def _sum_panel(self, f: Function, block: Block, panel: Ptr) -> None:
        """The products at each point."""
        input_stride, _ = self._point_strides(f.lanes)
        depth, step_bytes = self.channels * self.tap_groups, self.arithmetic.step_bytes
        with f.loop(self.points) as point:
            start = panel + point * (depth * step_bytes)
            b = Panel(start, start + depth * step_bytes, step_bytes, block.panel)
            self._multiply(f, block, point, block.inputs + point * input_stride, depth, b)

    def _multiply(
        self, f: Function, block: Block, point: Index, inputs: Ptr, depth: Index, b: Panel
    ) -> None:
        """The micro-kernel's calls share the prefetching that `b` asks for."""
        assert b.ahead is not None
        tile, width, sum_stride = (
            self.tile,
            self.arithmetic.columns,
            self._point_strides(f.lanes)[1],
        )
        arithmetic = self.arithmetic.for_matrix(point, ceil_div(self.filters, width))
        share = ceil_div(b.ahead_step, ceil_div(block.count, arithmetic.height))
        ahead_step = f.min(share, tile.prefetches * CACHE_LINE)
        fetched, addresses = f.variable(0), f.array(tile.rows, I64)
        scratch = (block.sums + self.points * sum_stride).cast(U8)
        with f.loop(0, block.count, arithmetic.height) as top:
            for row in range(tile.rows):
                start = inputs + (top + row) * self._row_length(f.lanes)
                (addresses + row).store(start.address())
            count = f.min(block.count - top, arithmetic.height)
            room = scratch + (point * self.tile_block + top) * arithmetic.row_scratch
            rows = Rows(addresses, count, room, block.is_first_panel)
            panel = replace(b, ahead=b.ahead + fetched.get(), ahead_step=ahead_step)
            sums = block.sums + (point * sum_stride + top * width)
            with f.when(~arithmetic.multiply_tile(f, rows, panel, sums)):
                tile.multiply(f, count, addresses, depth, panel, sums)
            fetched.set(fetched.get() + ahead_step * depth)
