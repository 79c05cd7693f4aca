"""Activations that are quantized in blocks too, by block-quantized weights."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ort_cpu.arithmetic.block_layout import BlockArithmetic, BlockLayout
from ort_cpu.codegen.dot_products import dot4
from ort_cpu.codegen.function import Function, ceil_div
from ort_cpu.codegen.values import F32, I32, U8, Ptr
from ort_cpu.kernels.arithmetic import Arithmetic, Operands, Sums
from ort_cpu.kernels.base import CACHE_LINE
from ort_cpu.kernels.quantizing import BLOCK_TRAILER


def offers(operands: Operands) -> Iterator[Arithmetic]:
    if operands.dtype == U8 and operands.blocks:
        vectors = 2 if operands.target.registers > 16 else 1
        yield BlockInt8(operands.target, vectors, BlockLayout.of(operands))


@dataclass(frozen=True)
class BlockInt8(BlockArithmetic):
    """The rows of A are as `BlockQuantize` writes them."""

    @property
    def rows(self) -> int:
        return 6 if self.vectors == 2 else 4

    @property
    def step_words(self) -> int:
        return (self.layout.size + BLOCK_TRAILER) // 4

    @property
    def prefetches(self) -> int:
        return int(ceil_div(self.step_bytes, CACHE_LINE))

    def multiply_step(self, f: Function, a: Sequence[Ptr], b: Ptr, sums: Sums) -> None:
        quads, zeros = self.layout.size // 4, self.zeros(f, b)
        offsets = [(row.cast(I32) + (quads + 1)).load() for row in a]
        exact = [[(zero * offset).spread(f.lanes) for zero in zeros] for offset in offsets]
        for quad in range(quads):
            levels = self.levels(f, b, quad)
            for row, partial in zip(a, exact, strict=True):
                values = (row.cast(I32) + quad).load().spread(f.lanes)
                partial[:] = [
                    dot4(level, values, total, self.layout.bits == 4)
                    for level, total in zip(levels, partial, strict=True)
                ]
        scales = self.scales(f, b)
        for row, partial, totals in zip(a, exact, sums, strict=True):
            row_scale = (row + quads).load()
            for block_sum, scale, total in zip(partial, scales, totals, strict=True):
                total.set(f.fma(block_sum.to(F32), scale * row_scale, total.get()))
