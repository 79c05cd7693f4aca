"""Products that also keep the adders busy, on CPUs that have those beside their multiply-add units.

Winograd's inner product does two steps of the depth with one multiply-add and two additions:

    x0 * w0 + x1 * w1 = (x0 + w1) * (x1 + w0) - x0 * x1 - w0 * w1

The last two terms are summed once for each row and each column. A `Pattern` says which steps are
paired like this, and the others are plain. Every other pair has the opposite signs, so that those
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

import numpy as np

from ort_core.provider import Array
from ort_core.provider.shapes import Dim, max_dim, min_dim
from ort_cpu.arithmetic.float32 import Float32
from ort_cpu.arithmetic.paired_patterns import Pattern, Signs
from ort_cpu.codegen.function import Function, Variable, ceil_div
from ort_cpu.codegen.values import BOOL, F32, I32, U8, Index, Ptr, Val
from ort_cpu.kernels.arithmetic import Arithmetic, Operands, Panel, Rows, Sums
from ort_cpu.kernels.base import CACHE_LINE, Pointer, Size, passed
from ort_cpu.runtime.memory import WeightStore

FEWEST_ROWS = 40  # of a block. With fewer, fetching the weights takes the time
_HEADER = 16  # floats before a scaled row, a table and a panel's part of that
_MEASURES, _OWN_TERM, _INVERSE = (n - _HEADER for n in (0, 4, 8))  # in the header of a row
_OWN_TERMS, _SCALES, _INVERSES = _FACTORS = range(3)  # of a panel's columns
_SPAN = 32  # the most steps that a row is scaled at a time
_SANE = 1e-24, 1e24  # sums of squares


def fewest_rows(plain: Arithmetic) -> int:
    """A panel that was unpacked in the run needs no fetching, so two large tiles are enough."""
    is_quick = plain.stepwise is not plain and plain.target.registers > 16
    return min(FEWEST_ROWS, 14) if is_quick else FEWEST_ROWS


@dataclass(frozen=True)
class Paired(Arithmetic):
    """It reads the panels of `plain`, and is used where `is_on` is 1.

    The table has what scaling a row needs, and then each panel's limits and factors. A row has four
    measures: the sum of its capped magnitudes, the cap, the peak of its own term and 1. It is
    paired with a panel if they sum to at most 0, once weighed by the panel's limits.
    """

    plain: Arithmetic
    table: Pointer
    depth: Size
    pattern: Pattern
    scales_columns: bool = False
    is_on: Size = 1

    @staticmethod
    def table_of(
        pattern: Pattern,
        rms: float,
        cap: float,
        scales: Array,
        limits: Array,
        factors: Array,
        width: int,
    ) -> Array:
        """Rows are scaled to about that `rms`, and capped at `cap` times their mean magnitude."""
        depth = len(scales)
        padded = depth + -depth % _SPAN
        for_rows = np.zeros(_HEADER + 2 * padded, F32)
        for_rows[:2] = rms**2 * depth, cap / depth
        signs, weights = for_rows[_HEADER:].reshape(2, padded)
        signs[: depth - depth % pattern.period] = np.tile(pattern.starts, depth // pattern.period)
        weights[:depth] = scales
        whole = np.pad(factors, [(0, 0), (0, -factors.shape[1] % width)])
        headers = np.pad(limits, [(0, 0), (0, _HEADER - limits.shape[1])])
        for_panels = np.hstack([headers, *whole.reshape(len(_FACTORS), -1, width)])
        return np.concatenate([for_rows, for_panels.ravel()], dtype=F32)

    def parameterized(self) -> Arithmetic:
        return replace(self, depth=passed(self.depth))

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
        return self.rows + self.is_on * (self.pattern.rows - self.rows)

    def for_blocks_of(self, rows: Dim) -> Arithmetic:
        is_on = max_dim(min_dim(rows + 1 - fewest_rows(self.plain), 1), 0)
        return self.plain if is_on == 0 else replace(self, is_on=is_on)

    def for_matrix(self, number: Index, panels: Index) -> Arithmetic:
        return replace(self, table=self.table + number * self._panel_offset(panels))

    @property
    def row_scratch(self) -> Size:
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
        height, is_done = self.pattern.rows, f.variable(f.constant(False, BOOL))
        with f.when((f.index(a.count) >= height) & (self.is_on > 0)):
            with f.when(a.are_new):
                self._scale_rows(f, a)
            following = (a.addresses + (height - 1)).load() + 4 * self.depth
            streams = (
                (b.ahead or b.start).address(),
                b.ahead_step,
                f.select(a.are_new, following, a.scratch.address()),
                f.select(a.are_new, 4 * height, 0),
            )
            rows = a.scratch.cast(F32) + _HEADER, self.row_scratch // 4, self.depth
            panel = self._widened(b.scratch) if b.scratch and self._widens else b.start
            table = self.table + self._panel_offset(b.number)
            is_done.set(f.run(self._tile, *rows, panel, table, sums, *streams) > 0)
        return is_done.get()

    @property
    def _tile(self) -> _PairedTile:
        return _PairedTile(Float32(self.target, self.vectors), self.pattern)

    @property
    def _widens(self) -> bool:
        return self.scales_columns or self.stepwise != self._tile.plain

    def _widened(self, scratch: Ptr) -> Ptr:
        end: Index = self.plain.panel_scratch(self.depth)
        return scratch + end

    @property
    def _padded(self) -> Size:
        return ceil_div(self.depth, _SPAN) * _SPAN

    def _panel_offset(self, panel: Index) -> Index:
        start: Index = _HEADER + 2 * self._padded
        return start + panel * (_HEADER + len(_FACTORS) * self.columns)

    def _scale_rows(self, f: Function, a: Rows) -> None:
        def places() -> Iterator[tuple[Ptr, Ptr]]:
            with f.loop(self.pattern.rows) as number:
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
            f.run(_ScaleRow(self.pattern), row if a.taps else source, self.depth, self.table, row)


@dataclass(frozen=True)
class _ScaleRow:
    pattern: Pattern

    def write(self, f: Function) -> None:
        source, depth = f.pointer_parameter(F32), f.integer_parameter()
        table, row, span = f.pointer_parameter(F32), f.pointer_parameter(F32), 2 * f.lanes
        zero, signs = f.constant(0, F32, span), table + _HEADER
        squares, own_term, magnitudes, capped = (f.variable(zero) for _ in range(4))
        peak = f.variable(self._folded(zero))
        weights = signs + ceil_div(depth, _SPAN) * _SPAN

        def total(lanes: Variable) -> Val:
            return f.across(lanes.get(), operator.add)

        for step, mask in f.vectors(0, depth, span):
            x, sign = (source + step).load(span, mask), (signs + step).load(span)
            partner = (source + step + 1).load(span, ~sign.equals(0))
            squares.set(f.fma(x, x, squares.get()))
            own_term.set(f.fma(x, partner * sign, own_term.get()))
            peak.set(f.max(peak.get(), f.apply("fabs", self._folded(own_term.get()))))
            weight = (weights + step).load(span)
            magnitudes.set(f.fma(f.apply("fabs", x), weight, magnitudes.get()))
        size, cap = total(squares), total(magnitudes) * (table + 1).load()
        exponent = (((table.load() / size).bits_as(I32) >> 23) - 126) >> 1
        scale, inverse = (((127 + e) << 23).bits_as(F32) for e in (exponent, -exponent))
        for step, mask in f.vectors(0, depth, span):
            x = (source + step).load(span, mask)
            (row + step).store(x * scale)
            magnitude = f.apply("fabs", x) * (weights + step).load(span)
            capped.set(capped.get() + f.min(magnitude, cap))
        for vector, own in enumerate(self.pattern.signs):
            if any(own) and own not in self.pattern.signs[:vector]:
                lanes = own_term.get()
                if own != self.pattern.starts:
                    lanes = f.select(f.vector(np.resize(own, span) != 0, BOOL), lanes, 0)
                (row + (_OWN_TERM + vector)).store(f.across(lanes, operator.add) * scale * scale)
        (row + _INVERSE).store(inverse)
        one = f.select((size > _SANE[0]) & (size < _SANE[1]), size.like(1), np.nan)
        measures = total(capped) * scale, cap * scale, total(peak) * scale * scale, one
        for place, measure in enumerate(measures, _MEASURES):
            (row + place).store(measure)

    def _folded(self, terms: Val) -> Val:
        """A quarter as many lanes. Those with opposite signs are added, since they must cancel."""
        half, apart = terms.lanes // 2, self.pattern.period // 2
        terms = terms.shuffle(range(half)) + terms.shuffle(range(half, 2 * half))
        bit = apart & -apart
        firsts = [lane for lane in range(half) if not lane & bit]
        return terms.shuffle(firsts) + terms.shuffle([lane + bit for lane in firsts])


def _factors(f: Function, columns: int, table: Ptr, kind: int) -> list[Val]:
    start = table + (_HEADER + kind * columns)
    return [(start + column).load(f.lanes) for column in range(0, columns, f.lanes)]


@dataclass(frozen=True)
class _PairedTile:
    plain: Float32
    pattern: Pattern

    def write(self, f: Function) -> None:
        a, stride, depth = f.pointer_parameter(F32), f.integer_parameter(), f.integer_parameter()
        b, table, sums = (f.pointer_parameter(F32) for _ in range(3))
        streams = [(f.pointer_parameter(U8), f.integer_parameter()) for _ in range(2)]
        plain, width, pattern = self.plain, self.plain.columns, self.pattern
        starts = [a + row * stride for row in range(pattern.rows)]
        for start in starts:
            excess = f.across((start + _MEASURES).load(4) * table.load(4), operator.add)
            with f.when(~(excess <= 0)):
                f.leave(0)
        own_terms = _factors(f, width, table, _OWN_TERMS)
        totals = [
            [
                f.variable(-((start + (_OWN_TERM + pattern.signs.index(signs))).load() + term))
                if any(signs)
                else f.variable(term.like(0))
                for signs, term in zip(pattern.signs, own_terms, strict=True)
            ]
            for start in starts
        ]

        def multiply_step(step: Val) -> None:
            plain.multiply_step(f, [start + step for start in starts], b + step * width, totals)

        whole = depth - depth % pattern.period
        per_step = plain.step_bytes // 6, 4 * pattern.rows  # of the next panel, and the next rows
        with f.loop(0, whole, pattern.period) as first:
            for (ahead, ahead_step), size in zip(streams, per_step, strict=True):
                for line in range(0, size * pattern.period, CACHE_LINE):
                    (ahead + (first * ahead_step + line)).prefetch(level=2)
            for offset, signs in enumerate(zip(*pattern.signs, strict=True)):
                step = first + offset
                if any(signs):
                    rows = [start + step for start in starts]
                    self._two_steps(f, rows, b + step * width, signs, totals)
                elif not pattern.starts[offset - 1]:
                    multiply_step(step)
        with f.loop(whole, depth) as step:
            multiply_step(step)
        inverses = _factors(f, width, table, _INVERSES)
        for row, start in enumerate(starts):
            inverse = (start + _INVERSE).load()
            for vector, total in enumerate(totals[row]):
                result = total.get() * inverses[vector] * inverse
                (sums + (row * width + vector * f.lanes)).store(result)
        f.leave(1)

    def _two_steps(self, f: Function, a: list[Ptr], b: Ptr, signs: Signs, sums: Sums) -> None:
        firsts, seconds = (self.plain.load_step(f, b + n * self.plain.columns) for n in (0, 1))
        for row, totals in zip(a, sums, strict=True):
            x0, x1 = ((row + n).load().spread(f.lanes) for n in (0, 1))
            for vector in sorted(range(len(signs)), key=lambda vector: abs(signs[vector])):
                w0, w1, total = firsts[vector], seconds[vector], totals[vector]
                if sign := signs[vector]:
                    terms = [(x0 + w1, x1 + w0) if sign > 0 else (w1 - x0, x1 - w0)]
                else:
                    terms = [(x0, w0), (x1, w1)]
                for factors in terms:
                    total.set(f.fma(*factors, total.get()))
                    f.keep_alive(*factors)  # or LLVM moves the sum to their register, and spills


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
