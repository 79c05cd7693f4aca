"""uint8 by int8 with ARM's `sdot`, which is signed in both.

So 128 is taken from each value of A, and after its steps a panel has 128 times its columns' sums.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ort_core.provider import Array
from ort_cpu.arithmetic.int8 import Int8
from ort_cpu.arithmetic.panels import as_bytes, by_panel, panel_vectors
from ort_cpu.codegen.dot_products import less_128, signed_dot4
from ort_cpu.codegen.function import Function
from ort_cpu.codegen.values import I32, U8, Ptr, Val
from ort_cpu.kernels.arithmetic import Arithmetic, Operands, Sums
from ort_cpu.runtime.memory import WeightStore


def offers(operands: Operands) -> Iterator[Arithmetic]:
    if "dotprod" in operands.target.features and operands.dtype == U8 and not operands.blocks:
        yield SignedDot(operands.target, panel_vectors(operands))


@dataclass(frozen=True)
class SignedDot(Int8):
    @property
    def unrolled(self) -> int:
        return 4

    @property
    def cycles(self) -> float:
        return 0.55

    def pack(self, operands: Operands, store: WeightStore) -> Array:
        steps = np.ascontiguousarray(by_panel(self, operands.matrices))
        offsets = 128 * steps.sum((2, 3), dtype=I32).sum(-1, dtype=I32)
        parts = as_bytes(steps), as_bytes(offsets)
        packed = store.empty((*steps.shape[:2], sum(part.shape[2] for part in parts)), U8)
        return np.concatenate(parts, 2, out=packed)

    def load_words(self, a: Ptr, count: int) -> Val:
        return less_128(super().load_words(a, count))

    def add_terms(self, a: Val, b: Val, total: Val) -> Val:
        return signed_dot4(b, a, total)

    def finish(self, f: Function, a: Callable[[Val], list[Ptr]], end: Ptr, sums: Sums) -> None:
        offsets = self.load_step(f, end)
        for totals in sums:
            for total, offset in zip(totals, offsets, strict=True):
                total.set(total.get() + offset)
