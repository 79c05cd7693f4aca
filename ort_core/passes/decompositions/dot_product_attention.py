"""What the attention ops come down to. A provider that takes it whole needs no square of memory.

DotProductAttention takes a query, a key and a value of [batch, heads, length, size], of which the
last two may have fewer heads. Its optional inputs broadcast to the scores: a `bias`, and for each
query the `first` and the `last` key that it sees. Any other key has a bias of at most `hidden`.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from ort_core.graph.nodes import Value
from ort_core.passes.decompositions.shorthand import (
    cast,
    counting,
    integers,
    plus,
    reshaped,
    scalar,
    size_of,
    times,
    unsqueezed,
)
from ort_core.passes.decompositions.table import INNER, decompositions

if TYPE_CHECKING:
    from ort_core.passes.builder import GraphBuilder


@decompositions.register("DotProductAttention", domain=INNER)
def dot_product_attention(g: GraphBuilder, *inputs: Value | None, **attributes: Any) -> Value:
    return spelled_out(g, *inputs, **attributes)[0]


def spelled_out(
    g: GraphBuilder,
    query: Any,
    key: Any,
    value: Any,
    bias: Value | None = None,
    first: Value | None = None,
    last: Value | None = None,
    *,
    scale: float | None = None,
    softcap: float = 0,
    hidden: float = -math.inf,
    zero_if_blind: int = 0,
    softmax_precision: int = 0,
) -> tuple[Value, Value]:
    """The output, and the scores before Softmax. A query is blind if all its biases are -inf."""
    key, value = (_repeated(g, x, query) for x in (key, value))
    if scale is None:
        root = g.op("Sqrt", cast(g, size_of(g, query, 3), np.float32))
        query = g.op("Mul", query, g.op("CastLike", g.op("Reciprocal", scalar(g, root)), query))
    else:
        query = times(g, query, scale)
    scores = g.op("MatMul", query, g.op("Transpose", key, perm=(0, 1, 3, 2)))
    if softcap:
        scores = times(g, g.op("Tanh", times(g, scores, 1 / softcap)), softcap)
    zero, keys = g.constant(0, like=query), counting(g, size_of(g, key, 2))
    for test, limit in (("GreaterOrEqual", first), ("LessOrEqual", last)):
        if limit:
            is_seen = g.op(test, keys, limit)
            bias = g.op("Where", is_seen, bias or zero, g.constant(hidden, like=query))
    scores = plus(g, scores, bias)
    wide = g.op("Cast", scores, to=softmax_precision) if softmax_precision else scores
    weights = cast(g, g.op("Softmax", wide, axis=-1), query.dtype)
    if zero_if_blind and bias:
        mildest = g.op("ReduceMax", bias, integers(g, -1)) if bias.rank else bias
        is_blind = g.op("Equal", mildest, g.constant(-math.inf, like=query))
        weights = g.op("Where", is_blind, zero, weights)
    return g.op("MatMul", weights, value), scores


def _repeated(g: GraphBuilder, x: Value, query: Value) -> Value:
    """`x` with a head for each of the query's."""
    if x.shape[1] == query.shape[1]:
        return x
    heads = size_of(g, query, 1)
    repeats = integers(g, g.op("Div", heads, size_of(g, x, 1)), 1, 1)
    repeated = g.op("Expand", unsqueezed(g, x, 2), repeats)
    return reshaped(g, repeated, size_of(g, x, 0), heads, g.op("Shape", x, start=2))
