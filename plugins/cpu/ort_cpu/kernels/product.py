"""Matrix products and convolutions: rows of A, read in place, times packed panels of B."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from ort_cpu.codegen.function import Function, ceil_div, is_zero, unravel
from ort_cpu.codegen.values import I64, U8, Index, Ptr, Val
from ort_cpu.kernels.arithmetic import Arithmetic, Panel, Rows
from ort_cpu.kernels.base import CACHE_LINE, Access, Epilogue, NativeKernel, Size, passed
from ort_cpu.kernels.counting import Cursor
from ort_cpu.kernels.plain_sums import PlainSums

READ_AHEAD = 8192  # bytes
_SHALLOW = 64  # words of a row. The work around such a tile counts, and gains from constants


@dataclass(frozen=True)
class Product(NativeKernel):
    """An item is `row_block` rows of `panel_block` panels, in one matrix of the batch.

    `a` and the epilogue have strides for the `batch` axes and the `rows` axes, and `b` for the
    batch and the panels. The scratch memory has the taps' offsets, and then what the arithmetic
    wants for a panel and for each row. Where `by_panel` is 1, neighbouring items have the same
    panels, and otherwise the same rows.
    """

    arithmetic: Arithmetic
    plain: PlainSums
    a: Access
    b: Access
    epilogue: Epilogue
    batch: tuple[Size, ...]
    rows: tuple[Size, ...]
    columns: Size
    row_block: Size
    panel_block: Size
    by_panel: Size = 0
    unit: int = 1  # the columns are a multiple of it

    def parameterized(self) -> Product:
        unit, steps = column_unit(self.arithmetic, self.columns), self.plain.all_steps
        if isinstance(steps, int) and steps * self.arithmetic.step_words <= _SHALLOW:
            return replace(self, unit=unit)
        return replace(
            self,
            arithmetic=self.arithmetic.parameterized(),
            plain=self.plain.parameterized(),
            a=self.a.parameterized(),
            b=self.b.parameterized(),
            epilogue=self.epilogue.parameterized(),
            batch=tuple(map(passed, self.batch)),
            rows=self.rows if len(self.rows) == 1 else tuple(map(passed, self.rows)),
            columns=passed(self.columns) if unit == self.arithmetic.columns else self.columns,
            unit=unit,
        )

    def scratch_bytes(self, row_block: Size) -> Size:
        arithmetic = self.arithmetic
        return self._rows_scratch + arithmetic.takes_tiles * row_block * arithmetic.row_scratch

    @property
    def _rows_scratch(self) -> Size:
        return self.plain.table_bytes + self.arithmetic.panel_scratch(self.plain.all_steps)

    def emit(self, f: Function, item: Val, scratch: Ptr) -> None:
        arithmetic, tile = self.arithmetic, self.plain.tile
        width, height, step_bytes = (
            arithmetic.columns,
            arithmetic.height,
            tile.arithmetic.step_bytes,
        )
        row_count, panels = math.prod(self.rows), ceil_div(self.columns, width)
        blocks = ceil_div(row_count, self.row_block), ceil_div(panels, self.panel_block)
        by_panel = f.index(self.by_panel) > 0
        sizes = (f.select(by_panel, f.index(blocks[1 - n]), blocks[n]) for n in range(2))
        *batch, outer, inner = unravel(item, [*self.batch, *sizes])
        block, share = f.select(by_panel, inner, outer), f.select(by_panel, outer, inner)
        a, b, epilogue = self.a.at(batch), self.b.at(batch), self.epilogue.at(batch)
        first = block * self.row_block
        last = f.min(first + self.row_block, row_count)
        steps, table = self.plain.all_steps, scratch.cast(I64)
        if self.plain.taps:
            self.plain.fill_table(f, table)
        for_panel, for_rows = scratch + self.plain.table_bytes, scratch + self._rows_scratch
        is_fixed = isinstance(row_count, int) and is_zero(arithmetic.takes_tiles)
        counts = [tile.rows, row_count % tile.rows or tile.rows] if is_fixed else []
        addresses, sums = f.array(tile.rows, I64), f.array(tile.rows * width, arithmetic.sum_dtype)
        # The block's tiles share the prefetching of the next panel. A lone tile just looks ahead.
        share_of_step = ceil_div(step_bytes, ceil_div(last - first, height))
        ahead_step = f.min(share_of_step, tile.prefetches * CACHE_LINE)
        panel_bytes = b.strides[0] * b.pointer.dtype.itemsize
        distance = f.select(last - first <= tile.rows, f.index(READ_AHEAD), panel_bytes)
        with self._panels(f, share, panels) as number:
            packed = b.at([number]).pointer.cast(U8)
            start = arithmetic.open_panel(f, packed, number, steps, for_panel)
            ahead, column = f.variable(distance), number * width
            is_first = f.index(number).equals(share * self.panel_block)
            reader, writer = (Cursor(f, first, self.rows) for _ in range(2))
            fixed = [0] * (len(self.rows) - 1)
            with f.loop(first, last, height) as top:
                count = f.min(last - top, height)
                with reader.runs(count) as (taken, place, length):
                    sources, lines = a.moved(place), epilogue.moved(place)
                    with f.loop(length) as row:
                        (addresses + taken + row).store(sources.at([*fixed, row]).pointer.address())
                        lines.at([*fixed, row]).prefetch(column, width, epilogue.streams())
                panel = Panel(start, start + ahead.get(), ahead_step, number, for_panel)
                room = for_rows + (top - first) * arithmetic.row_scratch
                rows = Rows(addresses, count, room, is_first, table, self.plain.taps)
                with f.when(~arithmetic.multiply_tile(f, rows, panel, sums)):
                    self.plain.multiply(f, count, addresses, panel, sums, table, counts)
                ahead.set(ahead.get() + ahead_step * steps)
                with writer.runs(count) as (taken, place, length):
                    lines, results = epilogue.moved(place), sums + taken * width
                    with f.loop(length) as row:
                        line, own = lines.at([*fixed, row]), results + row * width
                        store_panel_row(f, line, own, column, width, self.columns, self.unit)

    @contextmanager
    def _panels(self, f: Function, share: Index, panels: Index) -> Iterator[Index]:
        first = share * self.panel_block
        if isinstance(self.panel_block, int) and self.panel_block == 1:
            yield first
            return
        with f.loop(first, f.min(first + self.panel_block, panels)) as number:
            yield number


def column_unit(arithmetic: Arithmetic, columns: Size) -> int:
    """The columns of a panel or of a vector, if all of those are whole, or else 1."""
    units = (arithmetic.columns, arithmetic.target.lanes) if isinstance(columns, int) else ()
    return next((unit for unit in units if columns % unit == 0), 1)


def store_panel_row(
    f: Function, line: Epilogue, sums: Ptr, first: Index, width: int, columns: Index, unit: int
) -> None:
    """Finish one row of a tile, whose columns start at `first`."""
    if unit == width:
        lanes = width if width & (width - 1) == 0 else f.lanes
        for start in range(0, width, lanes):
            line.store(f, first + start, (sums + start).load(lanes), None)
        return
    for column, mask in f.vectors(0, f.min(columns - first, width), f.lanes, tail=unit == 1):
        line.store(f, first + column, (sums + column).load(f.lanes), mask)
