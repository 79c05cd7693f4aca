"""Products that also keep the adders busy, on CPUs that have those beside their multiply-add units.

Winograd's inner product does two steps of the depth with one multiply-add and two additions:

    x0 * w0 + x1 * w1 = (x0 + w1) * (x1 + w0) - x0 * x1 - w0 * w1

The last two terms are summed once for each row and each column. Of three steps, two are paired like
this and one is plain, which fills all units. Every other pair has the opposite signs, so that those
terms cancel instead of piling up.

The sums round well only if x and w are of one size. So rows are first copied and scaled by a power
of two, and a row that still would not round well is left to the plain micro-kernel.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ort_core.provider import Array
from ort_cpu.codegen.function import Function, ceil_div
from ort_cpu.codegen.values import F32, I32, U8, Index, Ptr, Val
from ort_cpu.kernels.base import CACHE_LINE, Pointer
from ort_cpu.kernels.tile import Panel, Tile

SIGNS = (1, 0, 0, -1, 0, 0)  # of the pair that starts at each step, over and over
_HEADER = 16  # floats before a scaled row. They start with its own term and its inverse scale,
# which is 0 if it would not round well
_SPAN = 32  # steps that a row is scaled at a time
_PREFETCHES = 4, 2  # lines for each round of the signs: of the next panel, and of the next rows
_SANE = 1e-24, 1e24  # sums of squares
_LEAST_REACH = 1 / 16  # of a row's sum of squares, once each step is weighed by its weights'
_MOST_OWN = 4  # a row's own term, in units of the sum that it would usually give


@dataclass(frozen=True)
class Rows:
    """A tile's rows as `Tile.multiply` takes them, and room for their scaled copies."""

    addresses: Ptr
    scaled: Ptr
    taps: tuple[Ptr, Index] | None = None


@dataclass(frozen=True)
class Pairing:
    """For a matrix whose columns all have about one mean square."""

    table: Pointer
    depth: int
    vectors: int  # of a panel

    @staticmethod
    def table_of(mean_square: float, reaches: Array, own_terms: Array) -> Array:
        """`reaches` has each step's mean square, relative to its columns'."""
        signs, padding = np.tile(SIGNS, len(reaches) // len(SIGNS)), -len(reaches) % _SPAN
        steps = (np.pad(part, (0, len(reaches) + padding - len(part))) for part in (signs, reaches))
        return np.concatenate([np.full(_HEADER, mean_square), *steps, own_terms]).astype(F32)

    def part(self, number: Index, columns: int) -> Pairing:
        """One of several matrices, whose tables follow each other."""
        return replace(self, table=self.table + number * (_HEADER + 2 * self.padded + columns))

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
        self, f: Function, a: Rows, is_first: Val, b: Panel, column: Index, sums: Ptr
    ) -> Val:
        """As `Tile.multiply`, for a whole tile and a panel of float32 that starts at `column`.

        The first panel scales the rows, and prefetches the next. This is false, and does nothing,
        if a row would not round well.
        """
        with f.when(is_first):
            self._scale_rows(f, a)
        own_terms = self.table + (_HEADER + 2 * self.padded + column)
        following = (a.addresses + (self.rows - 1)).load() + 4 * self.depth
        streams = (
            (b.ahead or b.start).address(),
            b.ahead_step,
            f.select(is_first, following, a.scaled.address()),
            f.select(is_first, 4 * self.rows, 0),
        )
        operands = a.scaled + _HEADER, self.row_stride, self.depth, b.start, own_terms, sums
        return f.run(_PairedTile(self.rows, self.vectors), *operands, *streams) > 0

    def _scale_rows(self, f: Function, a: Rows) -> None:
        def places() -> Iterator[tuple[Ptr, Ptr]]:
            with f.loop(self.rows) as number:
                source = f.pointer((a.addresses + number).load(), F32)
                yield source, a.scaled + (number * self.row_stride + _HEADER)

        if a.taps:
            offsets, count = a.taps
            run = self.depth // count
            for source, row in places():
                with f.loop(count) as tap:
                    start = (source.cast(U8) + (offsets + tap).load()).cast(F32)
                    for step, mask in f.vectors(0, run, f.lanes):
                        (row + (tap * run + step)).store((start + step).load(f.lanes, mask))
        for source, row in places():
            f.run(_ScaleRow(), row if a.taps else source, self.depth, self.table, row)


@dataclass(frozen=True)
class _ScaleRow:
    def write(self, f: Function) -> None:
        source, depth = f.pointer_parameter(F32), f.integer_parameter()
        table, row = f.pointer_parameter(F32), f.pointer_parameter(F32)
        sums = [f.variable(f.constant(0, F32, _SPAN)) for _ in range(3)]
        padded = ceil_div(depth, _SPAN) * _SPAN
        for step, mask in f.vectors(0, depth, _SPAN):
            sign, weight = ((table + (_HEADER + step + part)).load(_SPAN) for part in (0, padded))
            x = (source + step).load(_SPAN, mask)
            partner = (source + step + 1).load(_SPAN, ~sign.equals(0))
            for so_far, factor in zip(sums, (x, partner * sign, x * weight), strict=True):
                so_far.set(f.fma(x, factor, so_far.get()))
        squares, own_term, reach = (f.across(so_far.get(), operator.add) for so_far in sums)
        ratio = table.load() * depth.to(F32) / squares
        exponent = ((ratio.bits_as(I32) >> 23) - 126) >> 1
        scale, inverse = (((127 + e) << 23).bits_as(F32) for e in (exponent, -exponent))
        for step, mask in f.vectors(0, depth, _SPAN):
            (row + step).store((source + step).load(_SPAN, mask) * scale)
        rounds_well = (
            (squares > _SANE[0])
            & (squares < _SANE[1])
            & (reach >= squares * _LEAST_REACH)
            & (f.apply("fabs", own_term) * f.apply("sqrt", depth.to(F32)) <= squares * _MOST_OWN)
        )
        (row + -_HEADER).store(own_term * scale * scale)
        (row + (1 - _HEADER)).store(f.select(rounds_well, inverse, 0))


@dataclass(frozen=True)
class _PairedTile:
    rows: int
    vectors: int

    def write(self, f: Function) -> None:
        a, stride, depth = f.pointer_parameter(F32), f.integer_parameter(), f.integer_parameter()
        b, own_terms, sums = (f.pointer_parameter(F32) for _ in range(3))
        streams = [(f.pointer_parameter(U8), f.integer_parameter()) for _ in _PREFETCHES]
        plain, width = Tile(self.rows, self.vectors), self.vectors * f.lanes
        starts = [a + row * stride for row in range(self.rows)]
        for start in starts:
            with f.when((start + (1 - _HEADER)).load().equals(0)):
                f.leave(0)
        totals = [
            f.variable(-((start + -_HEADER).load() + term))
            for start in starts
            for term in plain.weights(f, own_terms)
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
        for number, total in enumerate(totals):
            inverse = (starts[number // self.vectors] + (1 - _HEADER)).load()
            (sums + number * f.lanes).store(total.get() * inverse)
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
class Widen:
    """Turns a panel that `stored` reads into one of float32."""

    stored: Tile

    def write(self, f: Function) -> None:
        source = f.pointer_parameter(U8)
        steps = f.integer_parameter()
        out = f.pointer_parameter(F32)
        with f.loop(steps) as step:
            weights = self.stored.weights(f, source + step * self.stored.step_bytes(f.lanes))
            for vector, weight in enumerate(weights):
                (out + (step * self.stored.vectors + vector) * f.lanes).store(weight)
