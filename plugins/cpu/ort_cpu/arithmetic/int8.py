"""uint8 by int8, four terms a lane: one instruction with VNNI, and several on any other CPU."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from ort_core.provider import Array
from ort_cpu.arithmetic.panels import by_panel, panel_vectors, stored
from ort_cpu.codegen.dot_products import dot4
from ort_cpu.codegen.values import I32, U8, Val
from ort_cpu.kernels.arithmetic import Arithmetic, Operands
from ort_cpu.runtime.memory import WeightStore


def offers(operands: Operands) -> Iterator[Arithmetic]:
    if operands.dtype == U8 and not operands.blocks:
        yield Int8(operands.target, panel_vectors(operands))


@dataclass(frozen=True)
class Int8(Arithmetic):
    sum_dtype = I32

    @property
    def step_depth(self) -> int:
        return 4 * self.step_words

    @property
    def cycles(self) -> float:
        on_x64 = self.target.architecture == "x86_64"
        return 0.5 if self.target.has_vnni else 1.5 if on_x64 else 6

    def pack(self, operands: Operands, store: WeightStore) -> Array:
        return stored(store, by_panel(self, operands.matrices))

    def add_terms(self, a: Val, b: Val, total: Val) -> Val:
        return dot4(a, b, total)
