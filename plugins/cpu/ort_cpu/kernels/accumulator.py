"""The running result of a reduction. A long sum is taken in blocks, so errors do not pile up."""

from __future__ import annotations

from ort_core.provider import Expr
from ort_core.provider.elementwise import SHORT_SUM
from ort_core.provider.expr import CAST
from ort_core.provider.loops import identity, reduce_prod, reduce_sum
from ort_cpu.codegen import primitives
from ort_cpu.codegen.function import Function
from ort_cpu.codegen.values import F64, Index, Val
from ort_cpu.kernels.long_product import LongProduct

_BLOCK = {4: 16, 8: 512}  # terms, by the size of their type. The blocks' sums are added in float64


class Accumulator:
    """Each lane reduces at most `terms` values."""

    def __init__(self, f: Function, reduction: Expr, lanes: int, terms: Index) -> None:
        self._f, self._reduction = f, reduction
        self._partial = f.variable(f.constant(identity(reduction), reduction.dtype, lanes))
        self._is_blocked = _rounds(reduction) and not (
            isinstance(terms, int) and terms <= SHORT_SUM
        )
        if self._is_blocked:
            self._blocks, self._count = f.variable(f.constant(0, F64, lanes)), f.variable(0)

    def add(self, value: Val, mask: Val | None) -> None:
        f, so_far = self._f, self._partial.get()
        combined = primitives.combine(self._reduction, so_far, value)
        self._partial.set(combined if mask is None else f.select(mask, combined, so_far))
        if self._is_blocked:
            self._count.set(count := self._count.get() + 1)
            with f.when((count % _BLOCK[so_far.dtype.itemsize]).equals(0)):
                self._blocks.set(self._blocks.get() + self._partial.get().to(F64))
                self._partial.set(0)

    def by_lane(self) -> Val:
        partial = self._partial.get()
        if not self._is_blocked:
            return partial
        return (self._blocks.get() + partial.to(F64)).to(partial.dtype)

    def across_lanes(self) -> Val:
        return self._f.across(
            self.by_lane(), lambda a, b: primitives.combine(self._reduction, a, b)
        )


def accumulator(
    f: Function, reduction: Expr, lanes: int, terms: Index
) -> Accumulator | LongProduct:
    if reduction.primitive == reduce_prod and reduction.dtype.kind == "f":
        return LongProduct(f, reduction.dtype, lanes, terms)
    return Accumulator(f, reduction, lanes, terms)


def _rounds(reduction: Expr) -> bool:
    """Whether it is a sum of floats that were not widened for it."""
    term = reduction.arguments[0]
    is_widened = term.primitive == CAST and term.dtype == F64 != term.arguments[0].dtype
    return reduction.primitive == reduce_sum and term.dtype.kind == "f" and not is_widened
