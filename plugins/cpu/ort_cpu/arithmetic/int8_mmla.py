"""uint8 by int8 with ARM's `usmmla`: two rows by two columns, eight terms deep.

Until `finish`, the registers of a pair of rows hold such squares: the first row's those of each
vector's first two columns. A row without a partner stands in for both, beside zeros.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from ort_cpu.arithmetic.int8 import Int8
from ort_cpu.arithmetic.panels import panel_vectors
from ort_cpu.codegen.function import Function
from ort_cpu.codegen.values import I8, I64, U8, Ptr, Val
from ort_cpu.kernels.arithmetic import Arithmetic, Operands, Sums


def offers(operands: Operands) -> Iterator[Arithmetic]:
    if "i8mm" in operands.target.features and operands.dtype == U8 and not operands.blocks:
        yield MatrixInt8(operands.target, panel_vectors(operands))


@dataclass(frozen=True)
class MatrixInt8(Int8):
    @property
    def rows(self) -> int:
        """More would leave no registers for the pairs."""
        return min(super().rows, 8)

    @property
    def step_words(self) -> int:
        return 2

    @property
    def cycles(self) -> float:
        return 0.6

    def multiply_step(self, f: Function, a: Sequence[Ptr], b: Ptr, sums: Sums) -> None:
        eights, zero = [row.cast(I64).load(1) for row in a], f.constant(0, I64, 1)
        pairs = [x.shuffle([0, 1], y) for x, y in zip(eights[::2], eights[1::2], strict=False)]
        for vector in range(self.vectors):
            for half in range(2):
                weights = (b.cast(I8) + 16 * (2 * vector + half)).load(16)
                work = list(zip(pairs, sums[half::2], strict=False))
                if len(a) % 2:
                    work.append((eights[-1].shuffle([half, 1 - half], zero), sums[-1]))
                for rows, totals in work:
                    total, name = totals[vector].get(), "aarch64.neon.usmmla.v4i32.v16i8"
                    totals[vector].set(f.intrinsic(name, total, total, rows.bits_as(U8), weights))

    def finish(self, f: Function, a: Callable[[Val], list[Ptr]], end: Ptr, sums: Sums) -> None:
        for firsts, seconds in zip(sums[::2], sums[1::2], strict=False):
            for first, second in zip(firsts, seconds, strict=True):
                left, right = first.get(), second.get()
                first.set(left.shuffle([0, 1, 4, 5], right))
                second.set(left.shuffle([2, 3, 6, 7], right))
