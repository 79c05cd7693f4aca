"""int16 by int16 on x64, two terms a lane, with sums that wrap. Winograd's integers need it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from ort_core.provider import Array
from ort_cpu.arithmetic.panels import by_panel, panel_vectors, stored
from ort_cpu.codegen.dot_products import dot2
from ort_cpu.codegen.function import Function
from ort_cpu.codegen.values import I8, I16, I32, Ptr, Val
from ort_cpu.kernels.arithmetic import Arithmetic, Operands
from ort_cpu.runtime.memory import WeightStore


def offers(operands: Operands) -> Iterator[Arithmetic]:
    if operands.dtype == I16:
        yield Int16(operands.target, panel_vectors(operands), operands.weights is not None)


@dataclass(frozen=True)
class Int16(Arithmetic):
    """Given weights are int8, and are stored so."""

    is_narrow: bool = False

    sum_dtype = I32

    @property
    def step_depth(self) -> int:
        return 2

    @property
    def step_bytes(self) -> int:
        return (2 if self.is_narrow else 4) * self.columns

    def pack(self, operands: Operands, store: WeightStore) -> Array:
        return stored(store, by_panel(self, operands.matrices))

    def load_step(self, f: Function, b: Ptr) -> list[Val]:
        start, count = b.cast(I8 if self.is_narrow else I16), 2 * f.lanes
        return [(start + n * count).load(count).to(I16) for n in range(self.vectors)]

    def add_terms(self, a: Val, b: Val, total: Val) -> Val:
        return dot2(a.bits_as(I16), b, total)
