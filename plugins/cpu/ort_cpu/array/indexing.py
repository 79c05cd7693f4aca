"""Ops that read or write elements by index."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ort_core.provider import Array
from ort_core.provider.shapes import normal_axis
from ort_cpu.array.registry import ops

_REDUCERS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def checked(indices: Array, size: int, lowest: int | None = None) -> Array:
    """`indices`, once they are known to lie in [-size, size), or from `lowest` on."""
    lowest = -size if lowest is None else lowest
    if indices.size:
        for index in (indices.item(),) if indices.size == 1 else (indices.min(), indices.max()):
            if not lowest <= index < size:
                raise IndexError(f"index {index} is out of the range [{lowest}, {size - 1}]")
    return indices


@ops.kernel("Gather")
def gather(data: Array, indices: Array, *, axis: int) -> Array:
    axis = normal_axis(axis, data.ndim)
    checked(indices, data.shape[axis])
    if data.flags.c_contiguous:  # `take` would first copy any other
        return np.asarray(data.take(indices, axis), data.dtype)
    return data[(slice(None),) * axis + (indices, ...)]


def _element_index(data: Array, indices: Array, axis: int) -> tuple[Array, ...]:
    axis = normal_axis(axis, data.ndim)
    sizes = enumerate(zip(indices.shape, data.shape, strict=False))
    if indices.ndim != data.ndim or any(a > b for other, (a, b) in sizes if other != axis):
        raise ValueError(f"indices of shape {indices.shape} do not fit data of shape {data.shape}")
    index: list[Array] = list(np.indices(indices.shape, sparse=True))
    index[axis] = checked(indices, data.shape[axis])
    return tuple(index)


@ops.kernel("GatherElements")
def gather_elements(data: Array, indices: Array, *, axis: int) -> Array:
    return data[_element_index(data, indices, axis)]


def _tuple_index(shape: tuple[int, ...], indices: Array) -> tuple[Array, ...]:
    if indices.shape[-1] > len(shape):
        raise ValueError(f"indices of {indices.shape[-1]} parts do not fit rank {len(shape)}")
    return tuple(checked(indices[..., part], shape[part]) for part in range(indices.shape[-1]))


@ops.kernel("GatherND")
def gather_nd(data: Array, indices: Array, *, batch_dims: int = 0) -> Array:
    if data.shape[:batch_dims] != indices.shape[:batch_dims]:
        raise ValueError(f"the batch sizes of {data.shape} and {indices.shape} differ")
    batches = np.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    index: Any = (*batches, *_tuple_index(data.shape[batch_dims:], indices), ...)
    found: Array = data[index]
    shape = indices.shape[:-1] + data.shape[batch_dims + indices.shape[-1] :]
    return found if found.shape == shape else np.broadcast_to(found, shape).copy()


def _scattered(data: Array, index: tuple[Any, ...], updates: Array, reduction: str) -> Array:
    result = data.copy()
    if reduction == "none":
        result[index] = updates
    elif reduction in _REDUCERS:
        _REDUCERS[reduction].at(result, index, updates)
    elif reduction == "mean":
        return _scattered_mean(data, index, updates)
    else:
        raise ValueError(f"the reduction is {reduction!r}, not none, add, mul, max, min or mean")
    return result


def _scattered_mean(data: Array, index: tuple[Any, ...], updates: Array) -> Array:
    """The sums are taken in a type in which they cannot overflow."""
    is_whole = data.dtype.kind in "iu"
    exact = np.float64 if not is_whole else object if data.itemsize == 8 else np.int64
    counts = np.ones(data.shape, np.int64)
    np.add.at(counts, index, 1)
    if not is_whole:
        shares = updates.astype(exact) / counts[index]
        return _scattered(data.astype(exact) / counts, index, shares, "add").astype(data.dtype)
    totals = _scattered(data.astype(exact), index, updates.astype(exact), "add")
    return np.asarray(totals // counts).astype(data.dtype)


@ops.kernel("ScatterElements")
def scatter_elements(
    data: Array, indices: Array, updates: Array, *, axis: int, reduction: str = "none"
) -> Array:
    if indices.shape != updates.shape:
        raise ValueError(f"the indices have the shape {indices.shape}, the updates {updates.shape}")
    return _scattered(data, _element_index(data, indices, axis), updates, reduction)


@ops.kernel("ScatterND")
def scatter_nd(data: Array, indices: Array, updates: Array, *, reduction: str = "none") -> Array:
    shape = indices.shape[:-1] + data.shape[indices.shape[-1] :]
    if updates.shape != shape:
        raise ValueError(f"the updates have the shape {updates.shape}, and need {shape}")
    return _scattered(data, (*_tuple_index(data.shape, indices), ...), updates, reduction)


@ops.kernel("TensorScatter")
def tensor_scatter(
    cache: Array, update: Array, starts: Array | None = None, *, mode: str, axis: int
) -> Array:
    axis, batch = normal_axis(axis, cache.ndim), len(cache)
    first = np.zeros(batch, np.int64) if starts is None else starts
    positions = first[:, None] + np.arange(update.shape[axis])
    if mode == "circular":
        positions %= cache.shape[axis]
    result = cache.copy()
    index = np.arange(batch)[:, None], checked(positions, cache.shape[axis], 0)
    np.moveaxis(result, axis, 1)[index] = np.moveaxis(update, axis, 1)
    return result


@ops.kernel("Compress")
def compress(x: Array, condition: Array, *, axis: int | None = None) -> Array:
    size = x.size if axis is None else x.shape[normal_axis(axis, x.ndim)]
    return np.compress(condition[:size], x, axis)


@ops.kernel("NonZero")
def non_zero(x: Array) -> Array:
    present = x != "" if x.dtype.kind == "O" else x
    if x.ndim == 0:
        return np.zeros((0, int(bool(present))), np.int64)
    # NumPy finds flat positions, and divides by one number, far faster than it finds coordinates.
    rest = np.flatnonzero(present.astype(bool, copy=False))
    found = np.empty((x.ndim, len(rest)), np.int64)
    for axis in range(x.ndim - 1):
        stride = math.prod(x.shape[axis + 1 :])
        np.floor_divide(rest, max(stride, 1), out=found[axis])
        rest -= np.multiply(found[axis], stride, out=found[-1])
    found[-1] = rest
    return found


@ops.kernel("ReverseSequence")
def reverse_sequence(x: Array, lengths: Array, *, batch_axis: int, time_axis: int) -> Array:
    y = np.moveaxis(x, (time_axis, batch_axis), (0, 1))
    if lengths.shape != y.shape[1:2]:
        raise ValueError(f"it has {math.prod(lengths.shape)} lengths for a batch of {y.shape[1]}")
    y = y[reversed_times(len(y), checked(lengths, len(y) + 1, 0)), np.arange(len(lengths))]
    return np.moveaxis(y, (0, 1), (time_axis, batch_axis))


def reversed_times(steps: int, lengths: Array) -> Array:
    """For each step and sequence, the step to read so as to reverse that sequence in place."""
    time = np.arange(steps)[:, None]
    return np.where(time < lengths, lengths - 1 - time, time)
