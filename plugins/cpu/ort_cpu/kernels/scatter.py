"""Writing elements to the places that indices give."""

from __future__ import annotations

from dataclasses import dataclass

from ort_core.provider import Expr
from ort_cpu.codegen.function import Function, ceil_div, unravel
from ort_cpu.codegen.primitives import emit_expr
from ort_cpu.codegen.values import Index, Ptr, Val
from ort_cpu.kernels.base import BAD_INDEX, Access, Kernel, Size


@dataclass(frozen=True)
class Scatter(Kernel):
    """The accesses have strides for the `outer` axes, the indexed axis and the columns.

    An item takes a block of columns through all `count` updates in order, so repeated indices give
    the same result on any number of threads. `merge` takes the old element and the update.
    With `lanes`, all columns have the same index and are adjacent in memory.
    """

    merge: Expr
    indices: Access
    updates: Access
    out: Access
    outer: tuple[Size, ...]
    count: Size
    size: Size
    columns: Size
    column_block: int
    lanes: int
    wraps: bool  # whether a negative index counts from the end

    def emit(self, f: Function, item: Val, scratch: Ptr) -> None:
        *outer, block = unravel(item, [*self.outer, ceil_div(self.columns, self.column_block)])
        indices, updates, out = (a.at(outer) for a in (self.indices, self.updates, self.out))
        start = block * self.column_block
        stop = f.min(start + self.column_block, self.columns)

        def write(position: Index, column: Index, mask: Val | None) -> None:
            index = f.index(indices.at([position, column]).pointer.load())
            index = f.select(index < 0, index + self.size, index) if self.wraps else index
            with f.when((index < 0) | (index >= self.size)):
                f.leave(BAD_INDEX)
            places = out.at([index, column]).pointer, updates.at([position, column]).pointer
            merged = emit_expr(f, self.merge, {}, lambda n, _: places[n].load(self.lanes, mask))
            places[0].store(merged, mask)

        with f.loop(self.count) as position:
            if self.lanes:
                for column, mask in f.vectors(start, stop, self.lanes):
                    write(position, column, mask)
            else:
                with f.loop(start, stop) as column:
                    write(position, column, None)
