"""Running sums and products."""

from __future__ import annotations

from dataclasses import dataclass

from ort_cpu.codegen.function import Function, ceil_div, unravel
from ort_cpu.codegen.values import Ptr, Val
from ort_cpu.kernels.base import Access, Kernel, Size


@dataclass(frozen=True)
class RunningSum(Kernel):
    """The accesses have strides for the `outer` axes, the summed axis and the columns.

    An item is `lanes` columns, or one if `lanes` is 1.
    """

    x: Access
    out: Access
    outer: tuple[Size, ...]
    length: Size
    columns: Size
    lanes: int
    exclusive: bool
    multiplies: bool = False

    def emit(self, f: Function, item: Val, scratch: Ptr) -> None:
        *outer, block = unravel(item, [*self.outer, ceil_div(self.columns, self.lanes)])
        x, out, column = self.x.at(outer), self.out.at(outer), block * self.lanes
        mask = f.first_lanes(self.columns - column, self.lanes) if self.lanes > 1 else None
        total = f.variable(f.constant(self.multiplies, self.out.pointer.dtype, self.lanes))
        with f.loop(self.length) as position:
            before = total.get()
            term = x.at([position]).load(f, column, self.lanes, mask)
            total.set(before * term if self.multiplies else before + term)
            out.at([position]).store(
                f, column, before if self.exclusive else total.get(), self.lanes, mask
            )
