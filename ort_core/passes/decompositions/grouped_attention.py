"""GroupQueryAttention, as a gather into its caches and a masked DotProductAttention.

Row `b` holds `seqlens_k[b] + 1` tokens after a step. The new ones are the last of them, but in a
prompt that is padded at its end. Positions are counted in int32, which every device has.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ort_core.errors import Unsupported
from ort_core.graph.nodes import Node, Value
from ort_core.passes.decompositions.shorthand import (
    cast,
    counting,
    integers,
    is_wanted,
    plus,
    reshaped,
    size_of,
    sliced,
    split_last,
    unsqueezed,
)
from ort_core.passes.decompositions.table import INNER, MICROSOFT, decompositions

if TYPE_CHECKING:
    from ort_core.passes.builder import GraphBuilder


@dataclass(frozen=True)
class _Step:
    """`starts` and `ends` of the new tokens are [batch, 1]. The others are sizes."""

    starts: Value
    ends: Value
    length: Value
    capacity: Value


@decompositions.register("GroupQueryAttention", domain=MICROSOFT)
def group_query_attention(
    g: GraphBuilder,
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    last_positions: Value,
    total_length: Value,
    cos: Value | None = None,
    sin: Value | None = None,
    position_ids: Value | None = None,
    bias: Value | None = None,
    sinks: Value | None = None,
    key_scale: Value | None = None,
    value_scale: Value | None = None,
    query_norm: Value | None = None,
    key_norm: Value | None = None,
    *,
    node: Node,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0,
    softcap: float = 0,
    causal: int = 1,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = 0,
    sliding_window_cache: int = 0,
    qk_norm_epsilon: float = 1e-6,
    q_norm_epsilon: float = 0,
    k_norm_epsilon: float = 0,
    past_is_left_padded: int = 0,
) -> list[Value]:
    """`past_is_left_padded` is for passes/fixed_capacity.py. The presents are then just the new."""
    if key_scale or value_scale or sliding_window_cache:
        raise Unsupported("its cache is quantized, or holds only a window")
    if is_wanted(node, 3) or (key and key.shape[1] == 0):
        raise Unsupported("it shows its scores, or has no new keys")
    batch, length = size_of(g, query, 0), size_of(g, query, 1)
    total = reshaped(g, cast(g, total_length, np.int64), 1)
    capacity = g.op("Max", total, size_of(g, past_key, 2)) if past_key else total
    if past_key and past_is_left_padded:
        capacity = plus(g, size_of(g, past_key, 2), length)
    ends = plus(g, reshaped(g, cast(g, last_positions, np.int32), batch, 1), _int32(g, 1))
    starts = g.op("Max", g.op("Sub", ends, _int32(g, length)), _int32(g, 0))
    step = _Step(starts, ends, length, capacity)
    rows = positions = plus(g, starts, _int32(g, counting(g, length)))
    if position_ids:  # a first prompt counts on from the first of them
        given = cast(g, position_ids, np.int32)
        counted = plus(g, positions, sliced(g, reshaped(g, given, -1), 0, 0, 1))
        rows = g.op("Where", g.op("Equal", total, length), counted, given)

    def prepared(x: Value, weight: Value | None, epsilon: float) -> Value:
        if weight:
            x = g.op("RMSNormalization", x, weight, epsilon=epsilon or qk_norm_epsilon)
        x = _heads_first(g, x)
        return _rotated(g, x, cos, sin, rows, rotary_interleaved) if do_rotary else x

    q, k, v = _heads(g, query, key, value, num_heads, kv_num_heads)
    q, k = prepared(q, query_norm, q_norm_epsilon), prepared(k, key_norm, k_norm_epsilon)
    v = _heads_first(g, v)
    keys, last = _int32(g, counting(g, capacity)), g.op("Sub", ends, _int32(g, 1))
    if past_is_left_padded:
        caches = k, v
        k, v = g.op("Concat", past_key, k, axis=2), g.op("Concat", past_value, v, axis=2)
        keys = plus(g, keys, g.op("Sub", ends, _int32(g, capacity)))
    else:
        k, v = caches = _extended(g, past_key, k, step), _extended(g, past_value, v, step)
        if query.shape[1] != 1:  # a prompt's padding may hold anything
            is_held = unsqueezed(g, g.op("Less", keys, ends), 1, 3)
            k, v = (g.op("Where", is_held, x, g.constant(0, like=x)) for x in caches)
    last = unsqueezed(g, g.op("Min", positions, last) if causal else last, 1, 3)
    is_seen = g.op("LessOrEqual", keys, last)
    if past_is_left_padded:
        is_seen = g.op("And", is_seen, g.op("GreaterOrEqual", keys, _int32(g, 0)))
    if causal and local_window_size > 0:
        before = g.op("Sub", last, _int32(g, min(local_window_size, 2**30)))
        is_seen = g.op("And", is_seen, g.op("Greater", keys, before))
    seen = _covering(g, bias, capacity) if bias else g.constant(0, like=q)
    bias = g.op("Where", is_seen, seen, g.constant(-math.inf, like=q))
    if sinks or smooth_softmax == 1:
        sink = reshaped(g, sinks, num_heads, 1, 1) if sinks else g.constant([0], like=q)
        k, v, bias = _with_sink(g, k, v, bias, sink)
    form = {"softcap": softcap, **({"scale": scale} if scale else {})}
    y = g.op("DotProductAttention", q, k, v, bias, domain=INNER, **form)
    width = g.op("Mul", size_of(g, y, 1), size_of(g, y, 3))
    return [reshaped(g, _heads_first(g, y), batch, length, width), *caches]


def _int32(g: GraphBuilder, x: int | Value) -> Value:
    return cast(g, x, np.int32) if isinstance(x, Value) else g.constant(x, np.int32)


def _heads_first(g: GraphBuilder, x: Value) -> Value:
    return g.op("Transpose", x, perm=(0, 2, 1, 3))


def _heads(
    g: GraphBuilder, query: Value, key: Value | None, value: Value | None, heads: int, shared: int
) -> list[Value]:
    """Queries, keys and values as [batch, length, heads, size]."""
    if key is None or value is None:
        packed = split_last(g, query, heads + 2 * shared)
        return list(g.ops("Split", packed, integers(g, heads, shared, shared), axis=2, outputs=3))
    tokens = g.op("Shape", query, end=2)
    k, v = (split_last(g, reshaped(g, x, tokens, size_of(g, x, 2)), shared) for x in (key, value))
    return [split_last(g, query, heads), k, v]


def _rotated(
    g: GraphBuilder, x: Value, cos: Value | None, sin: Value | None, rows: Value, interleaved: int
) -> Value:
    if cos is None or sin is None:
        raise ValueError("do_rotary is set, but cos_cache or sin_cache is missing")
    if not isinstance(half := cos.shape[-1], int):
        raise Unsupported("its rotary tables have no fixed width")
    tables = (g.op("Gather", table, rows) for table in (cos, sin))
    return g.op(
        "RotaryEmbedding", x, *tables, interleaved=interleaved, rotary_embedding_dim=2 * half
    )


def _extended(g: GraphBuilder, past: Value | None, new: Value, step: _Step) -> Value:
    """The present cache: each row's past tokens, its new ones, and zeros.

    Lengths that do not fit the cache give an index out of range, so that the run fails.
    """
    batch, heads, size = (size_of(g, new, axis) for axis in (0, 1, 3))
    blank = g.op("Expand", g.constant(0, like=new), integers(g, batch, heads, 1, size))
    held = [past] if past and past.shape[2] != 0 else []
    source = g.op("Concat", *held, new, blank, axis=2)
    cached, length = _int32(g, size_of(g, past, 2) if past else 0), _int32(g, step.length)
    slots = _int32(g, counting(g, step.capacity))
    age = g.op("Sub", slots, step.starts)
    later = plus(g, g.op("Min", age, length), cached)
    chosen = g.op("Where", g.op("Less", age, _int32(g, 0)), slots, later)
    room = g.op("Min", cached, g.op("Sub", _int32(g, step.capacity), length))
    fits = g.op(
        "And", g.op("LessOrEqual", step.starts, room), g.op("Greater", step.ends, _int32(g, 0))
    )
    count, span = g.op("Mul", batch, heads), size_of(g, source, 2)
    firsts = g.op("Mul", _int32(g, counting(g, count)), _int32(g, span))
    indices = plus(g, reshaped(g, firsts, batch, heads, 1), unsqueezed(g, chosen, 1))
    rows = g.op("Mul", count, span)
    indices = g.op("Where", unsqueezed(g, fits, 1), indices, _int32(g, rows))
    return g.op("Gather", reshaped(g, source, rows, size), indices)


def _covering(g: GraphBuilder, bias: Value, capacity: Value) -> Value:
    """A bias need only cover the tokens that are held, and not the whole cache."""
    missing = g.op("Sub", capacity, size_of(g, bias, 3))
    return g.op("Pad", bias, integers(g, 0, 0, 0, 0, 0, 0, 0, missing))


def _with_sink(g: GraphBuilder, k: Value, v: Value, bias: Value, sink: Value) -> list[Value]:
    """A sink is the score of one more key, whose value is 0."""
    pads = integers(g, 0, 0, 0, 0, 0, 0, 1, 0)
    bias = g.op("Expand", bias, g.op("Shape", sink))
    column = g.op("Expand", sink, integers(g, g.op("Shape", bias, end=3), 1))
    return [g.op("Pad", k, pads), g.op("Pad", v, pads), g.op("Concat", bias, column, axis=3)]
