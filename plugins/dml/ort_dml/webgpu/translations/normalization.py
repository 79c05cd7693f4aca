"""Normalisations that give their statistics, or take them from a run."""

from __future__ import annotations

from ort_core.provider import Expr, Unsupported, Value
from ort_core.provider import expr as e
from ort_core.provider.loops import COUNT, Translator, reduce_sum, take
from ort_core.provider.shapes import normal_axis
from ort_dml.webgpu.storage import F32
from ort_dml.webgpu.translations.tables import last_resorts


def _mean(x: Expr) -> Expr:
    return reduce_sum(x) / COUNT.astype(F32)


def _variance(x: Expr) -> Expr:
    return _mean((x - _mean(x)) * (x - _mean(x)))


def _normalized(x: Expr, mean: Expr, variance: Expr, scale: Expr, bias: Expr | None) -> Expr:
    y = (x - mean) / e.sqrt(variance) * scale
    return y if bias is None else y + bias


@last_resorts.register("BatchNormalization", since=7)
def batch_normalization(
    t: Translator, x: Value, *given: Value, epsilon: float, momentum: float, training_mode: int = 0
) -> list[Value]:
    if x.rank < 2 or x.dtype != F32 or not t.source.attributes.get("spatial", 1):
        raise Unsupported("it does not take float32 channels")
    scale, bias, *running = (t.along(t.cast(vector, F32), 1, x.rank) for vector in given)
    statistics, updated = running, []
    if training_mode:
        axes = [0, *range(2, x.rank)]
        statistics = [t.loop(f, x, axes=axes, reduces=True) for f in (_mean, _variance)]
        for new, old, source in zip(statistics, running, given[2:], strict=True):
            blend = t.loop(lambda new, old: old * momentum + new * (1 - momentum), new, old)
            updated.append(t.reshape(t.cast(blend, source.dtype), source.shape))
    shifted = t.loop(lambda variance: variance + epsilon, statistics[1])
    return [t.loop(_normalized, x, statistics[0], shifted, scale, bias), *updated]


@last_resorts.register("LayerNormalization")
def layer_normalization(
    t: Translator, x: Value, scale: Value, bias: Value | None = None, *, axis: int, epsilon: float
) -> list[Value] | None:
    if x.dtype != F32:
        return None
    for parameter in filter(None, (scale, bias)):
        t.infer.broadcast_to(parameter.shape, x.shape, "the scale or the bias")
    t.checks += t.infer.checks
    axes = range(normal_axis(axis, x.rank), x.rank)
    mean = t.loop(_mean, x, axes=axes, reduces=True)
    shifted = t.loop(lambda x: _variance(x) + epsilon, x, axes=axes, reduces=True)
    inverse = t.loop(lambda variance: 1 / e.sqrt(variance), shifted)
    return [t.loop(_normalized, x, mean, shifted, scale, bias), mean, inverse]


@last_resorts.register("LRN")
def local_response_normalization(
    t: Translator, x: Value, *, size: int, alpha: float, beta: float, bias: float
) -> Value | None:
    if size < 1 or x.rank < 2:
        return None
    amounts = [(0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * (x.rank - 2)]
    padded = t.pad(x, amounts, t.constant(0, x.dtype))
    counters = t.along(t.counter(0, x.shape[1]), 0, 2), t.counter(0, size)
    near = take(t, padded, t.loop(e.add, *counters, shape=(x.shape[1], size)), 1)
    sums = t.reshape(t.loop(lambda y: reduce_sum(y * y), near, axes=[2], reduces=True), x.shape)
    return t.loop(lambda x, sums: x / e.power(bias + alpha / size * sums, beta), x, sums)
