"""Products that also keep the adders busy, on CPUs that have those beside their multiply-add units.

Winograd's inner product does two steps of the depth with one multiply-add and two additions:

    x0 * w0 + x1 * w1 = (x0 + w1) * (x1 + w0) - x0 * x1 - w0 * w1

The last two terms are summed once for each row and each column. Of three steps, two are paired like
this and one is plain, which fills all units. Every other pair has the opposite signs, so that those
terms cancel instead of piling up.

The sums round well only if x and w are of one size. So rows are first copied and scaled by a power
of two, as are the columns of an uneven matrix. The error then follows the size of the whole row and
column, and not the single terms. Where `magnitudes` cannot show those to be large enough, the tile
is left to the plain micro-kernel.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from ort_core.provider import Array
from ort_core.provider.shapes import Dim, max_dim, min_dim
from ort_cpu.arithmetic.float32 import Float32
from ort_cpu.codegen.function import Function, Variable, ceil_div
from ort_cpu.codegen.values import BOOL, F32, I32, U8, Index, Ptr, Val
from ort_cpu.kernels.arithmetic import Arithmetic, Operands, Panel, Rows
from ort_cpu.kernels.base import CACHE_LINE, Pointer, Size
from ort_cpu.runtime.memory import WeightStore

FEWEST_ROWS = 40  # of a block. With fewer, fetching the weights takes the time
SIGNS = (1, 0, 0, -1, 0, 0)  # of the pair that starts at each step, over and over
_HEADER = 16  # floats before a scaled row, a table and a panel's part of that
_OWN_TERM, _INVERSE, _MEASURES = (n - _HEADER for n in range(3))  # in the header of a row
_OWN_TERMS, _SCALES, _INVERSES = _FACTORS = range(3)  # of a panel's columns
_SPAN = 32  # steps that a row is scaled at a time
_PREFETCHES = 4, 2  # lines for each round of the signs: of the next panel, and of the next rows
_SANE = 1e-24, 1e24  # sums of squares


@dataclass(frozen=True)
class Paired(Arithmetic):
    """It reads the panels of `plain`, and is used where `is_on` is 1.

    The table has what scaling a row needs, and then each panel's limits and factors. A row has four
    measures: the sum of its capped magnitudes, the cap, the peak of its own term and 1. It is
    paired with a panel if they sum to at most 0, once weighed by the panel's limits.
    """

    plain: Arithmetic
    table: Pointer
    depth: int
    scales_columns: bool = False
    is_on: Size = 1

    @staticmethod
    def table_of(
        rms: float, cap: float, scales: Array, limits: Array, factors: Array, width: int
    ) -> Array:
        """Rows are scaled to about that `rms`, and capped at `cap` times their mean magnitude."""
        depth = len(scales)
        padded = depth + -depth % _SPAN
        for_rows = np.zeros(_HEADER + 2 * padded, F32)
        for_rows[:2] = rms**2 * depth, cap / depth
        signs, weights = for_rows[_HEADER:].reshape(2, padded)
        signs[: depth - depth % len(SIGNS)] = np.tile(SIGNS, depth // len(SIGNS))
        weights[:depth] = scales
        whole = np.pad(factors, [(0, 0), (0, -factors.shape[1] % width)])
        headers = np.pad(limits, [(0, 0), (0, _HEADER - limits.shape[1])])
        for_panels = np.hstack([headers, *whole.reshape(len(_FACTORS), -1, width)])
        return np.concatenate([for_rows, for_panels.ravel()], dtype=F32)

    @property
    def stepwise(self) -> Arithmetic:
        return self.plain.stepwise

    @property
    def rows(self) -> int:
        return self.plain.rows

    @property
    def prefetches(self) -> int:
        return self.plain.prefetches

    @property
    def for_few_rows(self) -> Arithmetic | None:
        return self.plain.for_few_rows

    def cost(self, operands: Operands) -> float:
        return self.plain.cost(operands) / 1.4

    def pack(self, operands: Operands, store: WeightStore) -> Array:
        return self.plain.pack(operands, store)

    @property
    def takes_tiles(self) -> Size:
        return self.is_on

    @property
    def height(self) -> Size:
        return self.rows + self.is_on * (self._tile.rows - self.rows)

    def for_blocks_of(self, rows: Dim) -> Arithmetic:
        is_on = max_dim(min_dim(rows + 1 - FEWEST_ROWS, 1), 0)
        return self.plain if is_on == 0 else replace(self, is_on=is_on)

    def for_matrix(self, number: Index, panels: int) -> Arithmetic:
        return replace(self, table=self.table + number * self._panel_offset(panels))

    @property
    def row_scratch(self) -> int:
        return 4 * (_HEADER + self._padded)

    def panel_scratch(self, steps: Size) -> Size:
        return self.plain.panel_scratch(steps) + self._widens * steps * self.step_bytes

    def open_panel(self, f: Function, packed: Ptr, number: Index, steps: Size, scratch: Ptr) -> Ptr:
        panel = self.plain.open_panel(f, packed, number, steps, scratch)
        if self._widens:
            with f.when(self.is_on > 0):
                table = self.table + self._panel_offset(number)
                f.run(_Widen(self.stepwise), panel, steps, table, self._widened(scratch))
        return panel

    def multiply_tile(self, f: Function, a: Rows, b: Panel, sums: Ptr) -> Val:
        """The first panel scales the rows, and prefetches the next. A tile is declined if it is not
        whole, or if a row would not round well.
        """
        tile, is_done = self._tile, f.variable(f.constant(False, BOOL))
        with f.when((f.index(a.count) >= tile.rows) & (self.is_on > 0)):
            with f.when(a.are_new):
                self._scale_rows(f, a)
            following = (a.addresses + (tile.rows - 1)).load() + 4 * self.depth
            streams = (
                (b.ahead or b.start).address(),
                b.ahead_step,
                f.select(a.are_new, following, a.scratch.address()),
                f.select(a.are_new, 4 * tile.rows, 0),
            )
            rows = a.scratch.cast(F32) + _HEADER, self.row_scratch // 4, self.depth
            panel = self._widened(b.scratch) if b.scratch and self._widens else b.start
            table = self.table + self._panel_offset(b.number)
            is_done.set(f.run(tile, *rows, panel, table, sums, *streams) > 0)
        return is_done.get()

    @property
    def _tile(self) -> _PairedTile:
        """Registers hold the sums, two steps of the panel, and four more values."""
        rows = min((self.target.registers - 4) // self.vectors - 2, 8)
        return _PairedTile(Float32(self.target, self.vectors), rows)

    @property
    def _widens(self) -> bool:
        return self.scales_columns or self.stepwise != self._tile.plain

    def _widened(self, scratch: Ptr) -> Ptr:
        end: Index = self.plain.panel_scratch(self.depth)
        return scratch + end

    @property
    def _padded(self) -> int:
        return int(ceil_div(self.depth, _SPAN) * _SPAN)

    def _panel_offset(self, panel: Index) -> Index:
        return panel * (_HEADER + len(_FACTORS) * self.columns) + _HEADER + 2 * self._padded

    def _scale_rows(self, f: Function, a: Rows) -> None:
        def places() -> Iterator[tuple[Ptr, Ptr]]:
            with f.loop(self._tile.rows) as number:
                source = f.pointer((a.addresses + number).load(), F32)
                yield source, (a.scratch + number * self.row_scratch).cast(F32) + _HEADER

        if a.offsets and a.taps:
            count = math.prod(a.taps)
            run = self.depth // count
            for source, row in places():
                with f.loop(count) as tap:
                    start = (source.cast(U8) + (a.offsets + tap).load()).cast(F32)
                    for step, mask in f.vectors(0, run, f.lanes):
                        (row + (tap * run + step)).store((start + step).load(f.lanes, mask))
        for source, row in places():
            f.run(_ScaleRow(), row if a.taps else source, self.depth, self.table, row)


@dataclass(frozen=True)
class _ScaleRow:
    def write(self, f: Function) -> None:
        source, depth = f.pointer_parameter(F32), f.integer_parameter()
        table, row = f.pointer_parameter(F32), f.pointer_parameter(F32)
        zero, signs = f.constant(0, F32, _SPAN), table + _HEADER
        squares, own_term, magnitudes, capped = (f.variable(zero) for _ in range(4))
        peak = f.variable(_folded(zero))
        weights = signs + ceil_div(depth, _SPAN) * _SPAN

        def total(lanes: Variable) -> Val:
            return f.across(lanes.get(), operator.add)

        for step, mask in f.vectors(0, depth, _SPAN):
            x, sign = (source + step).load(_SPAN, mask), (signs + step).load(_SPAN)
            partner = (source + step + 1).load(_SPAN, ~sign.equals(0))
            squares.set(f.fma(x, x, squares.get()))
            own_term.set(f.fma(x, partner * sign, own_term.get()))
            peak.set(f.max(peak.get(), f.apply("fabs", _folded(own_term.get()))))
            weight = (weights + step).load(_SPAN)
            magnitudes.set(f.fma(f.apply("fabs", x), weight, magnitudes.get()))
        size, cap = total(squares), total(magnitudes) * (table + 1).load()
        exponent = (((table.load() / size).bits_as(I32) >> 23) - 126) >> 1
        scale, inverse = (((127 + e) << 23).bits_as(F32) for e in (exponent, -exponent))
        for step, mask in f.vectors(0, depth, _SPAN):
            x = (source + step).load(_SPAN, mask)
            (row + step).store(x * scale)
            magnitude = f.apply("fabs", x) * (weights + step).load(_SPAN)
            capped.set(capped.get() + f.min(magnitude, cap))
        (row + _OWN_TERM).store(total(own_term) * scale * scale)
        (row + _INVERSE).store(inverse)
        one = f.select((size > _SANE[0]) & (size < _SANE[1]), size.like(1), np.nan)
        measures = total(capped) * scale, cap * scale, total(peak) * scale * scale, one
        for place, measure in enumerate(measures, _MEASURES):
            (row + place).store(measure)


def _folded(terms: Val) -> Val:
    """A quarter as many lanes. The signs are opposite in odd and even lanes, which must cancel."""
    half = terms.lanes // 2
    terms = terms.shuffle(range(half)) + terms.shuffle(range(half, 2 * half))
    return terms.shuffle(range(0, half, 2)) + terms.shuffle(range(1, half, 2))


def _factors(f: Function, columns: int, table: Ptr, kind: int) -> list[Val]:
    start = table + (_HEADER + kind * columns)
    return [(start + column).load(f.lanes) for column in range(0, columns, f.lanes)]


@dataclass(frozen=True)
class _PairedTile:
    plain: Float32
    rows: int

    def write(self, f: Function) -> None:
        a, stride, depth = f.pointer_parameter(F32), f.integer_parameter(), f.integer_parameter()
        b, table, sums = (f.pointer_parameter(F32) for _ in range(3))
        streams = [(f.pointer_parameter(U8), f.integer_parameter()) for _ in _PREFETCHES]
        plain, width = self.plain, self.plain.columns
        starts = [a + row * stride for row in range(self.rows)]
        for start in starts:
            excess = f.across((start + _MEASURES).load(4) * table.load(4), operator.add)
            with f.when(~(excess <= 0)):
                f.leave(0)
        own_terms = _factors(f, width, table, _OWN_TERMS)
        totals = [
            [f.variable(-((start + _OWN_TERM).load() + term)) for term in own_terms]
            for start in starts
        ]

        def multiply_step(step: Val) -> None:
            plain.multiply_step(f, [start + step for start in starts], b + step * width, totals)

        whole, every_lane = depth - depth % len(SIGNS), f.first_lanes(depth, f.lanes)
        with f.loop(0, whole, len(SIGNS)) as first:
            for (ahead, ahead_step), lines in zip(streams, _PREFETCHES, strict=True):
                for line in range(lines):
                    (ahead + (first * ahead_step + line * CACHE_LINE)).prefetch(level=2)
            for offset in range(0, len(SIGNS), 3):
                step = first + offset
                products = self._pairs(f, starts, step, b + step * width, SIGNS[offset])
                for total, factors in zip(chain(*totals), products, strict=True):
                    # The mask keeps the sum in its register. LLVM would move it, and then spill.
                    total.set(f.select(every_lane, f.fma(*factors, sum_ := total.get()), sum_))
                multiply_step(step + 2)
        with f.loop(whole, depth) as step:
            multiply_step(step)
        inverses = _factors(f, width, table, _INVERSES)
        for row, start in enumerate(starts):
            inverse = (start + _INVERSE).load()
            for vector, total in enumerate(totals[row]):
                result = total.get() * inverses[vector] * inverse
                (sums + (row * width + vector * f.lanes)).store(result)
        f.leave(1)

    def _pairs(
        self, f: Function, starts: list[Ptr], step: Val, b: Ptr, sign: int
    ) -> Iterator[tuple[Val, Val]]:
        """The two factors for each sum of the tile."""
        firsts, seconds = (self.plain.load_step(f, b + n * self.plain.columns) for n in (0, 1))
        for start in starts:
            x0, x1 = ((start + (step + n)).load().spread(f.lanes) for n in (0, 1))
            for w0, w1 in zip(firsts, seconds, strict=True):
                yield (x0 + w1, x1 + w0) if sign > 0 else (w1 - x0, x1 - w0)


@dataclass(frozen=True)
class _Widen:
    """Turns a panel that `stored` reads into one of float32, and scales its columns."""

    stored: Arithmetic

    def write(self, f: Function) -> None:
        source, steps = f.pointer_parameter(U8), f.integer_parameter()
        table, out = f.pointer_parameter(F32), f.pointer_parameter(F32)
        scales = _factors(f, self.stored.columns, table, _SCALES)
        with f.loop(steps) as step:
            weights = self.stored.load_step(f, source + step * self.stored.step_bytes)
            for vector, (weight, scale) in enumerate(zip(weights, scales, strict=True)):
                (out + (step * self.stored.columns + vector * f.lanes)).store(weight * scale)
