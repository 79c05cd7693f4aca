"""Matrix products and convolutions: rows of A, read in place, times packed panels of B."""

from __future__ import annotations

import math
from dataclasses import dataclass

from ort_cpu.codegen.function import Function, ceil_div, dot, unravel
from ort_cpu.codegen.values import I64, U8, Index, Ptr, Val
from ort_cpu.kernels.base import CACHE_LINE, Access, Epilogue, Kernel, Size
from ort_cpu.kernels.blocks import Dequantize
from ort_cpu.kernels.counting import Cursor
from ort_cpu.kernels.tile import Panel, Tile

_READ_AHEAD = 8192  # bytes


@dataclass(frozen=True)
class Product(Kernel):
    """An item is `row_block` rows of one panel, in one matrix of the batch.

    `a` and the epilogue have strides for the `batch` axes and the `rows` axes, and `b` has strides
    in bytes for the batch. A row is `steps` of the tile deep, once for each place in the window
    that `taps` spans. `tap_strides` are in bytes.
    """

    tile: Tile
    a: Access
    b: Access
    epilogue: Epilogue
    batch: tuple[Size, ...]
    rows: tuple[Size, ...]
    columns: Size
    steps: Size
    row_block: Size
    taps: tuple[int, ...] = ()
    tap_strides: tuple[Size, ...] = ()
    unpacking: Dequantize | None = None  # turns a stored panel into the one that the tile reads

    def emit(self, f: Function, item: Val, scratch: Ptr) -> None:
        tile, width = self.tile, self.tile.vectors * f.lanes
        row_count, panels = math.prod(self.rows), ceil_div(self.columns, width)
        *batch, block, number = unravel(
            item, [*self.batch, ceil_div(row_count, self.row_block), panels]
        )
        a, epilogue = self.a.at(batch), self.epilogue.at(batch)
        steps = self.steps * math.prod(self.taps)
        panel_bytes = steps * tile.step_bytes(f.lanes)
        stored = self.b.at(batch).pointer.cast(U8)
        if self.unpacking is None:
            panel = stored + number * panel_bytes
        else:
            panel, blocks = scratch, ceil_div(steps, self.unpacking.layout.size)
            f.run(
                self.unpacking,
                stored + number * (blocks * self.unpacking.block_bytes(f.lanes)),
                blocks,
                panel,
            )
        first = block * self.row_block
        last = f.min(first + self.row_block, row_count)
        # The block's tiles share the prefetching of the next panel. A lone tile just looks ahead.
        share = ceil_div(tile.step_bytes(f.lanes), ceil_div(last - first, tile.rows))
        ahead_step = f.min(share, tile.prefetches * CACHE_LINE)
        ahead = f.variable(f.select(last - first <= tile.rows, f.index(_READ_AHEAD), panel_bytes))
        taps = self._tap_table(f, scratch.cast(I64))
        addresses, sums = f.array(tile.rows, I64), f.array(tile.rows * width, tile.sum_dtype)
        counts = (
            [tile.rows, row_count % tile.rows or tile.rows] if isinstance(row_count, int) else []
        )
        streams = epilogue.streams()
        reader, writer = (Cursor(f, first, self.rows) for _ in range(2))
        with f.loop(first, last, tile.rows) as top:
            count = f.min(last - top, tile.rows)
            with reader.take(count) as (row, place):
                (addresses + row).store(a.at(place).pointer.address())
                epilogue.at(place).prefetch(number * width, width, streams)
            b = Panel(panel, panel + ahead.get(), ahead_step)
            tile.multiply(f, count, addresses, self.steps, b, sums, taps, counts)
            ahead.set(ahead.get() + ahead_step * steps)
            with writer.take(count) as (row, place):
                line = epilogue.at(place)
                store_panel_row(f, line, sums + row * width, number * width, width, self.columns)

    def _tap_table(self, f: Function, table: Ptr) -> tuple[Ptr, Index] | None:
        if not self.taps:
            return None
        places = [math.prod(self.taps[axis + 1 :]) for axis in range(len(self.taps))]
        with f.loops(self.taps) as tap:
            (table + dot(tap, places)).store(f.index(dot(tap, self.tap_strides)))
        return table, math.prod(self.taps)


def store_panel_row(
    f: Function, line: Epilogue, sums: Ptr, first: Index, width: int, columns: Index
) -> None:
    """Finish one row of a tile, whose columns start at `first`."""
    if isinstance(columns, int) and columns % width == 0:
        lanes = width if width & (width - 1) == 0 else f.lanes
        for start in range(0, width, lanes):
            line.store(f, first + start, (sums + start).load(lanes), None)
        return
    is_whole = isinstance(columns, int) and columns % f.lanes == 0
    for column, mask in f.vectors(0, f.min(columns - first, width), f.lanes, tail=not is_whole):
        line.store(f, first + column, (sums + column).load(f.lanes), mask)
