"""Activations that are quantized in blocks too, by block-quantized weights."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ort_cpu.arithmetic.block_layout import BlockArithmetic, BlockLayout
from ort_cpu.codegen.dot_products import (
    byte_pair_sums,
    dot4,
    less_128,
    signed_dot4,
    widened_pair_sums,
)
from ort_cpu.codegen.function import Function, ceil_div
from ort_cpu.codegen.values import F32, I16, I32, U8, Ptr, Val
from ort_cpu.kernels.arithmetic import Arithmetic, Operands, Sums
from ort_cpu.kernels.base import CACHE_LINE
from ort_cpu.kernels.quantizing import BLOCK_TRAILER


def offers(operands: Operands) -> Iterator[Arithmetic]:
    if operands.dtype == U8 and operands.blocks:
        target, vectors, layout = operands.target, 2, BlockLayout.of(operands)
        yield BlockInt8(target, vectors, layout)
        if "dotprod" in target.features:
            yield ByLane(target, vectors, layout)
        if "ssse3" in target.features and layout.bits == 4:
            yield InHalves(target, vectors, layout)


@dataclass(frozen=True)
class BlockInt8(BlockArithmetic):
    """The rows of A are as `BlockQuantize` writes them."""

    @property
    def rows(self) -> int:
        return 6 if self.target.registers > 16 else 4

    @property
    def step_words(self) -> int:
        return (self.layout.size + BLOCK_TRAILER) // 4

    @property
    def prefetches(self) -> int:
        return int(ceil_div(self.step_bytes, CACHE_LINE))

    @property
    def cycles(self) -> float:
        return self.step_words * (0.5 if self.target.has_vnni else 1)

    def block_sums(self, f: Function, a: Sequence[Ptr], b: Ptr, sums: list[list[Val]]) -> None:
        """Adds the products of a block's levels to `sums`."""
        for quad in range(self.layout.size // 4):
            levels = self.levels(f, b, quad)
            for row, totals in zip(a, sums, strict=True):
                values = (row + quad).load().spread(f.lanes)
                totals[:] = [
                    dot4(level, values, total, self.layout.bits == 4)
                    for level, total in zip(levels, totals, strict=True)
                ]

    def multiply_step(self, f: Function, a: Sequence[Ptr], b: Ptr, sums: Sums) -> None:
        quads, zeros, words = self.layout.size // 4, self.zeros(f, b), [row.cast(I32) for row in a]
        offsets = [(row + (quads + 1)).load() for row in words]
        exact = [[(zero * offset).spread(f.lanes) for zero in zeros] for offset in offsets]
        self.block_sums(f, words, b, exact)
        scales = self.scales(f, b)
        for row, partial, totals in zip(a, exact, sums, strict=True):
            row_scale = (row + quads).load()
            for block_sum, scale, total in zip(partial, scales, totals, strict=True):
                total.set(f.fma(block_sum.to(F32), scale * row_scale, total.get()))


@dataclass(frozen=True)
class ByLane(BlockInt8):
    """For ARM's `sdot`, by the lanes of 16 values of a row. Levels of 8 bits are made signed."""

    @property
    def rows(self) -> int:
        return 4

    @property
    def cycles(self) -> float:
        return self.step_words / 2

    def zeros(self, f: Function, block: Ptr) -> list[Val]:
        return [zero - 128 * (self.layout.bits == 8) for zero in super().zeros(f, block)]

    def block_sums(self, f: Function, a: Sequence[Ptr], b: Ptr, sums: list[list[Val]]) -> None:
        for first in range(0, self.layout.size // 4, f.lanes):
            rows = [(row + first).load(f.lanes) for row in a]
            for lane in range(f.lanes):
                for vector, levels in enumerate(self.levels(f, b, first + lane)):
                    signed = less_128(levels) if self.layout.bits == 8 else levels
                    for row, totals in zip(rows, sums, strict=True):
                        values = row.shuffle([lane] * f.lanes)
                        totals[vector] = signed_dot4(signed, values, totals[vector])


@dataclass(frozen=True)
class InHalves(BlockInt8):
    """For x64's `pmaddubsw`. With levels of 4 bits, eight of its results sum in 16 bits."""

    @property
    def cycles(self) -> float:
        return self.step_words * 0.6

    def block_sums(self, f: Function, a: Sequence[Ptr], b: Ptr, sums: list[list[Val]]) -> None:
        quads = self.layout.size // 4
        for first in range(0, quads, 8):
            halves = [[f.constant(0, I16, 2 * f.lanes)] * self.vectors for _ in a]
            for quad in range(first, min(first + 8, quads)):
                levels = self.levels(f, b, quad)
                for row, totals in zip(a, halves, strict=True):
                    values = (row + quad).load().spread(f.lanes)
                    for vector, level in enumerate(levels):
                        totals[vector] += byte_pair_sums(level, values)
                    f.keep_alive(*totals)  # which keeps this order
            for totals, parts in zip(sums, halves, strict=True):
                totals[:] = [x + widened_pair_sums(y) for x, y in zip(totals, parts, strict=True)]
