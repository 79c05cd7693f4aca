"""Extending a key or value cache."""

from __future__ import annotations

from dataclasses import dataclass

from ort_cpu.codegen.function import Function, ceil_div, unravel
from ort_cpu.codegen.values import F32, I64, Index, Ptr, Val
from ort_cpu.kernels.base import BAD_INDEX, Access, Kernel, Size

ITEM_TOKENS = 64


@dataclass(frozen=True)
class ExtendCache(Kernel):
    """`out` gets the `held` tokens of `past` that a batch row has, then `new`, then zeros.

    The three have strides for the batch, the heads and the tokens, and are dense along the depth.
    """

    past: Access
    new: Access
    ends: Access  # each batch row's length once it is extended
    out: Access
    heads: Size
    past_length: Size
    new_length: Size
    capacity: Size
    depth: int

    def emit(self, f: Function, item: Val, scratch: Ptr) -> None:
        row, head, block = unravel(item, [0, self.heads, ceil_div(self.capacity, ITEM_TOKENS)])
        end = self.ends.at([row]).pointer.load().to(I64)
        held = f.max(end - self.new_length, 0)
        filled = held + self.new_length
        with f.when((end < 1) | (held > self.past_length) | (filled > self.capacity)):
            f.leave(BAD_INDEX)
        first = f.index(block * ITEM_TOKENS)
        last = f.min(first + ITEM_TOKENS, self.capacity)
        parts: list[tuple[Access | None, Index, Index]] = [
            (self.past, 0, held),
            (self.new, held, filled),
            (None, filled, last),
        ]
        for source, start, stop in parts:
            with f.loop(f.max(first, start), f.min(last, stop)) as token:
                target = self.out.at([row, head, token]).pointer
                for column, mask in f.vectors(0, self.depth, 4 * f.lanes):
                    value = f.constant(0, F32, 4 * f.lanes)
                    if source is not None:
                        tokens = source.at([row, head, token - start]).pointer
                        value = (tokens + column).load(value.lanes, mask)
                    (target + column).store(value, mask)
