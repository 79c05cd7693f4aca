"""uint8 by int8 with ARM's `smlal`, for cores without dotprod: both widened, a term at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ort_core.provider import Array
from ort_cpu.arithmetic.int8 import Int8
from ort_cpu.arithmetic.panels import by_panel, panel_vectors, stored
from ort_cpu.codegen.function import Function
from ort_cpu.codegen.values import I8, I16, U8, Ptr
from ort_cpu.kernels.arithmetic import Arithmetic, Operands, Sums
from ort_cpu.runtime.memory import WeightStore


def offers(operands: Operands) -> Iterator[Arithmetic]:
    if operands.target.architecture == "aarch64" and operands.dtype == U8 and not operands.blocks:
        yield WideningInt8(operands.target, panel_vectors(operands))


@dataclass(frozen=True)
class WideningInt8(Int8):
    """A step is eight terms deep, and a panel has each term's weights together."""

    @property
    def rows(self) -> int:
        """Registers hold the sums, a step of each row, and a few weights."""
        return min((self.target.registers - 4) // (self.vectors + 1), 8)

    @property
    def step_words(self) -> int:
        return 2

    @property
    def cycles(self) -> float:
        return 4.5

    def pack(self, operands: Operands, store: WeightStore) -> Array:
        return stored(store, by_panel(self, operands.matrices, 1))

    def multiply_step(self, f: Function, a: Sequence[Ptr], b: Ptr, sums: Sums) -> None:
        rows = [row.cast(U8).load(self.step_depth).to(I16) for row in a]
        for term in range(self.step_depth):
            weights = (b.cast(I8) + term * self.columns).load(self.columns).to(I16)
            for vector in range(self.vectors):
                own = weights.shuffle(range(vector * f.lanes, (vector + 1) * f.lanes))
                for row, totals in zip(rows, sums, strict=True):
                    lane, total = row.shuffle([term] * f.lanes), totals[vector]
                    products = f.intrinsic("aarch64.neon.smull.v4i32", total.example, own, lane)
                    total.set(total.get() + products)
