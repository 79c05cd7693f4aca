"""TopK and Unique."""

from __future__ import annotations

import numpy as np

from ort_core.provider import Array
from ort_core.provider.shapes import normal_axis
from ort_cpu.array.precision import wide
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
    keys = x.astype(str) if x.dtype.kind == "O" else wide(x)
    _, firsts, inverse, counts = np.unique(keys, True, True, True, along)
    if not sorted:
        order = firsts.argsort()
        firsts, inverse, counts = firsts[order], order.argsort()[inverse], counts[order]
    return x.take(firsts, along), *(a.astype(np.int64).ravel() for a in (firsts, inverse, counts))
