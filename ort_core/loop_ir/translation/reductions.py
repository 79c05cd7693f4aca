"""Reductions, and the positions of extremes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from ort_core.errors import Unsupported
from ort_core.expressions import expr as e
from ort_core.expressions.expr import Expr
from ort_core.graph.dims import product
from ort_core.graph.nodes import Value
from ort_core.graph.types import DType
from ort_core.loop_ir.dtypes import F64, I32, I64
from ort_core.loop_ir.primitives import (
    COUNT,
    reduce_fmax,
    reduce_max,
    reduce_min,
    reduce_prod,
    reduce_sum,
)
from ort_core.loop_ir.translation.translator import Translator, translations
from ort_core.shapes.inference import normal_axis
from ort_core.shapes.math_rules import reduced_axes

_Reducer = Callable[[Expr], Expr]


def mean(x: Expr) -> Expr:
    """The sum is in float64, so the mean of equal float32 values is that value."""
    return (reduce_sum(x.astype(F64)) / COUNT.astype(F64)).astype(x.dtype)


def mean_square(x: Expr) -> Expr:
    return reduce_sum(x * x) / COUNT.astype(x.dtype)


def _log_sum_exp(x: Expr) -> Expr:
    shift = e.where(abs(reduce_fmax(x)) < math.inf, reduce_fmax(x), 0)
    return e.log(reduce_sum(e.exp(x - shift))) + shift


def norm(x: Expr, p: int) -> Expr:
    if p in (1, 2):
        return reduce_sum(abs(x)) if p == 1 else e.sqrt(reduce_sum(x * x))
    return e.power(reduce_sum(e.power(abs(x), p)), 1 / p)


_REDUCERS: dict[str, _Reducer] = {
    "ReduceSum": reduce_sum,
    "ReduceMean": mean,
    "ReduceMax": reduce_max,
    "ReduceMin": reduce_min,
    "ReduceL1": lambda x: norm(x, 1),
    "ReduceL2": lambda x: norm(x, 2),
    "ReduceProd": reduce_prod,
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceSumSquare": lambda x: reduce_sum(x * x),
    "ReduceLogSum": lambda x: e.log(reduce_sum(x)),
}
_SPLIT_ABOVE = 1 << 16  # a longer reduction to one value goes by rows first, for the threads


@translations.register(*_REDUCERS)
def reduce(t: Translator, x: Value, _: Value | None = None) -> Value:
    op_type, axes = t.source.op_type, reduced_axes(t.source)
    if op_type in ("ReduceMean", "ReduceLogSumExp") and x.dtype.kind != "f":
        raise Unsupported("it takes integers")
    if op_type in ("ReduceSum", "ReduceMax", "ReduceMin"):
        return t.reshape(reduce_in_stages(t, _REDUCERS[op_type], x, axes), t.shape)
    return t.reshape(t.loop(_REDUCERS[op_type], x, axes=axes, reduces=True), t.shape)


def reduce_in_stages(
    t: Translator, reducer: _Reducer, x: Value, axes: Sequence[int], merge: _Reducer | None = None
) -> Value:
    """`merge` reduces the rows' results, if the `reducer` cannot."""
    size = product(x.shape)
    is_short = isinstance(size, int) and size < _SPLIT_ABOVE
    if len(axes) == x.rank > 1 and not (is_short or t.capabilities.divides_rows):
        x = t.loop(reducer, x, axes=axes[-1:], reduces=True)
        axes = axes[:-1]
        reducer = merge or reducer
    return t.loop(reducer, x, axes=axes, reduces=True)


@translations.register("GlobalAveragePool", "GlobalMaxPool")
def global_pool(t: Translator, x: Value) -> Value:
    reducer = mean if t.source.op_type == "GlobalAveragePool" else reduce_max
    return t.loop(reducer, x, axes=range(2, x.rank), reduces=True)


@translations.register("GlobalLpPool", since=2)
def global_lp_pool(t: Translator, x: Value, *, p: int) -> Value:
    if p < 1:
        raise Unsupported(f"p is {p}")
    return t.loop(lambda x: norm(x, p), x, axes=range(2, x.rank), reduces=True)


def _position(x: Expr, index: Expr, extreme: _Reducer, last: int = 0) -> Expr:
    """The index of the first or last extreme. NaN counts as one."""
    is_found = e.equal(x, extreme(x)) | ~e.equal(x, x)
    pick, none = (reduce_max, 0) if last else (reduce_min, np.iinfo(index.dtype).max)
    return pick(e.where(is_found, index, none))


def _indices(t: Translator, x: Value, axis: int) -> tuple[Value, DType]:
    """A counter along the axis, and the narrowest type that holds it."""
    size = x.shape[axis]
    dtype = I32 if isinstance(size, int) and size < 2**31 else I64
    return t.along(t.counter(0, size), axis, x.rank), dtype


@translations.register("ArgMax", "ArgMin")
def arg_extreme(t: Translator, x: Value, *, axis: int, select_last_index: int = 0) -> Value:
    axis, extreme = (
        normal_axis(axis, x.rank),
        reduce_max if t.source.op_type == "ArgMax" else reduce_min,
    )
    t.require(x.shape[axis], 1, "the axis is empty")
    indices, dtype = _indices(t, x, axis)

    def position(x: Expr, index: Expr) -> Expr:
        return _position(x, index.astype(dtype), extreme, select_last_index).astype(I64)

    return t.reshape(t.loop(position, x, indices, axes=[axis], reduces=True), t.shape)


@translations.register("Hardmax", since=13)
def hardmax(t: Translator, x: Value, *, axis: int) -> Value:
    indices, dtype = _indices(t, x, axis := normal_axis(axis, x.rank))

    def is_first(x: Expr, index: Expr) -> Expr:
        index = index.astype(dtype)
        return e.equal(index, _position(x, index, reduce_max)).astype(x.dtype)

    return t.loop(is_first, x, indices, axes=[axis])
