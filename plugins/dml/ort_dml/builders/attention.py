"""Attention: the core's inner op, which all attention ops come down to, and its idiom."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from ort_core.provider import Node, Unsupported
from ort_core.provider.idioms import IDIOM_DOMAIN
from ort_dml import operators as dml
from ort_dml.builders.elementwise import scaled
from ort_dml.builders.registry import lowers
from ort_dml.lowering.emitter import Emitter, constant
from ort_dml.tensors import BOOL, FLOAT16, Tensor

_TOKENS_FIRST = 0, 2, 1, 3


@lowers("DotProductAttention", domain="ort_core")
def dot_product_attention(
    emitter: Emitter,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None = None,
    *limits: Tensor | None,
    scale: float | None = None,
    softcap: float = 0,
    zero_if_blind: int = 0,
) -> Tensor:
    if any(limits) or softcap:
        raise Unsupported("it limits the keys that a query sees, or caps its scores")
    scale = query.sizes[3] ** -0.5 if scale is None else scale
    y = _attention(emitter, query, key, value, bias, scale)
    if not (zero_if_blind and bias):
        return y
    mildest = emitter.reduce(dml.ReduceFunction.MAX, bias.with_rank(4), [3])
    hidden = constant(-math.inf, bias.dtype)
    is_blind = emitter.map(dml.ElementWiseLogicalEquals, mildest, hidden, dtype=BOOL)
    return _zeroed(emitter, is_blind, y)


@lowers("FusedAttention", domain=IDIOM_DOMAIN)
def fused_attention(
    emitter: Emitter,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    is_blind: Tensor | None = None,
    *,
    node: Node,
    scale: float,
    transposed_key: bool,
    grouped: bool,
    zero_for_nan: bool,
) -> Tensor:
    if zero_for_nan or "fill" in node.attributes or node.output.rank > 4:
        raise Unsupported("it replaces scores or weights, or has more than four axes")
    if grouped:
        key, value = (x.permuted([0, 1, 3, 4]) for x in (key, value))
    query, key, value = (x.with_rank(4) for x in (query, key, value))
    key = key.permuted([0, 1, 3, 2]) if transposed_key else key
    batch, heads = np.broadcast_shapes(node.output.fixed_shape[:-2], (1, 1))
    shared = key.sizes[1] if grouped else heads
    query = query.broadcast((batch, heads, *query.sizes[2:]))
    key, value = (x.broadcast((batch, shared, *x.sizes[2:])) for x in (key, value))
    y = _attention(emitter, query, key, value, mask, scale)
    y = _zeroed(emitter, is_blind, y) if is_blind else y
    return emitter.reshape(y, node.output.fixed_shape)


@lowers("RotaryEmbedding")
def rotary_embedding(
    emitter: Emitter,
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    positions: Tensor | None = None,
    *,
    interleaved: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    """It is `x * cos + swapped(x) * ±sin`, in half the operators of its decomposition."""
    if positions or x.rank != 4 or cos.rank != 3 or rotary_embedding_dim not in (0, x.sizes[3]):
        raise Unsupported("it is not yet a rotation of whole heads")
    half, pair_axis = cos.sizes[2], 4 if interleaved else 3
    pairs = emitter.reshape(x, (*x.sizes[:3], *((half, 2) if interleaved else (2, half))))
    sizes = cos.sizes[0], 1, cos.sizes[1], *((half, 1) if interleaved else (1, half))
    cos, sin = (emitter.reshape(table, sizes) for table in (cos, sin))
    multiply = partial(emitter.map, dml.ElementWiseMultiply)
    sin = multiply(sin, constant([-1, 1], x.dtype).along(pair_axis, 5))
    swapped = emitter.slice(pairs, {pair_axis: range(1, -1, -1)})
    y = emitter.map(dml.ElementWiseAdd, multiply(pairs, cos), multiply(swapped, sin))
    return emitter.reshape(y, x.sizes)


def _zeroed(emitter: Emitter, where: Tensor, y: Tensor) -> Tensor:
    return emitter.map(dml.ElementWiseIf, where, constant(0, y.dtype), y, dtype=y.dtype)


def _attention(
    emitter: Emitter, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, scale: float
) -> Tensor:
    """All are [batch, heads, length, size]. The key and the value may have fewer heads."""
    (batch, heads, length, size), (_, shared, keys, _) = query.sizes, key.sizes
    if heads % shared or (*value.sizes[:3], size) != key.sizes or key.sizes[0] != batch:
        raise Unsupported("the query, the key and the value do not fit each other")
    bias = bias and bias.broadcast((batch, heads, length, keys))
    is_plain = heads == shared and all(x.is_dense(_TOKENS_FIRST) for x in (key, value))
    if is_plain and (y := _multihead(emitter, query, key, value, bias, scale)):
        return y
    # The heads that share a key are more rows of one product, so no key is repeated.
    rows = batch, shared, heads // shared * length
    query, scores = emitter.reshape(query, (*rows, size)), emitter.new(query.dtype, (*rows, keys))
    emitter.emit(dml.Gemm(query, key.permuted([0, 1, 3, 2]), None, scores, alpha=scale))
    scores = emitter.reshape(scores, (batch, heads, length, keys))
    scores = emitter.map(dml.ElementWiseAdd, scores, bias) if bias else scores
    weights, y = (emitter.new(query.dtype, (*rows, n)) for n in (keys, value.sizes[3]))
    emitter.emit(dml.ActivationSoftmax1(emitter.reshape(scores, weights.sizes), weights, (3,)))
    emitter.emit(dml.Gemm(weights, value, None, y))
    return emitter.reshape(y, (batch, heads, length, value.sizes[3]))


def _multihead(
    emitter: Emitter, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, scale: float
) -> Tensor | None:
    """DirectML's own operator, which has a token's heads side by side."""

    def joined(x: Tensor) -> Tensor:
        batch, heads, length, size = x.sizes
        tokens = emitter.arranged(x, _TOKENS_FIRST).permuted(_TOKENS_FIRST)
        return emitter.reshape(tokens, (batch, length, heads * size))

    if query.dtype == FLOAT16 and abs(scale) < 1:  # the scores may fit only once scaled
        query, scale = scaled(emitter, query, scale), 1
    y = emitter.new(query.dtype, (*query.sizes[:3], value.sizes[3]), _TOKENS_FIRST)
    operator = dml.MultiheadAttention(
        *map(joined, (query, key, value)),
        relative_position_bias_tensor=bias,
        output_tensor=joined(y),
        scale=scale,
        head_count=query.sizes[1],
    )
    return y if emitter.tried(operator) else None
