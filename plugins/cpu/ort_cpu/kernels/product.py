"""Matrix products and convolutions: rows of A, read in place, times packed panels of B."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from ort_cpu.codegen.function import Function, ceil_div, unravel
from ort_cpu.codegen.values import BOOL, F32, I64, U8, Index, Ptr, Val
from ort_cpu.kernels.base import CACHE_LINE, Access, Epilogue, NativeKernel, Size
from ort_cpu.kernels.blocks import Dequantize
from ort_cpu.kernels.counting import Cursor
from ort_cpu.kernels.pairing import Pairing, Rows
from ort_cpu.kernels.plain_sums import PlainSums
from ort_cpu.kernels.tile import Panel

READ_AHEAD = 8192  # bytes


@dataclass(frozen=True)
class Product(NativeKernel):
    """An item is `row_block` rows of `panel_block` panels, in one matrix of the batch.

    `a` and the epilogue have strides for the `batch` axes and the `rows` axes, and `b` has strides
    in bytes for the batch. The `pairing` is used where `is_paired` is 1.

    The scratch memory has the taps' offsets, an unpacked panel, a widened one and the scaled rows.
    """

    plain: PlainSums
    a: Access
    b: Access
    epilogue: Epilogue
    batch: tuple[Size, ...]
    rows: tuple[Size, ...]
    columns: Size
    row_block: Size
    panel_block: Size
    unpacking: Dequantize | None  # turns a stored panel into the one that the tile reads
    pairing: Pairing | None = None
    is_paired: Size = 0

    def scratch_ends(self, lanes: int) -> tuple[int, Size, Size]:
        """Where the offsets and the two panels end, in bytes."""
        offsets, steps = self.plain.table_bytes, self.plain.all_steps
        step_bytes = 4 * self.plain.tile.vectors * lanes
        unpacked = (steps + self.unpacking.layout.size) * step_bytes if self.unpacking else 0
        return offsets, offsets + unpacked, offsets + unpacked + self._widens * steps * step_bytes

    @property
    def _widens(self) -> bool:
        is_narrow = self.plain.tile.storage != "float32"
        return self.pairing is not None and (is_narrow or self.pairing.is_levelled)

    def emit(self, f: Function, item: Val, scratch: Ptr) -> None:
        tile, width = self.plain.tile, self.plain.tile.vectors * f.lanes
        row_count, panels = math.prod(self.rows), ceil_div(self.columns, width)
        blocks = ceil_div(row_count, self.row_block), ceil_div(panels, self.panel_block)
        *batch, block, share = unravel(item, [*self.batch, *blocks])
        a, epilogue = self.a.at(batch), self.epilogue.at(batch)
        first = block * self.row_block
        last = f.min(first + self.row_block, row_count)
        steps, table = self.plain.all_steps, scratch.cast(I64)
        if self.plain.taps:
            self.plain.fill_table(f, table)
        unpacked, widened, scaled = (scratch + end for end in self.scratch_ends(f.lanes))
        height: Index = tile.rows
        counts = (
            [tile.rows, row_count % tile.rows or tile.rows] if isinstance(row_count, int) else []
        )
        if self.pairing:
            is_paired = f.index(self.is_paired) > 0
            height, counts = f.select(is_paired, self.pairing.rows, tile.rows), []
        addresses, sums = f.array(tile.rows, I64), f.array(tile.rows * width, tile.sum_dtype)
        # The block's tiles share the prefetching of the next panel. A lone tile just looks ahead.
        share_of_step = ceil_div(tile.step_bytes(f.lanes), ceil_div(last - first, height))
        ahead_step = f.min(share_of_step, tile.prefetches * CACHE_LINE)
        panel_bytes = steps * tile.step_bytes(f.lanes)
        distance = f.select(last - first <= tile.rows, f.index(READ_AHEAD), panel_bytes)
        with self._panels(f, share, panels) as number:
            panel = self._panel(f, self.b.at(batch).pointer.cast(U8), number, unpacked)
            if self.pairing and self._widens:
                with f.when(is_paired):
                    self.pairing.widen(f, tile, panel, number, widened)
            ahead, column = f.variable(distance), number * width
            reader, writer = (Cursor(f, first, self.rows) for _ in range(2))
            with f.loop(first, last, height) as top:
                count = f.min(last - top, height)
                with reader.take(count) as (row, place):
                    (addresses + row).store(a.at(place).pointer.address())
                    epilogue.at(place).prefetch(column, width, epilogue.streams())
                b = Panel(panel, panel + ahead.get(), ahead_step)
                is_done = f.variable(f.constant(False, BOOL))
                if pairing := self.pairing:
                    with f.when(is_paired & (count >= height)):
                        room = scaled.cast(F32) + (top - first) * pairing.row_stride
                        is_first = f.index(number).equals(share * self.panel_block)
                        wide = replace(b, start=widened) if self._widens else b
                        rows = Rows(addresses, room, table, self.plain.taps)
                        is_done.set(pairing.multiply(f, rows, is_first, wide, number, sums))
                with f.when(~is_done.get()):
                    self.plain.multiply(f, count, addresses, b, sums, table, counts)
                ahead.set(ahead.get() + ahead_step * steps)
                with writer.take(count) as (row, place):
                    line = epilogue.at(place)
                    store_panel_row(f, line, sums + row * width, column, width, self.columns)

    @contextmanager
    def _panels(self, f: Function, share: Index, panels: Index) -> Iterator[Index]:
        first = share * self.panel_block
        if isinstance(self.panel_block, int) and self.panel_block == 1:
            yield first
            return
        with f.loop(first, f.min(first + self.panel_block, panels)) as number:
            yield number

    def _panel(self, f: Function, stored: Ptr, number: Index, floats: Ptr) -> Ptr:
        steps: Index = self.plain.all_steps
        if self.unpacking is None:
            return stored + number * (steps * self.plain.tile.step_bytes(f.lanes))
        blocks = ceil_div(steps, self.unpacking.layout.size)
        source = stored + number * (blocks * self.unpacking.block_bytes(f.lanes))
        f.run(self.unpacking, source, blocks, floats)
        return floats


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
