"""Filling the border of a padded tensor."""

from __future__ import annotations

import math
from dataclasses import dataclass

from ort_cpu.codegen.function import Function
from ort_cpu.codegen.values import BOOL, Ptr, Val
from ort_cpu.kernels.base import Access, NativeKernel, Pointer, Size
from ort_cpu.kernels.counting import Cursor


@dataclass(frozen=True)
class Border(NativeKernel):
    """`out` has `rows` that are dense and `length` long. `inside` has the range of the interior
    along each axis of the rows and then along a row. An item is `row_block` rows.
    """

    fill: Pointer
    out: Access
    rows: tuple[Size, ...]
    length: Size
    inside: tuple[tuple[Size, Size], ...]
    row_block: Size

    def emit(self, f: Function, item: Val, scratch: Ptr) -> None:
        lanes = 4 * f.lanes // min(self.fill.dtype.itemsize, 4)
        value, first = self.fill.load().spread(lanes), item * self.row_block
        count = f.min(math.prod(self.rows) - first, self.row_block)
        *ranges, (left, right) = self.inside
        with Cursor(f, first, self.rows).take(count) as (_, place):
            is_inside = f.constant(True, BOOL)
            for coordinate, (start, stop) in zip(place, ranges, strict=True):
                is_inside = is_inside & (coordinate >= start) & (coordinate < stop)
            row = self.out.at(place).pointer
            for start, stop in ((0, f.select(is_inside, left, right)), (right, self.length)):
                for column, mask in f.vectors(start, stop, lanes):
                    (row + column).store(value, mask)
