"""Transposing square blocks in registers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ort_cpu.codegen.function import Function, ceil_div, unravel
from ort_cpu.codegen.values import F32, I64, Index, Ptr, Val
from ort_cpu.kernels.base import Access, NativeKernel, Size


def transposed(rows: Sequence[Val]) -> list[Val]:
    """As many vectors as each has lanes. Every round interleaves the two halves of the rows."""
    count, half = len(rows), len(rows) // 2
    low = [lane + side for lane in range(half) for side in (0, count)]
    high = [lane + half for lane in low]
    for _ in range(count.bit_length() - 1):
        rows = [
            rows[i].shuffle(order, rows[i + half]) for i in range(half) for order in (low, high)
        ]
    return list(rows)


@dataclass(frozen=True)
class RowsToColumns:
    """Copies `length` floats from each of a vector's worth of addresses into the columns of a
    dense block, `width` wide, scaled by `factor`. The block has room for whole vectors of rows.
    """

    width: int
    factor: float = 1

    def write(self, f: Function) -> None:
        table, offset = f.pointer_parameter(I64), f.integer_parameter()
        length, block = f.integer_parameter(), f.pointer_parameter(F32)
        with f.loop(0, length, f.lanes) as start:
            mask = f.first_lanes(length - start, f.lanes)
            rows = [_row(table, lane) + (offset + start) for lane in range(f.lanes)]
            for lane, column in enumerate(transposed([row.load(f.lanes, mask) for row in rows])):
                scaled = column if self.factor == 1 else column * self.factor
                (block + (start + lane) * self.width).store(scaled)


@dataclass(frozen=True)
class ColumnsToRows:
    """The reverse of `RowsToColumns`. Addresses may repeat if their columns are equal."""

    width: int

    def write(self, f: Function) -> None:
        table = f.pointer_parameter(I64)
        length = f.integer_parameter()
        block = f.pointer_parameter(F32)
        with f.loop(0, length, f.lanes) as start:
            mask = f.first_lanes(length - start, f.lanes)
            columns = [
                (block + (start + lane) * self.width).load(f.lanes) for lane in range(f.lanes)
            ]
            for lane, row in enumerate(transposed(columns)):
                (_row(table, lane) + start).store(row, mask)


def _row(table: Ptr, lane: int) -> Ptr:
    return table.f.pointer((table + lane).load(), F32)


@dataclass(frozen=True)
class Transposition(NativeKernel):
    """Copies 4-byte elements. `source` is dense along the rows, and `out` along the columns.

    The accesses have strides for `outer`, the rows and the columns. An item is a band of rows, and
    up to `column_block` columns.
    """

    source: Access
    out: Access
    outer: tuple[Size, ...]
    rows: Size
    columns: Size
    band: int
    column_block: Size

    def _place(self, f: Function, item: Val) -> tuple[list[Index], Index, tuple[Index, Index]]:
        """The item's outer coordinates, its band and its range of columns."""
        blocks = ceil_div(self.rows, self.band), ceil_div(self.columns, self.column_block)
        *outer, band, block = unravel(item, [*self.outer, *blocks])
        left = block * self.column_block
        return outer, band, (left, f.min(left + self.column_block, self.columns))

    def emit(self, f: Function, item: Val, scratch: Ptr) -> None:
        outer, band, columns = self._place(f, item)
        source, out, lanes = self.source.at(outer), self.out.at(outer), f.lanes
        first = band * self.band

        def clamped(start: Index, size: Index) -> list[Index]:
            return [f.min(start + lane, size - 1) for lane in range(lanes)]

        with (
            f.loop(*columns, lanes) as left,
            f.loop(first, f.min(first + self.band, self.rows), lanes) as top,
        ):
            row_mask = f.first_lanes(self.rows - top, lanes)
            column_mask = f.first_lanes(self.columns - left, lanes)
            starts = [source.at([top, column]).pointer for column in clamped(left, self.columns)]
            lines = transposed([start.cast(F32).load(lanes, row_mask) for start in starts])
            # Backwards, so that the true last row is written after those that stand in for it.
            for row, line in reversed(list(zip(clamped(top, self.rows), lines, strict=True))):
                out.at([row, left]).pointer.cast(F32).store(line, column_mask)


@dataclass(frozen=True)
class BlockTransposition(Transposition):
    """For elements of other widths, which many CPUs cannot load under a mask. The last blocks
    overlap those before them instead, and what is smaller than a block goes element by element.
    """

    def emit(self, f: Function, item: Val, scratch: Ptr) -> None:
        outer, band, columns = self._place(f, item)
        source, out, first = self.source.at(outer), self.out.at(outer), band * self.band
        stop, width = f.min(first + self.band, self.rows), source.pointer.dtype.itemsize
        dtype, side = np.dtype(f"u{width}"), {1: 16, 2: 8, 8: f.lanes // 2}[width]
        has_blocks = (f.index(self.rows) >= side) & (f.index(self.columns) >= side)
        with (
            f.when(has_blocks),
            f.loop(*columns, side) as across,
            f.loop(first, stop, side) as down,
        ):
            left, top = f.min(across, self.columns - side), f.min(down, self.rows - side)
            starts = [source.at([top, left + column]).pointer for column in range(side)]
            for row, line in enumerate(transposed([s.cast(dtype).load(side) for s in starts])):
                out.at([top + row, left]).pointer.cast(dtype).store(line)
        with f.when(~has_blocks), f.loop(first, stop) as row, f.loop(*columns) as column:
            out.at([row, column]).pointer.store(source.at([row, column]).pointer.load())


@dataclass(frozen=True)
class Interleaving(NativeKernel):
    """A transposition to a few `columns`, such as an image's colours, that `out` holds densely."""

    source: Access
    out: Access
    outer: tuple[Size, ...]
    rows: Size
    columns: int
    band: int

    def emit(self, f: Function, item: Val, scratch: Ptr) -> None:
        *outer, band = unravel(item, [*self.outer, ceil_div(self.rows, self.band)])
        source, out, first = self.source.at(outer), self.out.at(outer), band * self.band
        places = [(row, column) for row in range(f.lanes) for column in range(self.columns)]
        for top, mask in f.vectors(first, f.min(first + self.band, self.rows), f.lanes):
            planes = [source.at([top, n]).pointer.load(f.lanes, mask) for n in range(self.columns)]
            planes += planes[:1] * (4 - self.columns)
            low, high = (planes[n].shuffle(range(2 * f.lanes), planes[n + 1]) for n in (0, 2))
            woven = low.shuffle([column * f.lanes + row for row, column in places], high)
            kept = None if mask is None else mask.shuffle([row for row, _ in places])
            out.at([top]).pointer.store(woven, kept)
