"""float32 by too few columns to fill their vectors: neighbouring lanes share a column's depth."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ort_core.provider import Array
from ort_cpu.arithmetic.panels import column_times, panel_vectors, stored
from ort_cpu.codegen.function import Function
from ort_cpu.codegen.values import F32, Ptr, Val
from ort_cpu.kernels.arithmetic import Arithmetic, Operands, Sums
from ort_cpu.runtime.memory import WeightStore


def offers(operands: Operands) -> Iterator[Arithmetic]:
    """A step never reads past a run, where it could meet a NaN."""
    if operands.dtype != F32 or operands.weights is None or operands.keep is None:
        return
    target, columns = operands.target, operands.columns
    for fold in (2, 4, 8, 16):
        count = -(-columns * fold // target.lanes)
        fits = fold <= target.lanes and count in column_times(operands)
        if fits and operands.run % fold == 0 and not operands.are_padded:
            yield Folded(target, -(-columns // target.lanes), fold, count)


@dataclass(frozen=True)
class Folded(Arithmetic):
    """There is one panel. A column has `fold` lanes, among `count` vectors."""

    fold: int
    count: int

    @property
    def accumulators(self) -> int:
        return self.count

    def part_rows(self, rows: int) -> Sequence[int]:
        """Few, since each is compiled and such products are short."""
        return [count for count in (8, 4, 2, 1) if count < rows]

    @property
    def step_depth(self) -> int:
        return self.fold

    @property
    def step_words(self) -> int:
        return self.fold

    @property
    def step_bytes(self) -> int:
        return 4 * self.count * self.target.lanes

    @property
    def prefetches(self) -> int:
        return 0

    @property
    def cycles(self) -> float:
        return self.count / self.vectors / 2

    def cost(self, operands: Operands) -> float:
        """Beside the plain product's, which is for one of its vectors. The folding counts too."""
        times, plain = column_times(operands), panel_vectors(operands)
        whole = -(-self.vectors // plain) * plain * times[plain]
        folding = 3 * (self.count + self.fold.bit_length() - 2) * operands.run
        steps = operands.run // self.fold * self.count * times[self.count]
        return (steps + folding / operands.matrices[0, ..., 0].size) / whole / 2

    def pack(self, operands: Operands, store: WeightStore) -> Array:
        missing = self.count * self.target.lanes // self.fold - operands.columns
        matrices = np.pad(operands.matrices, [(0, 0), (0, 0), (0, 0), (0, missing)])
        return stored(
            store, matrices.reshape(len(matrices), 1, -1, self.fold, matrices.shape[3]).mT
        )

    def load_row(self, f: Function, a: Ptr) -> Val:
        return a.load(self.fold).shuffle([lane % self.fold for lane in range(f.lanes)])

    def finish(self, f: Function, a: Callable[[Val], list[Ptr]], end: Ptr, sums: Sums) -> None:
        evens, odds = range(0, 2 * f.lanes, 2), range(1, 2 * f.lanes, 2)
        for totals in sums:
            parts = [total.get() for total in totals]
            for _ in range(self.fold.bit_length() - 1):
                pairs = zip(parts[::2], [*parts[1::2], parts[-1]], strict=False)
                parts = [x.shuffle(evens, y) + x.shuffle(odds, y) for x, y in pairs]
            for total, part in zip(totals, parts, strict=False):
                total.set(part)
