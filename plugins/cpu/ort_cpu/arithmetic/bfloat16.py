"""Dot products of pairs of bfloat16 values, which both operands hold as uint16. For AVX-512."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from ort_core.provider import Array
from ort_cpu.arithmetic.panels import by_panel, panel_vectors, stored
from ort_cpu.codegen.values import U16, Val
from ort_cpu.kernels.arithmetic import Arithmetic, Operands
from ort_cpu.runtime.memory import WeightStore


def offers(operands: Operands) -> Iterator[Arithmetic]:
    if operands.dtype == U16:
        yield Bfloat16(operands.target, panel_vectors(operands))


@dataclass(frozen=True)
class Bfloat16(Arithmetic):
    @property
    def step_depth(self) -> int:
        return 2

    def pack(self, operands: Operands, store: WeightStore) -> Array:
        return stored(store, by_panel(self, operands.matrices))

    def add_terms(self, a: Val, b: Val, total: Val) -> Val:
        f, kind = total.f, f"<{2 * total.lanes} x bfloat>"
        pairs = (f"{kind} {f.assign(f'bitcast {operand} to {kind}')}" for operand in (a, b))
        return f.intrinsic("x86.avx512bf16.dpbf16ps.512", total, total, *pairs)
