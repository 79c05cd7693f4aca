"""Dot-product attention, for a block of queries at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from ort_core.provider import Array
from ort_cpu.array.matrices import blocked_product
from ort_cpu.array.precision import widened
from ort_cpu.array.reductions import softmax
from ort_cpu.array.registry import INNER, ops

DOUBLE = 11  # as a softmax_precision
_SCORES_AT_ONCE = 1 << 20


def query_blocks(batch: int, length: int, scores: int, size: int) -> Iterator[tuple[slice, slice]]:
    """Batch rows and queries, if each query has so many `scores`. The rows' keys, whose heads have
    this `size`, are bounded too, since they may be widened.
    """
    queries = max(_SCORES_AT_ONCE // max(scores, 1), 1)
    rows = max(queries // max(length, size, 1), 1)
    for row in range(0, batch, rows):
        for first in range(0, length, queries):
            yield slice(row, row + rows), slice(first, first + queries)


@ops.kernel("DotProductAttention", domain=INNER)
@widened
def dot_product_attention(
    q: Array,
    k: Array,
    v: Array,
    bias: Array | None = None,
    first: Array | None = None,
    last: Array | None = None,
    *,
    scale: float | None = None,
    softcap: float = 0,
    hidden: float = -math.inf,
    zero_if_blind: int = 0,
    softmax_precision: int = 0,
) -> Array:
    (batch,) = np.broadcast_shapes(q.shape[:1], k.shape[:1], v.shape[:1])
    (heads, length, size), (shared, keys) = q.shape[1:], k.shape[1:3]
    q = q * (max(size, 1) ** -0.5 if scale is None else scale)
    q = q.astype(np.float64) if softmax_precision == DOUBLE else q
    q = q.reshape(len(q), shared, heads // shared, length, size)
    y = np.empty((batch, heads, length, v.shape[3]), v.dtype)
    for rows, queries in query_blocks(batch, length, heads * keys, size):
        own_q, own_k, own_v = (x if len(x) == 1 else x[rows] for x in (q, k, v))
        grouped = blocked_product(own_q[:, :, :, queries], own_k[:, :, None].mT)
        scores = grouped.reshape(len(grouped), heads, *grouped.shape[3:])
        if softcap:
            scores = softcap * np.tanh(scores / softcap)
        added = np.zeros((1, 1, 1, 1), q.dtype) if bias is None else _part(bias, y, rows, queries)
        for is_hidden, limit in ((np.less, first), (np.greater, last)):
            if limit is not None:
                outside = is_hidden(np.arange(keys), _part(limit, y, rows, queries))
                added = np.where(outside, np.minimum(added, hidden), added)
        weights = softmax(scores + added, axis=-1)
        if zero_if_blind and (is_blind := np.isneginf(added).all(-1, keepdims=True)).any():
            weights = np.where(is_blind, 0, weights)
        out = y[rows, :, queries]
        grouped = weights.reshape(len(weights), *grouped.shape[1:])
        out[...] = blocked_product(grouped, own_v[:, :, None]).reshape(out.shape)
    return y


def _part(x: Array, y: Array, rows: slice, queries: slice) -> Array:
    """Of an operand that broadcasts to the scores of `y`. Its axes of size 1 stay so."""
    x = x.reshape(*[1] * (4 - x.ndim), *x.shape)
    if np.broadcast_shapes(x.shape[:3], y.shape[:3]) != y.shape[:3]:
        raise ValueError(f"a mask of shape {list(x.shape)} does not broadcast to the scores")
    x = x if len(x) == 1 else x[rows]
    return x if x.shape[2] == 1 else x[:, :, queries]
