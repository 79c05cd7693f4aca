"""Reductions, running totals and the softmax family."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from ort_core.provider import Array
from ort_core.provider.elementwise import SHORT_SUM
from ort_core.provider.shapes import distinct_axes, normal_axis
from ort_cpu.array.layout import integers
from ort_cpu.array.precision import wide, widened
from ort_cpu.array.registry import ops

Axes = tuple[int, ...]
_BLOCK = 16
_FRACTIONS_IN_RANGE = 1000  # a product of so many, each at least a half, is a normal float64


def limits(x: Array) -> tuple[Any, Any]:
    """The lowest and the highest value of the type of `x`."""
    if x.dtype.kind in "iu":
        return np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
    return (False, True) if x.dtype.kind == "b" else (-np.inf, np.inf)


def total(x: Array, axes: Axes) -> Any:
    """Keeps the axes. NumPy sums pairwise only along memory, so other long sums go in blocks."""
    is_pairwise = x.flags.c_contiguous and min(axes, default=0) + len(axes) == x.ndim
    if is_pairwise or x.dtype.kind != "f" or math.prod(x.shape[axis] for axis in axes) <= SHORT_SUM:
        return np.add.reduce(x, axes, x.dtype, keepdims=True)
    sums = x
    for axis in sorted(axes, key=lambda axis: -abs(x.strides[axis])):
        sums = sums.swapaxes(0, axis)
        while len(sums) > _BLOCK and sums.strides[0] != sums.itemsize:
            blocks, rest = np.split(sums, [len(sums) // _BLOCK * _BLOCK])
            sums = blocks.reshape(_BLOCK, len(sums) // _BLOCK, *sums.shape[1:]).sum(0).astype(float)
            sums[0] += rest.sum(0)
        sums = sums.sum(0, keepdims=True).swapaxes(0, axis)
    return sums.astype(x.dtype)


def mean(x: Array, axes: Axes) -> Any:
    """Keeps the axes. That of float32 is in float64, in which equal values sum exactly."""
    count = math.prod(x.shape[axis] for axis in axes)
    if x.dtype == np.float64:
        return total(x, axes) / count
    if x.dtype.kind == "f":
        return np.add.reduce(x, axes, np.float64, keepdims=True) / count
    sums = x.sum(axes, keepdims=True)
    return (sums - np.fmod(sums, count)) // count


def mean_square(x: Array, axes: Axes) -> Any:
    return total(x * x, axes) / math.prod(x.shape[axis] for axis in axes)


def _product(x: Array, axes: Axes) -> Any:
    """If a partial product leaves the type's range, the exponents are summed apart."""
    with suppress(FloatingPointError), np.errstate(over="raise", under="raise"):
        return x.prod(axes, x.dtype, keepdims=True)
    fractions, exponents = np.frexp(x.astype(np.float64))
    power = exponents.sum(axes, np.int64, keepdims=True)
    for axis in axes:
        while fractions.shape[axis] > 1:
            starts = np.arange(0, fractions.shape[axis], _FRACTIONS_IN_RANGE)
            fractions, exponents = np.frexp(np.multiply.reduceat(fractions, starts, axis))
            power += exponents.sum(axes, np.int64, keepdims=True)
    return np.ldexp(fractions, power.clip(-4096, 4096).astype(np.int32))


def _max(x: Array, axes: Axes) -> Any:
    return x.max(axes, keepdims=True, initial=limits(x)[0])


def _log_sum_exp(x: Array, axes: Axes) -> Any:
    x = x if x.dtype.kind == "f" else x.astype(np.float64)
    peak = _max(x, axes)
    peak = np.where(np.isfinite(peak), peak, 0)
    return np.log(total(np.exp(x - peak), axes)) + peak


_REDUCTIONS: dict[str, Callable[[Array, Axes], Any]] = {
    "ReduceL1": lambda x, axes: total(np.abs(x), axes),
    "ReduceL2": lambda x, axes: np.sqrt(total(x * x, axes)),
    "ReduceLogSum": lambda x, axes: np.log(total(x, axes)),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMax": _max,
    "ReduceMean": mean,
    "ReduceMin": lambda x, axes: x.min(axes, keepdims=True, initial=limits(x)[1]),
    "ReduceProd": _product,
    "ReduceSum": total,
    "ReduceSumSquare": lambda x, axes: total(x * x, axes),
}


class _Reduction:
    def __init__(self, op_type: str) -> None:
        self.op_type = op_type

    def __call__(
        self, x: Array, axes: Array | None = None, *, keepdims: int, noop_with_empty_axes: int
    ) -> Array:
        chosen = tuple(distinct_axes(integers(axes), x.ndim))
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
    is_sum = x.dtype == np.float32 and operation is not np.multiply
    operation.accumulate(source, 0, np.float64 if is_sum else x.dtype, target)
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
    result /= total(result, axes)
    return result


@ops.kernel("LogSoftmax", since=13)
@widened
def log_softmax(x: Array, *, axis: int) -> Array:
    axes = (normal_axis(axis, x.ndim),)
    result: Array = x - _max(x, axes)
    # The peak's own 1 is left out of the sum, in which it would swallow the small terms.
    powers, is_peak = np.exp(result), result == 0
    powers[is_peak] = 0
    result -= np.log1p(total(powers, axes) + (is_peak.sum(axes, keepdims=True) - 1).astype(x.dtype))
    return result


@ops.kernel("Hardmax", since=13)
@widened
def hardmax(x: Array, *, axis: int) -> Array:
    result = np.zeros(x.shape, x.dtype)
    if x.size:
        np.put_along_axis(result, x.argmax(axis, keepdims=True), 1, axis)
    return result
