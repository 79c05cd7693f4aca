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

import numpy as np

from ort_core.provider import Array
from ort_cpu.codegen.function import Function, Variable, ceil_div
from ort_cpu.codegen.values import F32, I32, U8, Index, Ptr, Val
from ort_cpu.kernels.base import CACHE_LINE, Pointer
from ort_cpu.kernels.tile import Panel, Tile

SIGNS = (1, 0, 0, -1, 0, 0)  # of the pair that starts at each step, over and over
_HEADER = 16  # floats before a scaled row, a table and a panel's part of that
_OWN_TERM, _INVERSE, _MEASURES = (n - _HEADER for n in range(3))  # in the header of a row
_OWN_TERMS, _GAINS, _LOSSES = _FACTORS = range(3)  # of a panel's columns
_SPAN = 32  # steps that a row is scaled at a time
_PREFETCHES = 4, 2  # lines for each round of the signs: of the next panel, and of the next rows
_SANE = 1e-24, 1e24  # sums of squares


@dataclass(frozen=True)
class Rows:
    """A tile's rows as `Tile.multiply` takes them, and room for their scaled copies."""

    addresses: Ptr
    scaled: Ptr
    offsets: Ptr | None = None
    taps: tuple[int, ...] = ()


@dataclass(frozen=True)
class Pairing:
    """The table has what scaling a row needs, and then each panel's limits and factors.

    A row has four measures: the sum of its capped magnitudes, the cap, the peak of its own term
    and 1. It is paired with a panel if they sum to at most 0, once weighed by the panel's limits.
    """

    table: Pointer
    depth: int
    vectors: int  # of a panel
    is_levelled: bool  # whether the columns have gains, which `widen` applies

    @staticmethod
    def table_of(
        level: float, cap: float, scales: Array, limits: Array, factors: Array, width: int
    ) -> Array:
        """Rows are scaled to the size `level`, and capped at `cap` times their mean magnitude."""
        depth = len(scales)
        padded = depth + -depth % _SPAN
        for_rows = np.zeros(_HEADER + 2 * padded, F32)
        for_rows[:2] = level**2 * depth, cap / depth
        signs, weights = for_rows[_HEADER:].reshape(2, padded)
        signs[: depth - depth % len(SIGNS)] = np.tile(SIGNS, depth // len(SIGNS))
        weights[:depth] = scales
        whole = np.pad(factors, [(0, 0), (0, -factors.shape[1] % width)])
        headers = np.pad(limits, [(0, 0), (0, _HEADER - limits.shape[1])])
        for_panels = np.hstack([headers, *whole.reshape(len(_FACTORS), -1, width)])
        return np.concatenate([for_rows, for_panels.ravel()], dtype=F32)

    def part(self, f: Function, number: Index, panels: int) -> Pairing:
        """One of several matrices, whose tables follow each other."""
        return replace(self, table=self.table + number * self._panel_offset(f, panels))

    def _panel_offset(self, f: Function, panel: Index) -> Index:
        return (
            panel * (_HEADER + len(_FACTORS) * self.vectors * f.lanes) + _HEADER + 2 * self.padded
        )

    def widen(self, f: Function, stored: Tile, source: Ptr, panel: Index, out: Ptr) -> None:
        """Turn a panel that `stored` reads into one of float32, with its gains."""
        table = self.table + self._panel_offset(f, panel)
        f.run(_Widen(Tile(1, self.vectors, stored.storage)), source, self.depth, table, out)

    @property
    def rows(self) -> int:
        """Of a tile. Registers hold the sums, two steps of the panel, and four more values."""
        return min(28 // self.vectors - 2, 8)

    @property
    def padded(self) -> int:
        return int(ceil_div(self.depth, _SPAN) * _SPAN)

    @property
    def row_stride(self) -> int:
        return _HEADER + self.padded

    def multiply(
        self, f: Function, a: Rows, is_first: Val, b: Panel, panel: Index, sums: Ptr
    ) -> Val:
        """As `Tile.multiply`, for a whole tile and a panel of float32 whose number is `panel`.

        The first panel scales the rows, and prefetches the next. This is false, and does nothing,
        if a row would not round well.
        """
        with f.when(is_first):
            self._scale_rows(f, a)
        table = self.table + self._panel_offset(f, panel)
        following = (a.addresses + (self.rows - 1)).load() + 4 * self.depth
        streams = (
            (b.ahead or b.start).address(),
            b.ahead_step,
            f.select(is_first, following, a.scaled.address()),
            f.select(is_first, 4 * self.rows, 0),
        )
        operands = a.scaled + _HEADER, self.row_stride, self.depth, b.start, table, sums
        return f.run(_PairedTile(self.rows, self.vectors), *operands, *streams) > 0

    def _scale_rows(self, f: Function, a: Rows) -> None:
        def places() -> Iterator[tuple[Ptr, Ptr]]:
            with f.loop(self.rows) as number:
                source = f.pointer((a.addresses + number).load(), F32)
                yield source, a.scaled + (number * self.row_stride + _HEADER)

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
        squares, own_term, peak, magnitudes, capped = (f.variable(zero) for _ in range(5))
        weights = signs + ceil_div(depth, _SPAN) * _SPAN

        def total(lanes: Variable) -> Val:
            return f.across(lanes.get(), operator.add)

        for step, mask in f.vectors(0, depth, _SPAN):
            x, sign = (source + step).load(_SPAN, mask), (signs + step).load(_SPAN)
            partner = (source + step + 1).load(_SPAN, ~sign.equals(0))
            squares.set(f.fma(x, x, squares.get()))
            own_term.set(f.fma(x, partner * sign, own_term.get()))
            peak.set(f.max(peak.get(), f.apply("fabs", own_term.get())))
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


def _factors(f: Function, tile: Tile, table: Ptr, kind: int) -> list[Val]:
    start = table + (_HEADER + kind * tile.vectors * f.lanes)
    return Tile(1, tile.vectors).weights(f, start)


@dataclass(frozen=True)
class _PairedTile:
    rows: int
    vectors: int

    def write(self, f: Function) -> None:
        a, stride, depth = f.pointer_parameter(F32), f.integer_parameter(), f.integer_parameter()
        b, table, sums = (f.pointer_parameter(F32) for _ in range(3))
        streams = [(f.pointer_parameter(U8), f.integer_parameter()) for _ in _PREFETCHES]
        plain, width = Tile(self.rows, self.vectors), self.vectors * f.lanes
        starts = [a + row * stride for row in range(self.rows)]
        for start in starts:
            excess = f.across((start + _MEASURES).load(4) * table.load(4), operator.add)
            with f.when(~(excess <= 0)):
                f.leave(0)
        totals = [
            f.variable(-((start + _OWN_TERM).load() + term))
            for start in starts
            for term in _factors(f, plain, table, _OWN_TERMS)
        ]
        whole, every_lane = depth - depth % len(SIGNS), f.first_lanes(depth, f.lanes)
        with f.loop(0, whole, len(SIGNS)) as first:
            for (ahead, ahead_step), lines in zip(streams, _PREFETCHES, strict=True):
                for line in range(lines):
                    (ahead + (first * ahead_step + line * CACHE_LINE)).prefetch(level=2)
            for offset in range(0, len(SIGNS), 3):
                step = first + offset
                products = self._pairs(f, starts, step, b + step * width, SIGNS[offset])
                for total, factors in zip(totals, products, strict=True):
                    # The mask keeps the sum in its register. LLVM would move it, and then spill.
                    total.set(f.select(every_lane, f.fma(*factors, sum_ := total.get()), sum_))
                plain.multiply_step(f, starts, step + 2, b + (step + 2) * width, totals)
        with f.loop(whole, depth) as step:
            plain.multiply_step(f, starts, step, b + step * width, totals)
        losses = _factors(f, plain, table, _LOSSES)
        for number, total in enumerate(totals):
            row, vector = divmod(number, self.vectors)
            inverse = (starts[row] + _INVERSE).load()
            (sums + number * f.lanes).store(total.get() * losses[vector] * inverse)
        f.leave(1)

    def _pairs(
        self, f: Function, starts: list[Ptr], step: Val, b: Ptr, sign: int
    ) -> Iterator[tuple[Val, Val]]:
        """The two factors for each sum of the tile."""
        plain = Tile(self.rows, self.vectors)
        firsts, seconds = (plain.weights(f, b + n * self.vectors * f.lanes) for n in (0, 1))
        for start in starts:
            x0, x1 = ((start + (step + n)).load().spread(f.lanes) for n in (0, 1))
            for w0, w1 in zip(firsts, seconds, strict=True):
                yield (x0 + w1, x1 + w0) if sign > 0 else (w1 - x0, x1 - w0)


@dataclass(frozen=True)
class _Widen:
    stored: Tile

    def write(self, f: Function) -> None:
        source, steps = f.pointer_parameter(U8), f.integer_parameter()
        table, out = f.pointer_parameter(F32), f.pointer_parameter(F32)
        gains = _factors(f, self.stored, table, _GAINS)
        with f.loop(steps) as step:
            weights = self.stored.weights(f, source + step * self.stored.step_bytes(f.lanes))
            for vector, (weight, gain) in enumerate(zip(weights, gains, strict=True)):
                (out + (step * self.stored.vectors + vector) * f.lanes).store(weight * gain)
