"""Reductions, running totals and the softmax family."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ort_core.provider import Array
from ort_core.provider.shapes import normal_axes, normal_axis
from ort_cpu.array.layout import integers
from ort_cpu.array.precision import wide, widened
from ort_cpu.array.registry import ops

Axes = tuple[int, ...]


def limits(x: Array) -> tuple[Any, Any]:
    """The lowest and the highest value of the type of `x`."""
    if x.dtype.kind in "iu":
        return np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
    return (False, True) if x.dtype.kind == "b" else (-np.inf, np.inf)


def _sum(x: Array, axes: Axes) -> Any:
    # NumPy sums pairwise only along the innermost axis. Along others, errors would pile up.
    is_long = x.dtype == np.float32 and any(
        x.shape[axis] > 1024 and x.strides[axis] != x.itemsize for axis in axes
    )
    return np.add.reduce(x, axes, np.float64 if is_long else x.dtype, keepdims=True)


def mean(x: Array, axes: Axes) -> Any:
    """Keeps the axes, and may have a wider type than `x`."""
    count = math.prod(x.shape[axis] for axis in axes)
    if x.dtype.kind == "f":
        return _sum(x, axes) / count
    total = x.sum(axes, keepdims=True)
    return (total - np.fmod(total, count)) // count


def _max(x: Array, axes: Axes) -> Any:
    return x.max(axes, keepdims=True, initial=limits(x)[0])


def _log_sum_exp(x: Array, axes: Axes) -> Any:
    x = x if x.dtype.kind == "f" else x.astype(np.float64)
    peak = _max(x, axes)
    peak = np.where(np.isfinite(peak), peak, 0)
    return np.log(_sum(np.exp(x - peak), axes)) + peak


_REDUCTIONS: dict[str, Callable[[Array, Axes], Any]] = {
    "ReduceL1": lambda x, axes: _sum(np.abs(x), axes),
    "ReduceL2": lambda x, axes: np.sqrt(_sum(x * x, axes)),
    "ReduceLogSum": lambda x, axes: np.log(_sum(x, axes)),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMax": _max,
    "ReduceMean": mean,
    "ReduceMin": lambda x, axes: x.min(axes, keepdims=True, initial=limits(x)[1]),
    "ReduceProd": lambda x, axes: x.prod(axes, x.dtype, keepdims=True),
    "ReduceSum": _sum,
    "ReduceSumSquare": lambda x, axes: _sum(x * x, axes),
}


class _Reduction:
    def __init__(self, op_type: str) -> None:
        self.op_type = op_type

    def __call__(
        self, x: Array, axes: Array | None = None, *, keepdims: int, noop_with_empty_axes: int
    ) -> Array:
        chosen = tuple(normal_axes(integers(axes), x.ndim))
        if not chosen and not noop_with_empty_axes:
            chosen = tuple(range(x.ndim))
        result = np.asarray(_REDUCTIONS[self.op_type](wide(x), chosen)).astype(x.dtype, copy=False)
        return result if keepdims else result.squeeze(chosen)


for _op_type in _REDUCTIONS:
    ops.kernel(_op_type, since=13 if _op_type == "ReduceSum" else 18)(_Reduction(_op_type))


def _position(find: Callable[..., Any], x: Array, axis: int, keepdims: int, last: int) -> Any:
    x = wide(x)
    found = find(np.flip(x, axis) if last else x, axis, keepdims=bool(keepdims))
    return (x.shape[axis] - 1 - found if last else found).astype(np.int64, copy=False)


@ops.kernel("ArgMax")
def arg_max(x: Array, *, axis: int, keepdims: int, select_last_index: int = 0) -> Any:
    return _position(np.argmax, x, normal_axis(axis, x.ndim), keepdims, select_last_index)


@ops.kernel("ArgMin")
def arg_min(x: Array, *, axis: int, keepdims: int, select_last_index: int = 0) -> Any:
    return _position(np.argmin, x, normal_axis(axis, x.ndim), keepdims, select_last_index)


def _running(operation: np.ufunc, x: Array, axis: int, exclusive: int, reverse: int) -> Array:
    result = np.empty(x.shape, x.dtype)
    source, target = (
        np.moveaxis(array, normal_axis(axis, x.ndim), 0)[:: -1 if reverse else 1]
        for array in (x, result)
    )
    if exclusive:
        target[:1] = operation.identity
        source, target = source[:-1], target[1:]
    operation.accumulate(source, 0, x.dtype, target)
    return result


@ops.kernel("CumSum")
@widened
def cumulative_sum(x: Array, axis: Array, *, exclusive: int, reverse: int) -> Array:
    return _running(np.add, x, axis.item(), exclusive, reverse)


@ops.kernel("CumProd")
@widened
def cumulative_product(x: Array, axis: Array, *, exclusive: int, reverse: int) -> Array:
    return _running(np.multiply, x, axis.item(), exclusive, reverse)


@ops.kernel("LogCumSumExp")
@widened
def log_cumulative_sum_exp(x: Array, *, axis: int) -> Array:
    return _running(np.logaddexp, x, axis, 0, 0)


@ops.kernel("Softmax", since=13)
@widened
def softmax(x: Array, *, axis: int) -> Array:
    axes = (normal_axis(axis, x.ndim),)
    result: Array = x - _max(x, axes)
    np.exp(result, out=result)
    result /= _sum(result, axes)
    return result


@ops.kernel("LogSoftmax", since=13)
@widened
def log_softmax(x: Array, *, axis: int) -> Array:
    axes = (normal_axis(axis, x.ndim),)
    result: Array = x - _max(x, axes)
    # The peak's own 1 is left out of the sum, in which it would swallow the small terms.
    powers, is_peak = np.exp(result), result == 0
    powers[is_peak] = 0
    result -= np.log1p(_sum(powers, axes) + (is_peak.sum(axes, x.dtype, keepdims=True) - 1))
    return result


@ops.kernel("Hardmax", since=13)
@widened
def hardmax(x: Array, *, axis: int) -> Array:
    result = np.zeros(x.shape, x.dtype)
    if x.size:
        np.put_along_axis(result, x.argmax(axis, keepdims=True), 1, axis)
    return result
