"""Reductions, and the softmax and normalisations that are made of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ort_core.provider import Expr, Unsupported, Value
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
from ort_cpu.codegen.primitives import count, decay, highest, lowest, peak, total
from ort_cpu.codegen.values import I32, I64
from ort_cpu.translation.translator import Translator, translations


def mean(x: Expr) -> Expr:
    return total(x) / count(x.dtype)


_REDUCERS: dict[str, Callable[[Expr], Expr]] = {
    "ReduceSum": total,
    "ReduceMean": mean,
    "ReduceMax": highest,
    "ReduceMin": lowest,
    "ReduceL1": lambda x: total(abs(x)),
    "ReduceL2": lambda x: e.sqrt(total(x * x)),
    "ReduceSumSquare": lambda x: total(x * x),
    "ReduceLogSum": lambda x: e.log(total(x)),
}
_SPLIT_ABOVE = 1 << 16  # a longer reduction to one value goes by rows first, for the threads


@translations.register(*_REDUCERS)
def reduce(t: Translator, x: Value, _: Value | None = None) -> Value:
    op_type, axes = t.source.op_type, reduced_axes(t.source)
    if op_type == "ReduceMean" and x.dtype.kind != "f":
        raise Unsupported("it averages integers")
    if op_type in ("ReduceSum", "ReduceMax", "ReduceMin"):
        return t.reshape(reduce_in_stages(t, _REDUCERS[op_type], x, axes), t.shape)
    return t.reshape(t.loop(_REDUCERS[op_type], x, axes=axes, reduces=True), t.shape)


def reduce_in_stages(
    t: Translator, reducer: Callable[[Expr], Expr], x: Value, axes: Sequence[int]
) -> Value:
    size = product(x.shape)
    if len(axes) == x.rank > 1 and not (isinstance(size, int) and size < _SPLIT_ABOVE):
        x, axes = t.loop(reducer, x, axes=axes[-1:], reduces=True), axes[:-1]
    return t.loop(reducer, x, axes=axes, reduces=True)


@translations.register("GlobalAveragePool", "GlobalMaxPool")
def global_pool(t: Translator, x: Value) -> Value:
    reducer = mean if t.source.op_type == "GlobalAveragePool" else highest
    return t.loop(reducer, x, axes=range(2, x.rank), reduces=True)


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


@translations.register("ArgMax", "ArgMin")
def arg_extreme(t: Translator, x: Value, *, axis: int, select_last_index: int = 0) -> Value:
    axis = normal_axis(axis, x.rank)
    size, extreme = x.shape[axis], highest if t.source.op_type == "ArgMax" else lowest
    t.require(size, 1, "the axis is empty")
    index_type = I32 if isinstance(size, int) and size < 2**31 else I64

    def position(x: Expr, index: Expr) -> Expr:
        is_found = e.equal(x, extreme(x)) | ~e.equal(x, x)
        pick, none = (highest, 0) if select_last_index else (lowest, np.iinfo(index_type).max)
        return pick(e.where(is_found, index.astype(index_type), none)).astype(I64)

    indices = t.along(t.counter(0, size), axis, x.rank)
    return t.reshape(t.loop(position, x, indices, axes=[axis], reduces=True), t.shape)


@translations.register("CumSum")
def cumulative_sum(t: Translator, x: Value, axes: Value, *, exclusive: int, reverse: int) -> Value:
    if x.dtype.itemsize < 4:
        raise Unsupported(f"it sums {x.dtype}")
    (axis,) = normal_axes(fixed_integers(axes), x.rank)

    def flipped(x: Value) -> Value:
        return t.slice(x, axis, x.shape[axis] - 1, x.shape[axis], -1) if reverse else x

    return flipped(
        t.node("RunningSum", [flipped(x)], x.dtype, x.shape, axis=axis, exclusive=bool(exclusive))
    )
