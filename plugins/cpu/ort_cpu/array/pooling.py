"""Pooling over windows, and over whole images."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from ort_core.provider import Array
from ort_core.provider.elementwise import SHORT_SUM
from ort_core.provider.shapes import Window, windows
from ort_cpu.array.convolution import window_view
from ort_cpu.array.precision import widened
from ort_cpu.array.reductions import mean, total
from ort_cpu.array.registry import ops


def pooled(operation: np.ufunc, x: Array, axes: Sequence[Window[int]], fill: Any) -> Array:
    """Reduce each window. The loop is over kernel positions, unless outputs are fewer."""
    view, kernel = window_view(x, axes, fill), [axis.kernel for axis in axes]
    dtype = np.float64 if operation is np.add and math.prod(kernel) > SHORT_SUM else x.dtype
    if math.prod(kernel) > math.prod(axis.output for axis in axes):
        return np.asarray(operation.reduce(view, tuple(range(2, x.ndim)), dtype))
    first, *others = (view[:, :, *tap] for tap in np.ndindex(*kernel))
    result = first.astype(dtype, "C")
    for other in others:
        operation(result, other, out=result)
    return result


def tap_positions(axis: Window[int]) -> Array:
    """The input position of each output and tap."""
    starts = np.arange(axis.output)[:, None] * axis.stride - axis.before
    return starts + np.arange(axis.kernel) * axis.dilation


@ops.kernel("AveragePool")
@widened
def average_pool(
    x: Array, *, kernel_shape: tuple[int, ...], count_include_pad: int = 0, **geometry: Any
) -> Array:
    axes, counts = windows(x.shape[2:], kernel_shape, geometry), []
    for axis in axes:
        low, high = (-axis.before, axis.size + axis.after) if count_include_pad else (0, axis.size)
        positions = tap_positions(axis)
        counts.append(((positions >= low) & (positions < high)).sum(1))
    y = pooled(np.add, x, axes, 0)
    y /= np.maximum(reduce(np.multiply.outer, counts), 1).astype(x.dtype)
    return y


@ops.kernel("LpPool", since=2)
@widened
def lp_pool(x: Array, *, kernel_shape: tuple[int, ...], p: int, **geometry: Any) -> Any:
    axes = windows(x.shape[2:], kernel_shape, geometry)
    return pooled(np.add, np.abs(x) ** p, axes, 0) ** (1 / p)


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
    return total(np.abs(x) ** p, tuple(range(2, x.ndim))) ** (1 / p)
