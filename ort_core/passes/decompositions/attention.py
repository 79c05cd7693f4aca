"""ONNX's Attention and com.microsoft's family, in terms of DotProductAttention."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ort_core.errors import Unsupported
from ort_core.graph.nodes import Node, Value
from ort_core.loading.protos import schema_function
from ort_core.passes.decompositions.dot_product_attention import spelled_out
from ort_core.passes.decompositions.shared_caches import over_shared_cache
from ort_core.passes.decompositions.shorthand import (
    cast,
    counting,
    integers,
    is_wanted,
    plus,
    reshaped,
    size_of,
    sliced,
    unsqueezed,
)
from ort_core.passes.decompositions.table import INNER, MICROSOFT, decompositions

if TYPE_CHECKING:
    from ort_core.passes.builder import GraphBuilder

_HEADS_FIRST = (0, 2, 1, 3)
_STANDARD_FORM = ("scale", "softcap", "softmax_precision")
_ENDLESS = 2**62  # a window that can be added to a position


@decompositions.register("Attention", since=23)
def standard_attention(
    g: GraphBuilder,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    lengths: Value | None = None,
    *,
    node: Node,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
) -> list[Value]:
    is_typed = all(x.has_shape and x.has_dtype for x in node.reads)
    if (is_wanted(node, 3) or not is_typed) and (body := schema_function(node)):
        return g.inline(body, node.inputs, rename=True)
    if is_joined := query.rank == 3:
        query = _split_heads(g, query, q_num_heads)
        key, value = (_split_heads(g, x, kv_num_heads) for x in (key, value))
    offset, queries = integers(g, 0), size_of(g, query, 2)
    if past_key and past_value:
        offset = size_of(g, past_key, 2)
        key = g.op("Concat", past_key, key, axis=2)
        value = g.op("Concat", past_value, value, axis=2)
    elif past_key or past_value:
        raise ValueError("past_key and past_value must be given together")
    if lengths:
        lengths = unsqueezed(g, lengths, 1, 2, 3)
        offset = offset if past_key else g.op("Sub", lengths, queries)
    first, last = _window(g, node, plus(g, unsqueezed(g, counting(g, queries), 1), offset))
    if lengths:
        final = g.op("Sub", lengths, integers(g, 1))
        last = g.op("Min", last, final) if last else final
    bias = mask and _standard_bias(g, node, mask, key)
    form = {name: node.attributes[name] for name in _STANDARD_FORM if name in node.attributes}
    operands, may_be_blind = (query, key, value, bias, first, last), any((bias, first, lengths))
    y = g.op("DotProductAttention", *operands, domain=INNER, zero_if_blind=may_be_blind, **form)
    return [
        _joined_heads(g, g.op("Transpose", y, perm=_HEADS_FIRST)) if is_joined else y,
        key,
        value,
    ]


def _window(g: GraphBuilder, node: Node, positions: Value) -> tuple[Value | None, Value | None]:
    """The first and the last key that the queries at these positions see."""
    left, right = (node.attributes.get(f"{side}_window_size", -1) for side in ("left", "right"))
    if min(left, right) < -1:
        raise ValueError(f"the window sizes are {left} and {right}, and must be at least -1")
    left, right = min(left, _ENDLESS), 0 if node.attributes["is_causal"] else min(right, _ENDLESS)
    return (
        plus(g, positions, integers(g, -left)) if left >= 0 else None,
        plus(g, positions, integers(g, right)) if right >= 0 else None,
    )


def _standard_bias(g: GraphBuilder, node: Node, mask: Value, key: Value) -> Value:
    never = g.constant(-np.inf, like=key)
    if mask.dtype == bool:
        bias = g.op("Where", mask, g.constant(0, like=key), never)
    else:
        bias = cast(g, mask, key.dtype)
    if node.version < 24 or not bias.rank:
        return bias
    missing = g.op("Sub", size_of(g, key, 2), size_of(g, bias, -1))
    return g.op("Pad", bias, integers(g, 0, missing), never, integers(g, -1))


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
    for name, matters in (("do_rotary", True), ("past_present_share_buffer", past)):
        if matters and node.attributes.get(name):
            raise Unsupported(f"{name} is set, which is for onnxruntime's GPU providers alone")
    if sizes := node.attributes.get("qkv_hidden_sizes"):
        parts = g.ops("Split", projected, integers(g, *sizes), outputs=3, axis=2)
    else:
        parts = g.ops("Split", projected, outputs=3, axis=2, num_outputs=3)
    query, key, value = (
        _split_heads(g, part, node.attributes.get("num_heads", 0)) for part in parts
    )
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
    num_heads: int = 0,
) -> list[Value | None]:
    if past_key and (past_length or cache_indirection):
        return over_shared_cache(g, node)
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
    query = _split_heads(g, plus(g, query, biases[0]), num_heads)
    if key.rank != 4:  # at rank 4 they are a cache of cross attention, which has its bias
        key = _split_heads(g, plus(g, key, biases[1]), num_heads)
        value = _split_heads(g, plus(g, value, biases[2]), num_heads)
    new_keys = size_of(g, key, 2)
    if past_key and past_value:
        key = g.op("Concat", past_key, key, axis=2)
        value = g.op("Concat", past_value, value, axis=2)
    y, scores = _attend(g, node, query, key, value, new_keys, mask, attention_bias)
    return [y, key, value, scores]


def _part(g: GraphBuilder, x: Value, axis: int, index: int) -> Value:
    return g.op("Squeeze", sliced(g, x, axis, index, index + 1), integers(g, axis))


def _split_heads(g: GraphBuilder, x: Value, heads: int) -> Value:
    """From [batch, length, heads * size] to [batch, heads, length, size]."""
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
) -> tuple[Value, Value | None]:
    """The output and, if wanted, the scores before Softmax. Heads are on the operands' axis 1."""
    lowest = float(np.finfo(np.float16 if query.dtype.itemsize == 2 else np.float32).min)
    keys, bias, last = size_of(g, key, 2), attention_bias, None
    if mask is not None:
        hidden = g.constant(max(node.attributes.get("mask_filter_value", -1e4), lowest), like=query)
        is_seen = _unmasked(g, mask, size_of(g, query, 0), keys)
        bias = plus(g, g.op("Where", is_seen, g.constant(0, like=query), hidden), bias)
    if node.attributes.get("unidirectional"):
        last = _last_seen(g, size_of(g, query, 2), keys, new_keys)
    operands, scores = (query, key, value, bias, None, last), None
    form: dict[str, Any] = {"hidden": lowest}
    if scale := node.attributes.get("scale"):
        form["scale"] = scale
    if is_wanted(node, 3):
        y, scores = spelled_out(g, *operands, **form)
    else:
        y = g.op("DotProductAttention", *operands, domain=INNER, **form)
    return _joined_heads(g, g.op("Transpose", y, perm=_HEADS_FIRST)), scores


def _last_seen(g: GraphBuilder, queries: Value, keys: Value, new_keys: Value) -> Value:
    """[queries, 1]. A single query sees every key, however many of them are new."""
    is_single = g.op("Equal", queries, integers(g, 1))
    past = g.op("Where", is_single, keys, g.op("Sub", keys, new_keys))
    return unsqueezed(g, plus(g, counting(g, queries), past), 1)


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
