"""com.microsoft's GroupQueryAttention, and the kernel that extends its caches."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from ort_core.provider import Expr, Unsupported, Value
from ort_core.provider import expr as e
from ort_core.provider.shapes import Shape, product
from ort_cpu.array.registry import MICROSOFT
from ort_cpu.codegen.function import Function, ceil_div, unravel
from ort_cpu.codegen.values import F32, I64, Index, Ptr, Val
from ort_cpu.kernels.base import Access, Kernel, Size, Work
from ort_cpu.lowering.builder import RegionBuilder, lowering
from ort_cpu.lowering.loops import dense_along
from ort_cpu.lowering.views import View
from ort_cpu.runtime.layout import BAD_INDEX
from ort_cpu.translation.movement import take
from ort_cpu.translation.rotary import rotate
from ort_cpu.translation.translator import Translator, translations

_GQA_ATTRIBUTES = {
    "num_heads",
    "kv_num_heads",
    "scale",
    "local_window_size",
    "do_rotary",
    "rotary_interleaved",
}
ITEM_TOKENS = 64


@translations.register("GroupQueryAttention", domain=MICROSOFT)
def group_query_attention(
    t: Translator,
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value,
    past_value: Value,
    last_positions: Value,
    _total_length: Value,
    cos: Value | None = None,
    sin: Value | None = None,
    **attributes: Any,
) -> list[Value]:
    heads, shared = attributes["num_heads"], attributes["kv_num_heads"]
    others = {name: given for name, given in attributes.items() if name not in _GQA_ATTRIBUTES}
    if any(given not in ((1,) if name == "causal" else (0, -1)) for name, given in others.items()):
        raise Unsupported("it has an attribute that is not the default")
    (batch, length, _), size = query.shape, query.shape[2] // (heads if key else heads + 2 * shared)
    if query.dtype != F32 or not isinstance(size, int) or len(t.source.outputs) != 3:
        raise Unsupported("it does not take float32 heads of a fixed size, or returns no cache")
    capacity = t.source.outputs[1].shape[2]

    def split(x: Value, count: int) -> Value:
        return t.reshape(x, (batch, length, count, size))

    ends = t.loop(lambda last: last.astype(I64) + 1, t.reshape(last_positions, (batch, 1)))
    steps = t.counter(0, length), t.counter(length)
    positions = t.loop(
        lambda end, step, n: e.maximum(end - n, 0) + step, ends, *steps, shape=(batch, length)
    )

    def rotated(x: Value) -> Value:
        if not attributes.get("do_rotary"):
            return x
        if cos is None or sin is None or cos.rank != 2 or cos.shape != sin.shape:
            raise Unsupported("its rotary tables are missing")
        cosines, sines = (take(t, table, positions, 0) for table in (cos, sin))
        return rotate(t, x, cosines, sines, bool(attributes.get("rotary_interleaved")))

    if key is None or value is None:
        packed = split(query, heads + 2 * shared)
        turned = rotated(t.slice(packed, 2, 0, heads + shared))
        v = t.slice(packed, 2, heads + shared, shared)
        q, k = t.slice(turned, 2, 0, heads), t.slice(turned, 2, heads, shared)
    elif key.shape[1] == length:
        q, k, v = rotated(split(query, heads)), rotated(split(key, shared)), split(value, shared)
    else:
        raise Unsupported("it has fewer new keys than queries")
    caches = [
        t.node(
            "ExtendCache",
            [past, t.transpose(new, (0, 2, 1, 3)), ends],
            F32,
            (batch, shared, capacity, size),
        )
        for past, new in ((past_key, k), (past_value, v))
    ]

    def hidden(position: Expr, end: Expr, key_position: Expr) -> Expr:
        age = e.minimum(position, end - 1) - key_position
        window = attributes.get("local_window_size", -1)
        is_seen = (age >= 0) & (age < window) if window > 0 else age >= 0
        return e.where(is_seen, e.constant(0, F32), -math.inf)

    rows: Shape = (batch, 1, 1, length, 1)
    ages = t.reshape(positions, rows), t.reshape(ends, (batch, 1, 1, 1, 1)), t.counter(0, capacity)
    mask = t.loop(hidden, *ages, shape=(*rows[:-1], capacity))
    grouped = t.transpose(
        t.reshape(q, (batch, length, shared, heads // shared, size)), (0, 2, 3, 1, 4)
    )
    inputs = [
        grouped,
        *(t.reshape(cache, (batch, shared, 1, capacity, size)) for cache in caches),
        mask,
    ]
    y = t.node("Attention", inputs, F32, grouped.shape, scale=attributes.get("scale") or size**-0.5)
    return [t.reshape(t.transpose(y, (0, 3, 1, 2, 4)), t.shape), *caches]


@lowering("ExtendCache")
def extend_cache(region: RegionBuilder, past: Value, new: Value, ends: Value) -> View:
    old, added, lengths = (
        dense_along(region, region.view(value), -1) for value in (past, new, ends)
    )
    out = region.output()
    batch, heads, capacity, depth = out.shape
    assert isinstance(depth, int)
    kernel = ExtendCache(
        old.access(),
        added.access(),
        lengths.access(),
        out.access(),
        heads,
        past.shape[2],
        new.shape[2],
        capacity,
        depth,
    )
    work = Work(kernel, batch * heads * ceil_div(capacity, ITEM_TOKENS), product(out.shape) // 3)
    failure = "seqlens_k is out of range for {} past tokens, {} new ones and a total length of {}"
    region.add(work, failure, past.shape[2], new.shape[2], capacity)
    return out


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
