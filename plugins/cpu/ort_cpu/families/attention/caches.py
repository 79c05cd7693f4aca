"""Extending a cache of keys or values whose batch rows hold different numbers of tokens."""

from __future__ import annotations

from dataclasses import dataclass

from ort_core.provider import Value
from ort_core.provider.loops import CacheUpdate
from ort_core.provider.shapes import max_dim
from ort_cpu.codegen.function import Function, ceil_div, unravel
from ort_cpu.codegen.values import I64, Index, Ptr, Val
from ort_cpu.kernels.base import Access, NativeKernel, RuntimeArg, Size, Work
from ort_cpu.lowering.builder import RegionBuilder, at_most, lowering
from ort_cpu.lowering.loops import dense_along
from ort_cpu.lowering.views import View
from ort_cpu.runtime.layout import BAD_INDEX

ITEM_TOKENS = 64


@lowering(CacheUpdate)
def extend_cache(
    region: RegionBuilder, op: CacheUpdate, new: Value, ends: Value, past: Value | None = None
) -> View:
    old, added, lengths = (
        dense_along(region, region.view(value), -1) for value in (past or new, new, ends)
    )
    out, held = region.output(), past.shape[2] if past else 0
    batch, heads, capacity, depth = out.shape
    assert isinstance(depth, int)
    if past:
        region.may_overwrite(past)
    # Equal lengths are a sign of a shared buffer, to which only the new tokens are written.
    tokens = max_dim(capacity * (1 - at_most(capacity, held)), new.shape[2])
    shares = max_dim(ceil_div(tokens, ITEM_TOKENS), 1)
    kernel = ExtendCache(
        old.access(),
        added.access(),
        lengths.access(),
        out.access(),
        heads,
        held,
        new.shape[2],
        capacity,
        depth,
        RuntimeArg(shares),
    )
    work = Work(kernel, batch * heads * shares, batch * heads * tokens * depth)
    failure = "seqlens_k is out of range for {} past tokens, {} new ones and a total length of {}"
    region.add(work, failure, held, new.shape[2], capacity)
    return out


@dataclass(frozen=True)
class ExtendCache(NativeKernel):
    """`out` gets the `held` tokens of `past` that a batch row has, then `new`, then zeros.

    The three have strides for the batch, the heads and the tokens, and are dense along the depth.
    If `out` is `past`, only `new` is written.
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
    shares: Size  # of each head

    def emit(self, f: Function, item: Val, scratch: Ptr) -> None:
        row, head, share = unravel(item, [0, self.heads, self.shares])
        end = self.ends.at([row]).pointer.load().to(I64)
        held = f.max(end - self.new_length, 0)
        filled = held + self.new_length
        with f.when((end < 1) | (held > self.past_length) | (filled > self.capacity)):
            f.leave(BAD_INDEX)
        is_in_place = self.past.pointer.address().equals(self.out.pointer.address())
        origin = f.select(is_in_place, held, 0)
        count = f.select(is_in_place, f.index(self.new_length), self.capacity)
        first, last = (origin + count * (share + n) // self.shares for n in range(2))
        parts: list[tuple[Access | None, Index, Index]] = [
            (self.past, 0, held),
            (self.new, held, filled),
            (None, filled, last),
        ]
        for source, start, stop in parts:
            with f.loop(f.max(first, start), f.min(last, stop)) as token:
                target = self.out.at([row, head, token]).pointer
                for column, mask in f.vectors(0, self.depth, 4 * f.lanes):
                    value = f.constant(0, target.dtype, 4 * f.lanes)
                    if source is not None:
                        tokens = source.at([row, head, token - start]).pointer
                        value = (tokens + column).load(value.lanes, mask)
                    (target + column).store(value, mask)
