"""Pooling over windows, and over whole images."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from ort_core.provider import Array, Kernel, Node
from ort_core.provider.shapes import Window, transposed_windows, windows
from ort_cpu.array.convolution import window_view
from ort_cpu.array.indexing import checked
from ort_cpu.array.layout import integers
from ort_cpu.array.precision import widened
from ort_cpu.array.reductions import limits, mean
from ort_cpu.array.registry import ops


def _pooled(operation: np.ufunc, x: Array, axes: Sequence[Window[int]], fill: Any) -> Array:
    """Reduce each window. The loop is over kernel positions, unless outputs are fewer."""
    view, kernel = window_view(x, axes, fill), [axis.kernel for axis in axes]
    if math.prod(kernel) > math.prod(axis.output for axis in axes):
        return np.asarray(operation.reduce(view, tuple(range(2, x.ndim))))
    first, *others = (view[:, :, *tap] for tap in np.ndindex(*kernel))
    result = first.copy()
    for other in others:
        operation(result, other, out=result)
    return result


def _positions(axis: Window[int]) -> Array:
    """The input position of each output and tap."""
    starts = np.arange(axis.output)[:, None] * axis.stride - axis.before
    return starts + np.arange(axis.kernel) * axis.dilation


@ops.builder("MaxPool")
def max_pool(node: Node) -> Kernel:
    return partial(_max_pool, with_indices=len(node.outputs) > 1, **node.attributes)


@widened
def _max_pool(
    x: Array,
    *,
    with_indices: bool,
    kernel_shape: tuple[int, ...],
    storage_order: int = 0,
    **geometry: Any,
) -> Array | tuple[Array, Array]:
    axes = windows(x.shape[2:], kernel_shape, geometry)
    y = _pooled(np.maximum, x, axes, limits(x)[0])
    if not with_indices:
        return y
    area = math.prod(x.shape[2:])
    within = np.arange(area).reshape(x.shape[2:], order="F" if storage_order else "C")
    places = window_view(within[None, None], axes, -1)
    view, found = window_view(x, axes), np.zeros(y.shape, np.int64)
    for tap in reversed(list(np.ndindex(*kernel_shape))):  # so that the first of equals wins
        values, place = view[:, :, *tap], places[:, :, *tap]
        np.copyto(found, place, where=((values == y) | (values != values)) & (place >= 0))
    planes = np.arange(math.prod(x.shape[:2])).reshape(*x.shape[:2], *[1] * len(axes))
    return y, found + planes * area


@ops.kernel("AveragePool")
@widened
def average_pool(
    x: Array, *, kernel_shape: tuple[int, ...], count_include_pad: int = 0, **geometry: Any
) -> Array:
    axes, counts = windows(x.shape[2:], kernel_shape, geometry), []
    for axis in axes:
        low, high = (-axis.before, axis.size + axis.after) if count_include_pad else (0, axis.size)
        counts.append(((_positions(axis) >= low) & (_positions(axis) < high)).sum(1))
    y = _pooled(np.add, x, axes, 0)
    y /= np.maximum(reduce(np.multiply.outer, counts), 1).astype(x.dtype)
    return y


@ops.kernel("LpPool", since=2)
@widened
def lp_pool(x: Array, *, kernel_shape: tuple[int, ...], p: int, **geometry: Any) -> Any:
    axes = windows(x.shape[2:], kernel_shape, geometry)
    return _pooled(np.add, np.abs(x) ** p, axes, 0) ** (1 / p)


@ops.kernel("GlobalAveragePool")
@widened
def global_average_pool(x: Array) -> Any:
    return mean(x, tuple(range(2, x.ndim)))


@ops.kernel("GlobalMaxPool")
@widened
def global_max_pool(x: Array) -> Any:
    return x.max(tuple(range(2, x.ndim)), keepdims=True, initial=-np.inf)


@ops.kernel("GlobalLpPool", since=2)
@widened
def global_lp_pool(x: Array, *, p: int) -> Any:
    return (np.abs(x) ** p).sum(tuple(range(2, x.ndim)), keepdims=True) ** (1 / p)


@ops.kernel("MaxUnpool")
def max_unpool(
    x: Array,
    indices: Array,
    output_shape: Array | None = None,
    *,
    kernel_shape: tuple[int, ...],
    **geometry: Any,
) -> Array:
    sizes = (axis.output for axis in transposed_windows(x.shape[2:], kernel_shape, geometry))
    y = np.zeros(integers(output_shape) or (*x.shape[:2], *sizes), x.dtype)
    y.ravel()[checked(indices, y.size, 0)] = x
    return y
