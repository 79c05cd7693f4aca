"""Dividing the reduced axis of a loop that has too few other items for the threads."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from ort_core.provider import Expr
from ort_core.provider.expr import walk
from ort_core.provider.loops import REDUCTIONS
from ort_cpu.codegen.function import Function
from ort_cpu.codegen.values import Index, Ptr, Val
from ort_cpu.kernels.accumulator import accumulator
from ort_cpu.kernels.base import Pointer, Size

LANE_BYTES = 8  # of a partial result, whatever its type


def stage_count(root: Expr) -> int:
    """How deeply its reductions are nested."""
    depths: dict[Expr, int] = {}
    for expr in walk([root]):
        inner = max(map(depths.__getitem__, expr.arguments), default=0)
        depths[expr] = inner + (expr.primitive in REDUCTIONS)
    return depths[root]


@dataclass(frozen=True)
class Split:
    """With several `parts`, a step takes one `stage` of reductions, and a last one the results.

    A part has so many `items`, of one vector each. `partials` are by reduction, item and part.
    """

    parts: Size
    items: Size
    stage: Size
    partials: Pointer


class Part:
    """Writes the code for one item of the part with that `number`."""

    def __init__(self, f: Function, split: Split, number: Index, item: Index, lanes: int) -> None:
        self._f, self._split, self._number, self._item, self._lanes = f, split, number, item, lanes
        self._stages = self._reductions = 0  # so far

    @property
    def has_results(self) -> Val:
        """Whether this step computes what follows the stages so far."""
        is_due: Val = self._split.parts.equals(1) | self._split.stage.equals(self._stages)
        return is_due

    @contextmanager
    def loops(self, sizes: Sequence[Index]) -> Iterator[list[Index]]:
        start, stop = ((self._number + n) * sizes[0] // self._split.parts for n in range(2))
        with self._f.loop(start, stop) as outer, self._f.loops(sizes[1:]) as inner:
            yield [outer, *inner]

    def reduced(
        self, stage: Sequence[Expr], sweep: Callable[[Sequence[Expr]], list[Val]]
    ) -> list[Val]:
        """The results of the next stage. With several parts, only later steps may use them."""
        f, split, lanes = self._f, self._split, self._lanes
        results = [f.variable(f.constant(0, reduction.dtype, lanes)) for reduction in stage]
        with f.when(self.has_results):
            for number, value in enumerate(sweep(stage)):
                results[number].set(value)
                with f.when(split.parts > 1):
                    self._partial(number, self._number).cast(value.dtype).store(value)
        with f.when(split.stage > self._stages):
            for number, reduction in enumerate(stage):
                total = accumulator(f, reduction, lanes, split.parts)
                with f.loop(split.parts) as part:
                    total.add(self._partial(number, part).cast(reduction.dtype).load(lanes), None)
                results[number].set(total.by_lane())
        self._stages += 1
        self._reductions += len(stage)
        return [result.get() for result in results]

    def _partial(self, number: int, part: Index) -> Ptr:
        split = self._split
        vector = ((self._reductions + number) * split.items + self._item) * split.parts + part
        start: Ptr = split.partials + vector * (self._lanes * LANE_BYTES)
        return start
