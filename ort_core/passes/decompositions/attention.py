"""The attention family of com.microsoft, as products around a Softmax."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ort_core.errors import Unsupported
from ort_core.graph.nodes import Node, Value
from ort_core.passes.decompositions.idioms import (
    cast,
    counting,
    integers,
    is_wanted,
    plus,
    reshaped,
    scalar,
    size_of,
    sliced,
    times,
    unsqueezed,
)
from ort_core.passes.decompositions.table import MICROSOFT, decompositions

if TYPE_CHECKING:
    from ort_core.passes.builder import GraphBuilder

_HEADS_FIRST = (0, 2, 1, 3)


@decompositions.register("Attention", domain=MICROSOFT)
def attention(
    g: GraphBuilder,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    past_length: Value | None = None,
    *,
    node: Node,
) -> list[Value | None]:
    projected = plus(g, g.op("MatMul", x, weights), bias)
    return self_attention(g, node, projected, mask, past, attention_bias)


def self_attention(
    g: GraphBuilder,
    node: Node,
    projected: Value,
    mask: Value | None,
    past: Value | None,
    attention_bias: Value | None = None,
) -> list[Value | None]:
    """The output and the present state, from queries, keys and values that lie side by side."""
    for name in ("do_rotary", "past_present_share_buffer"):
        if node.attributes.get(name):
            raise Unsupported(f"{name} is set, which is for onnxruntime's GPU providers alone")
    if sizes := node.attributes.get("qkv_hidden_sizes"):
        parts = g.ops("Split", projected, integers(g, *sizes), outputs=3, axis=2)
    else:
        parts = g.ops("Split", projected, outputs=3, axis=2, num_outputs=3)
    query, key, value = (_split_heads(g, node, part) for part in parts)
    new_keys = size_of(g, key, 2)
    present = None
    if past or is_wanted(node, 1):
        present = g.op("Concat", unsqueezed(g, key, 0), unsqueezed(g, value, 0), axis=0)
    if past and present:  # keys and values are read from the present, so the past is copied once
        present = g.op("Concat", past, present, axis=3)
        key, value = _part(g, present, 0, 0), _part(g, present, 0, 1)
    y, _ = _attend(g, node, query, key, value, new_keys, mask, attention_bias)
    return [y, present]


@decompositions.register("MultiHeadAttention", domain=MICROSOFT)
def multi_head_attention(
    g: GraphBuilder,
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    bias: Value | None = None,
    mask: Value | None = None,
    attention_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    past_length: Value | None = None,
    cache_indirection: Value | None = None,
    *,
    node: Node,
) -> list[Value]:
    if past_key and (past_length or cache_indirection):
        raise Unsupported("its past and present share a buffer, as in onnxruntime's beam search")
    if key is None:  # [batch, length, heads, 3, size]
        query, key, value = [_joined_heads(g, _part(g, query, 3, index)) for index in range(3)]
    elif value is None:  # [batch, length, heads, 2, size]
        key, value = [_joined_heads(g, _part(g, key, 3, index)) for index in range(2)]
    biases: list[Value | None] = [None] * 3
    if bias is not None:
        width = size_of(g, query, 2)
        twice = plus(g, width, width)
        edges = integers(g, 0), width, twice, size_of(g, bias, 0)
        biases = [sliced(g, bias, 0, edges[index], edges[index + 1]) for index in range(3)]
    query = _split_heads(g, node, plus(g, query, biases[0]))
    if key.rank != 4:  # at rank 4 they are a cache of cross attention, which has its bias
        key = _split_heads(g, node, plus(g, key, biases[1]))
        value = _split_heads(g, node, plus(g, value, biases[2]))
    new_keys = size_of(g, key, 2)
    if past_key and past_value:
        key = g.op("Concat", past_key, key, axis=2)
        value = g.op("Concat", past_value, value, axis=2)
    y, scores = _attend(g, node, query, key, value, new_keys, mask, attention_bias)
    return [y, key, value, scores]


def _part(g: GraphBuilder, x: Value, axis: int, index: int) -> Value:
    return g.op("Squeeze", sliced(g, x, axis, index, index + 1), integers(g, axis))


def _split_heads(g: GraphBuilder, node: Node, x: Value) -> Value:
    """From [batch, length, heads * size] to [batch, heads, length, size]."""
    heads = node.attributes.get("num_heads", 0)
    if heads < 1:
        raise ValueError("num_heads must be at least 1")
    size = g.op("Div", size_of(g, x, 2), integers(g, heads))
    split = reshaped(g, x, g.op("Shape", x, end=2), heads, size)
    return g.op("Transpose", split, perm=_HEADS_FIRST)


def _joined_heads(g: GraphBuilder, x: Value) -> Value:
    width = g.op("Mul", size_of(g, x, 2), size_of(g, x, 3))
    return reshaped(g, x, g.op("Shape", x, end=2), width)


def _attend(
    g: GraphBuilder,
    node: Node,
    query: Value,
    key: Value,
    value: Value,
    new_keys: Value,
    mask: Value | None,
    attention_bias: Value | None,
) -> tuple[Value, Value]:
    """The output, and the scores before Softmax. The operands have their heads on axis 1."""
    scores = g.op("MatMul", query, g.op("Transpose", key, perm=(0, 1, 3, 2)))
    if scale := node.attributes.get("scale"):
        scores = times(g, scores, scale)
    else:
        root = g.op("Sqrt", cast(g, size_of(g, query, 3), np.float32))
        factor = g.op("Reciprocal", scalar(g, root))
        scores = g.op("Mul", scores, g.op("CastLike", factor, scores))
    lowest = float(np.finfo(np.float16 if query.dtype.itemsize == 2 else np.float32).min)
    zero, keys = g.constant(0, like=query), size_of(g, key, 2)
    penalty = None
    if mask is not None:
        hidden = g.constant(max(node.attributes.get("mask_filter_value", -1e4), lowest), like=query)
        penalty = g.op("Where", _unmasked(g, mask, size_of(g, query, 0), keys), zero, hidden)
    if node.attributes.get("unidirectional"):
        is_seen = _causal(g, size_of(g, query, 2), keys, new_keys)
        penalty = g.op("Where", is_seen, penalty or zero, g.constant(lowest, like=query))
    scores = plus(g, scores, plus(g, attention_bias, penalty) if attention_bias else penalty)
    y = g.op("MatMul", g.op("Softmax", scores, axis=-1), value)
    return _joined_heads(g, g.op("Transpose", y, perm=_HEADS_FIRST)), scores


def _causal(g: GraphBuilder, queries: Value, keys: Value, new_keys: Value) -> Value:
    """[queries, keys]. A single query sees every key, however many of them are new."""
    is_single = g.op("Equal", queries, integers(g, 1))
    past = g.op("Where", is_single, keys, g.op("Sub", keys, new_keys))
    last_seen = unsqueezed(g, plus(g, counting(g, queries), past), 1)
    return g.op("LessOrEqual", counting(g, keys), last_seen)


def _unmasked(g: GraphBuilder, mask: Value, batch: Value, keys: Value) -> Value:
    """[batch, 1, 1 or queries, keys], from flags, or from the rows' ends and then their starts."""
    if mask.rank in (2, 3):
        is_seen = g.op("Greater", mask, g.constant(0, like=mask))
        return unsqueezed(g, is_seen, *range(1, 5 - mask.rank))
    if mask.rank != 1:
        raise Unsupported(f"the mask has rank {mask.rank}, not 1, 2 or 3")
    position, count = cast(g, counting(g, keys), mask.dtype), size_of(g, mask, 0)
    if count is batch:
        return g.op("Less", position, unsqueezed(g, mask, 1, 2, 3))
    twice = plus(g, batch, batch)
    edges = sliced(g, g.op("Concat", mask, mask, axis=0), 0, 0, twice)
    edges = reshaped(g, edges, 2, batch, 1, 1, 1)
    has_starts = g.op("Equal", count, twice)
    starts = g.op("Where", has_starts, _part(g, edges, 0, 1), g.constant(0, like=mask))
    is_before_end = g.op("Less", position, _part(g, edges, 0, 0))
    return g.op("And", is_before_end, g.op("GreaterOrEqual", position, starts))
