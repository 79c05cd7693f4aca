"""The one matrix micro-kernel: a few rows of A times a panel of B, summed in registers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ort_cpu.codegen.function import Function
from ort_cpu.codegen.values import I64, U8, Index, Ptr
from ort_cpu.kernels.arithmetic import Arithmetic, Panel
from ort_cpu.kernels.base import CACHE_LINE


@dataclass(frozen=True)
class Tile:
    """Computes `rows` rows of sums, and stores them densely.

    A's rows come from a table of addresses, or lie `row_stride` apart. With `taps`, the depth is
    swept once for each of a table of offsets into those rows, as a convolution needs.
    """

    arithmetic: Arithmetic
    rows: int
    row_stride: int | None = None
    depth_stride: int = 1
    taps: bool = False
    accumulates: bool = False
    prefetches: int = 0

    @staticmethod
    def of(arithmetic: Arithmetic, prefetches: bool = True) -> Tile:
        lines = arithmetic.prefetches * prefetches
        return Tile(arithmetic.stepwise, arithmetic.rows, prefetches=lines)

    def write(self, f: Function) -> None:
        arithmetic, dtype = self.arithmetic, self.arithmetic.sum_dtype
        f.may_spill = self.rows <= 8  # more rows need every register for their addresses
        a, steps = f.pointer_parameter(dtype), f.integer_parameter()
        b, out = f.pointer_parameter(U8), f.pointer_parameter(dtype)
        offsets, taps = f.pointer_parameter(I64), f.integer_parameter()
        ahead, ahead_step = f.integer_parameter(), f.integer_parameter()
        rows = [
            a + row * self.row_stride
            if self.row_stride is not None
            else f.pointer((a.cast(I64) + row).load(), dtype)
            for row in range(self.rows)
        ]

        def at_tap(tap: Index) -> list[Ptr]:
            offset = (offsets + tap).load() if self.taps else 0
            return [(row.cast(U8) + offset).cast(dtype) for row in rows]

        places = [
            [out + (row * arithmetic.vectors + v) * f.lanes for v in range(arithmetic.vectors)]
            for row in range(self.rows)
        ]
        zero = f.constant(0, dtype, f.lanes)
        sums = [
            [
                f.variable(line[number].load(f.lanes) if self.accumulates else zero)
                for number in range(arithmetic.accumulators)
            ]
            for line in places
        ]
        panel, upcoming = f.variable(b.address()), f.variable(ahead)
        unrolled = arithmetic.unrolled if self.depth_stride == 1 else 1

        def sweep(starts: list[Ptr], first: Index, last: Index, count: int) -> None:
            multiply = arithmetic.multiply_step if count == 1 else arithmetic.multiply_unrolled
            with f.loop(first, last, count) as step:
                for line in range(self.prefetches * count):
                    (f.pointer(upcoming.get(), U8) + line * CACHE_LINE).prefetch(level=2)
                depth = step * (self.depth_stride * arithmetic.step_words)
                multiply(f, [start + depth for start in starts], f.pointer(panel.get(), U8), sums)
                panel.set(panel.get() + count * arithmetic.step_bytes)
                upcoming.set(upcoming.get() + count * ahead_step)

        with f.loop(taps if self.taps else 1) as tap:
            starts, whole = at_tap(tap), steps - steps % unrolled
            sweep(starts, 0, whole, unrolled)
            if unrolled > 1:
                sweep(starts, whole, steps, 1)
        arithmetic.finish(f, at_tap, f.pointer(panel.get(), U8), sums)
        for row_places, row_sums in zip(places, sums, strict=True):
            for place, total in zip(row_places, row_sums, strict=False):
                place.store(total.get())

    def multiply(
        self,
        f: Function,
        count: Index,
        a: Ptr,
        steps: Index,
        b: Panel,
        sums: Ptr,
        taps: tuple[Ptr, Index] | None = None,
        counts: Sequence[int] = (),
    ) -> None:
        """Call the tiles for up to `self.rows` rows. `counts` has what `count` can be, if known."""
        offsets, tap_count = taps or (a, 1)
        rest = (offsets, tap_count, (b.ahead or b.start).address(), b.ahead_step)

        arguments = a, steps, b.start, sums, *rest
        if isinstance(count, int):
            f.run(replace(self, rows=count), *arguments)
        elif counts:
            for rows in sorted(set(counts)):
                with f.when(count.equals(rows)):
                    f.run(replace(self, rows=rows), *arguments)
        else:
            with f.when(is_whole := count.equals(self.rows)):
                f.run(self, *arguments)
            with f.when(~is_whole):
                f.run(_Part(self), count, *arguments)


@dataclass(frozen=True)
class _Part:
    """Fewer rows than a whole `tile` has. It takes their count, and then the tile's arguments."""

    tile: Tile

    def write(self, f: Function) -> None:
        tile, count = self.tile, f.integer_parameter()
        a = f.pointer_parameter(I64 if tile.row_stride is None else tile.arithmetic.sum_dtype)
        steps, b = f.integer_parameter(), f.pointer_parameter(U8)
        sums, offsets = f.pointer_parameter(tile.arithmetic.sum_dtype), f.pointer_parameter(I64)
        rest, done = [f.integer_parameter() for _ in range(3)], f.variable(0)
        if not tile.taps and tile.row_stride is None:  # as one tap, to share a convolution's tiles
            tile, offsets, rest[0] = replace(tile, taps=True), f.array(1, I64), f.index(1)
            offsets.store(0)
        for rows in tile.arithmetic.part_rows(tile.rows):
            with f.when(count - (first := done.get()) >= rows):
                start = a + first * (1 if tile.row_stride is None else tile.row_stride)
                target = sums + first * tile.arithmetic.columns
                f.run(replace(tile, rows=rows), start, steps, b, target, offsets, *rest)
                done.set(first + rows)
