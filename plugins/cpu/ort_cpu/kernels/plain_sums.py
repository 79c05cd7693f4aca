"""Sums of products term by term: over a window, to any depth, and past padding in the filters."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

from ort_core.provider.loops import ABSENT_TAP, MOST_ADDITIONS
from ort_cpu.codegen.function import Function, ceil_div, dot
from ort_cpu.codegen.values import F32, F64, I64, U8, U32, Index, Ptr, Val
from ort_cpu.kernels.arithmetic import Arithmetic, Panel
from ort_cpu.kernels.base import CACHE_LINE, Size, passed
from ort_cpu.kernels.tile import Tile

BLOCK_ADDITIONS = 512  # of a deeper sum, whose blocks are added in float64


@dataclass(frozen=True)
class PlainSums:
    """A row is `steps` of the tile deep, once for each place in the window that `taps` spans.

    `tap_strides` are in bytes. If the filters `are_padded`, their `ABSENT_TAP` adds no terms.
    """

    tile: Tile
    steps: Size
    taps: tuple[Size, ...] = ()
    tap_strides: tuple[Size, ...] = ()
    are_padded: bool = False
    may_be_deep: bool = True

    def parameterized(self) -> PlainSums:
        taps, strides = (tuple(map(passed, sizes)) for sizes in (self.taps, self.tap_strides))
        may_be_deep = not isinstance(self.all_steps, int) or bool(self._is_deep)
        return PlainSums(self.tile, passed(self.steps), taps, strides, self.are_padded, may_be_deep)

    @property
    def all_steps(self) -> Size:
        return self.steps * math.prod(self.taps)

    @property
    def table_bytes(self) -> Size:
        return ceil_div(8 * math.prod(self.taps), CACHE_LINE) * CACHE_LINE

    @property
    def _is_deep(self) -> Val | bool:
        arithmetic = self.tile.arithmetic
        additions: Index = self.all_steps * arithmetic.step_words
        return self.may_be_deep and arithmetic.sum_dtype == F32 and additions > MOST_ADDITIONS

    def fill_table(self, f: Function, table: Ptr) -> None:
        """With the offset of each tap."""
        places = [math.prod(self.taps[axis + 1 :]) for axis in range(len(self.taps))]
        with f.loops(self.taps) as tap:
            (table + dot(tap, places)).store(f.index(dot(tap, self.tap_strides)))

    def multiply(
        self,
        f: Function,
        count: Index,
        addresses: Ptr,
        b: Panel,
        sums: Ptr,
        table: Ptr | None = None,
        counts: Sequence[int] = (),
    ) -> None:
        """As `Tile.multiply`. A window needs its `table`."""
        tile = replace(self.tile, taps=bool(self.taps))
        taps = table or addresses, math.prod(self.taps)
        rest = (self.steps, b.start, *taps, (b.ahead or b.start).address(), b.ahead_step)
        arithmetic, is_deep = tile.arithmetic, self._is_deep
        if is_deep is not False:
            with f.when(is_deep):
                f.run(_InBlocks(tile), count, addresses, sums, *rest)
        if is_deep is not True:
            with f.when(is_deep is False or ~is_deep):
                tile.multiply(f, count, addresses, self.steps, b, sums, taps, counts)
        if self.are_padded:  # padding only shows where it meets a NaN or an infinity
            skipping = _Skipping(arithmetic.target, arithmetic.vectors, arithmetic)
            careful = _InBlocks(Tile(skipping, 1, taps=tile.taps))
            with f.loop(count) as row:
                line = sums + row * arithmetic.columns
                vectors = ((line + n * f.lanes).load(f.lanes) for n in range(arithmetic.vectors))
                total = reduce(operator.add, vectors)
                with f.when(f.any(~total.equals(total))):
                    f.run(careful, 1, addresses + row, line, *rest)


@dataclass(frozen=True)
class _InBlocks:
    """A block is a few whole taps, or a part of one."""

    tile: Tile

    def write(self, f: Function) -> None:
        tile, count = self.tile, f.integer_parameter()
        addresses, sums = f.pointer_parameter(I64), f.pointer_parameter(F32)
        steps, panel = f.integer_parameter(), f.pointer_parameter(U8)
        offsets, taps = f.pointer_parameter(I64), f.integer_parameter()
        ahead, ahead_step = f.pointer_parameter(U8), f.integer_parameter()
        width, words = tile.arithmetic.columns, tile.arithmetic.step_words
        most, step_bytes = max(BLOCK_ADDITIONS // words, 1), tile.arithmetic.step_bytes
        totals, moved = f.array(tile.rows * width, F64), f.array(tile.rows, I64)
        with f.loop(0, count * width, f.lanes) as place:
            (totals + place).store(f.constant(0, F64, f.lanes))
        together = f.max(most // steps, 1)
        with f.loop(0, taps, together) as tap, f.loop(0, steps, most) as step:
            with f.loop(count) as row:
                (moved + row).store((addresses + row).load() + step * (4 * words))
            done = tap * steps + step
            b = Panel(panel + done * step_bytes, ahead + done * ahead_step, ahead_step)
            window = offsets + tap, f.min(taps - tap, together)
            tile.multiply(f, count, moved, f.min(steps - step, most), b, sums, window)
            with f.loop(0, count * width, f.lanes) as place:
                block = (sums + place).load(f.lanes).to(F64)
                (totals + place).store((totals + place).load(f.lanes) + block)
        with f.loop(0, count * width, f.lanes) as place:
            (sums + place).store((totals + place).load(f.lanes).to(F32))


@dataclass(frozen=True)
class _Skipping(Arithmetic):
    """Leaves out the terms of `ABSENT_TAP`, from the panels of `stored`."""

    stored: Arithmetic

    @property
    def step_bytes(self) -> int:
        return self.stored.step_bytes

    def load_step(self, f: Function, b: Ptr) -> list[Val]:
        return self.stored.load_step(f, b)

    def add_terms(self, a: Val, b: Val, total: Val) -> Val:
        f = total.f
        is_absent = b.bits_as(U32).equals(f.constant(ABSENT_TAP, F32).bits_as(U32))
        return f.fma(f.select(is_absent, 0, a), b, total)
