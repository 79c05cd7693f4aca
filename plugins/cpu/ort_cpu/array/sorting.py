"""TopK and Unique."""

from __future__ import annotations

import numpy as np

from ort_core.provider import Array
from ort_core.provider.shapes import normal_axis
from ort_cpu.array.lookup import numbering
from ort_cpu.array.precision import wide
from ort_cpu.array.ragged import objects
from ort_cpu.array.registry import ops

_MIN_PARTITIONED_LENGTH = 256


@ops.kernel("TopK", since=10)
def top_k(x: Array, k: Array, *, axis: int, largest: int = 1) -> tuple[Array, Array]:
    axis, count = normal_axis(axis, x.ndim), k.item()
    if not 0 <= count <= x.shape[axis]:
        raise ValueError(f"k is {count}, and the axis has {x.shape[axis]} elements")
    keys = np.moveaxis(wide(x), axis, -1)
    if largest:
        keys = -keys if keys.dtype.kind == "f" else ~keys
    indices = np.moveaxis(_smallest(keys, count), -1, axis).astype(np.int64)
    return np.take_along_axis(x, indices, axis), indices


def _smallest(keys: Array, count: int) -> Array:
    """The positions of the smallest along the last axis, in order. Of equals, the first wins."""
    if keys.shape[-1] >= max(_MIN_PARTITIONED_LENGTH, 4 * count) and count:
        bound = np.partition(keys, count - 1)[..., count - 1 : count]
        if not np.isnan(bound).any():
            below, ties = keys < bound, keys == bound
            ties &= ties.cumsum(-1) <= count - below.sum(-1, keepdims=True)
            chosen = np.nonzero(below | ties)[-1].reshape(*keys.shape[:-1], count)
            order = np.take_along_axis(keys, chosen, -1).argsort(kind="stable")
            return np.take_along_axis(chosen, order, -1)
    return keys.argsort(kind="stable")[..., :count]


@ops.kernel("Unique")
def unique(x: Array, *, sorted: int, axis: int | None = None) -> tuple[Array, ...]:
    x, along = (x.ravel(), 0) if axis is None else (x, normal_axis(axis, x.ndim))
    keys = _ranks(x) if x.dtype == object else wide(x)
    if keys.ndim == 1 and keys.size:
        firsts, inverse, counts = _distinct(keys)
    else:
        _, firsts, inverse, counts = np.unique(keys, True, True, True, along)
    if not sorted:
        order = firsts.argsort()
        firsts, inverse, counts = firsts[order], order.argsort()[inverse], counts[order]
    return x.take(firsts, along), firsts, inverse.ravel(), counts


def _ranks(texts: Array) -> Array:
    """NumPy's own strings would all be as wide as the longest, and lose trailing NULs."""
    return numbering(objects(sorted(set(texts.ravel().tolist()))))(texts)


def _distinct(keys: Array) -> tuple[Array, Array, Array]:
    """What `np.unique` finds, without the stable sort that takes most of its time."""
    order = keys.argsort()
    ordered, is_edge = keys.take(order), np.empty(len(keys) + 1, bool)
    is_edge[0] = is_edge[-1] = True
    np.not_equal(ordered[1:], ordered[:-1], out=is_edge[1:-1])
    if ordered[-1] != ordered[-1]:  # NaNs come last, and count as one value
        is_edge[np.isnan(ordered).argmax() + 1 : -1] = False
    edges = is_edge.nonzero()[0]
    counts, inverse = edges[1:] - edges[:-1], np.empty_like(order)
    inverse[order] = np.arange(len(counts)).repeat(counts)
    return np.minimum.reduceat(order, edges[:-1]), inverse, counts
