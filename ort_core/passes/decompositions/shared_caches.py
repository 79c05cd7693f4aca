"""Attention whose past and present have one fixed length, as onnxruntime's beam search has them."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ort_core.graph.nodes import Node, Value
from ort_core.passes.decompositions.shorthand import (
    cast,
    counting,
    plus,
    reshaped,
    size_of,
    sliced,
    unsqueezed,
)
from ort_core.passes.decompositions.table import MICROSOFT, decompositions

if TYPE_CHECKING:
    from ort_core.passes.builder import GraphBuilder


@decompositions.register("DecoderMaskedMultiHeadAttention", domain=MICROSOFT)
def decoder_attention(
    g: GraphBuilder,
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    mask: Value | None = None,
    attention_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    past_length: Value | None = None,
    beam_width: Value | None = None,
    beams: Value | None = None,
    bias: Value | None = None,
    *,
    node: Node,
) -> list[Value]:
    if key is None:
        query, key, value = g.ops("Split", query, outputs=3, axis=2, num_outputs=3)
    operands = query, key, value, bias, mask, attention_bias, past_key, past_value, past_length
    return _attention(g, node, *operands, beams)


def _attention(g: GraphBuilder, node: Node, *inputs: Value | None) -> list[Value]:
    return list(
        g.ops("MultiHeadAttention", *inputs, outputs=4, domain=MICROSOFT, **node.attributes)
    )


def over_shared_cache(g: GraphBuilder, node: Node) -> list[Value | None]:
    """MultiHeadAttention that is given the length of its past, and perhaps each token's beam."""
    caches, beams = (node.input(6), node.input(7)), node.optional_input(9)
    used = reshaped(g, cast(g, node.input(8), np.int64), 1)
    own = read = [sliced(g, cache, 2, 0, used) for cache in caches]
    if beams is not None:
        rows = _source_rows(g, sliced(g, beams, 2, 0, used))
        read = [g.op("GatherElements", x, g.op("Expand", rows, g.op("Shape", x))) for x in own]
    y, *joined, scores = _attention(g, node, *node.inputs[:6], *read)
    total, presents = size_of(g, joined[0], 2), []
    for cache, past, whole in zip(caches, own, joined, strict=True):
        parts = (
            past,
            sliced(g, whole, 2, used, total),
            sliced(g, cache, 2, total, size_of(g, cache, 2)),
        )
        present = g.op("Concat", *parts, axis=2)
        presents.append(reshaped(g, present, g.op("Shape", cache)))  # fails if it is full
    return [y, *presents, scores]


def _source_rows(g: GraphBuilder, beams: Value) -> Value:
    """From [requests, beams, length] to rows of the cache, as [requests * beams, 1, length, 1]."""
    firsts = g.op("Mul", counting(g, size_of(g, beams, 0)), size_of(g, beams, 1))
    rows = plus(g, cast(g, beams, np.int64), unsqueezed(g, firsts, 1, 2))
    return unsqueezed(g, g.op("Flatten", rows, axis=2), 1, 3)
