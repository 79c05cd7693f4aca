"""Reductions, and the softmax and normalisations that are made of them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce as fold

import numpy as np

from ort_core.provider import DType, Expr, Unsupported, Value
from ort_core.provider import expr as e
from ort_core.provider.shapes import (
    Inference,
    fixed_integers,
    normal_axes,
    normal_axis,
    product,
    reduced_axes,
)
from ort_cpu.array.special import log1p
from ort_cpu.codegen.primitives import count, decay, grand_product, highest, lowest, peak, total
from ort_cpu.codegen.values import I32, I64
from ort_cpu.translation.translator import Translator, translations

_Reducer = Callable[[Expr], Expr]


def mean(x: Expr) -> Expr:
    return total(x) / count(x.dtype)


def _log_sum_exp(x: Expr) -> Expr:
    shift = e.where(abs(peak(x)) < math.inf, peak(x), 0)
    return e.log(total(e.exp(x - shift))) + shift


def _norm(x: Expr, p: int) -> Expr:
    if p in (1, 2):
        return total(abs(x)) if p == 1 else e.sqrt(total(x * x))
    return e.power(total(e.power(abs(x), p)), 1 / p)


_REDUCERS: dict[str, _Reducer] = {
    "ReduceSum": total,
    "ReduceMean": mean,
    "ReduceMax": highest,
    "ReduceMin": lowest,
    "ReduceL1": lambda x: _norm(x, 1),
    "ReduceL2": lambda x: _norm(x, 2),
    "ReduceProd": grand_product,
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceSumSquare": lambda x: total(x * x),
    "ReduceLogSum": lambda x: e.log(total(x)),
}
_MAX_NEIGHBOURS = 11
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
    if len(axes) == x.rank > 1 and not (isinstance(size, int) and size < _SPLIT_ABOVE):
        x, axes, reducer = (
            t.loop(reducer, x, axes=axes[-1:], reduces=True),
            axes[:-1],
            merge or reducer,
        )
    return t.loop(reducer, x, axes=axes, reduces=True)


@translations.register("GlobalAveragePool", "GlobalMaxPool")
def global_pool(t: Translator, x: Value) -> Value:
    reducer = mean if t.source.op_type == "GlobalAveragePool" else highest
    return t.loop(reducer, x, axes=range(2, x.rank), reduces=True)


@translations.register("GlobalLpPool", since=2)
def global_lp_pool(t: Translator, x: Value, *, p: int) -> Value:
    if p < 1:
        raise Unsupported(f"p is {p}")
    return t.loop(lambda x: _norm(x, p), x, axes=range(2, x.rank), reduces=True)


@translations.register("LpNormalization")
def lp_normalization(t: Translator, x: Value, *, axis: int, p: int) -> Value:
    def normalize(x: Expr) -> Expr:
        return e.where(e.equal(norm := _norm(x, p), 0), 0, x / norm)

    if p < 1:
        raise Unsupported(f"p is {p}")
    return t.loop(normalize, x, axes=[normal_axis(axis, x.rank)])


def _softmax(x: Expr) -> Expr:
    powers = decay(x - peak(x))
    return powers * (1 / total(powers))


def _log_softmax(x: Expr) -> Expr:
    """The largest term is kept out of the sum, so that results close to 0 are not rounded away."""
    shifted = x - peak(x)
    is_peak = e.equal(shifted, 0)
    ties = total(is_peak.astype(x.dtype)) - 1
    return shifted - log1p(total(e.where(is_peak, 0, decay(shifted))) + ties)


@translations.register("Softmax", "LogSoftmax", since=13)
def softmax(t: Translator, x: Value, *, axis: int) -> Value:
    function = _softmax if t.source.op_type == "Softmax" else _log_softmax
    return t.loop(function, x, axes=[normal_axis(axis, x.rank)])


def _normalized(
    t: Translator, x: Value, parameters: Sequence[Value | None], axes: range, centred: bool = True
) -> Value:
    def normalize(x: Expr, scale: Expr, bias: Expr | None = None) -> Expr:
        x = x - mean(x) if centred else x
        y = x * (1 / e.sqrt(mean(x * x) + t.source.attributes.get("epsilon", 1e-5))) * scale
        return y if bias is None else y + bias

    return t.loop(normalize, x, *parameters, axes=axes)


@translations.register("LayerNormalization", "RMSNormalization")
def layer_normalization(t: Translator, x: Value, *parameters: Value | None, axis: int) -> Value:
    infer = Inference(t.source, None)
    for parameter in filter(None, parameters):
        infer.broadcast_to(parameter.shape, x.shape, "the scale or the bias")
    t.checks += infer.checks
    axes = range(normal_axis(axis, x.rank), x.rank)
    return _normalized(t, x, parameters, axes, t.source.op_type == "LayerNormalization")


@translations.register("InstanceNormalization", since=6)
def instance_normalization(t: Translator, x: Value, scale: Value, bias: Value) -> Value:
    parameters = [t.along(parameter, 1, x.rank) for parameter in (scale, bias)]
    return _normalized(t, x, parameters, range(2, x.rank))


@translations.register("GroupNormalization")
def group_normalization(t: Translator, x: Value, *parameters: Value, num_groups: int) -> Value:
    batch, channels, *sizes = x.shape
    if num_groups < 1 or channels % num_groups != 0:
        raise Unsupported("its groups are not known to be whole")
    if any(parameter.shape not in ((channels,), (num_groups,)) for parameter in parameters):
        raise Unsupported("its parameters are neither per channel nor per group")
    grouped = t.reshape(x, (batch, num_groups, channels // num_groups, *sizes))
    spread = [
        t.reshape(p, (num_groups, p.shape[0] // num_groups, *[1] * len(sizes))) for p in parameters
    ]
    return t.reshape(_normalized(t, grouped, spread, range(2, grouped.rank)), t.shape)


@translations.register("LRN")
def local_response_normalization(
    t: Translator, x: Value, *, size: int, alpha: float, beta: float, bias: float
) -> Value:
    if not 0 < size <= _MAX_NEIGHBOURS or x.rank < 2:
        raise Unsupported(f"it sums {size} channels")
    amounts = [(0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * (x.rank - 2)]
    padded = t.pad(x, amounts, t.constant(0, x.dtype))

    def normalize(*neighbours: Expr) -> Expr:
        base = bias + alpha / size * fold(e.add, (y * y for y in neighbours))
        root = e.sqrt(base)
        return neighbours[(size - 1) // 2] / (
            root * e.sqrt(root) if beta == 0.75 else e.power(base, beta)
        )

    return t.loop(normalize, *(t.slice(padded, 1, start, x.shape[1]) for start in range(size)))


@translations.register("BatchNormalization", since=9)
def batch_normalization(
    t: Translator, x: Value, *parameters: Value, epsilon: float, training_mode: int = 0
) -> Value:
    scale, bias, average, variance = (parameter.array.astype(float) for parameter in parameters)
    if training_mode or x.rank < 2:
        raise Unsupported("it trains")
    factor = scale / (variance + epsilon) ** 0.5
    vectors = [t.constant(vector, x.dtype) for vector in (factor, bias - average * factor)]
    return t.loop(lambda x, a, b: x * a + b, x, *(t.along(v, 1, x.rank) for v in vectors))


def _position(x: Expr, index: Expr, extreme: _Reducer, last: int = 0) -> Expr:
    """The index of the first or last extreme. NaN counts as one."""
    is_found = e.equal(x, extreme(x)) | ~e.equal(x, x)
    pick, none = (highest, 0) if last else (lowest, np.iinfo(index.dtype).max)
    return pick(e.where(is_found, index, none))


def _indices(t: Translator, x: Value, axis: int) -> tuple[Value, DType]:
    """A counter along the axis, and the narrowest type that holds it."""
    size = x.shape[axis]
    dtype = I32 if isinstance(size, int) and size < 2**31 else I64
    return t.along(t.counter(0, size), axis, x.rank), dtype


@translations.register("ArgMax", "ArgMin")
def arg_extreme(t: Translator, x: Value, *, axis: int, select_last_index: int = 0) -> Value:
    axis, extreme = normal_axis(axis, x.rank), highest if t.source.op_type == "ArgMax" else lowest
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
        return e.equal(index, _position(x, index, highest)).astype(x.dtype)

    return t.loop(is_first, x, indices, axes=[axis])


@translations.register("CumSum", "CumProd")
def cumulative(t: Translator, x: Value, axes: Value, *, exclusive: int, reverse: int) -> Value:
    if x.dtype.itemsize < 4:
        raise Unsupported(f"it accumulates {x.dtype}")
    (axis,) = normal_axes(fixed_integers(axes), x.rank)

    def flipped(x: Value) -> Value:
        return t.slice(x, axis, x.shape[axis] - 1, x.shape[axis], -1) if reverse else x

    form = {"exclusive": bool(exclusive), "multiplies": t.source.op_type == "CumProd"}
    return flipped(t.node("RunningSum", [flipped(x)], x.dtype, x.shape, axis=axis, **form))
