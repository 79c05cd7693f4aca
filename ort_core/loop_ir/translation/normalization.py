"""Softmax and the normalisations, as loops with reductions in them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce as fold

from ort_core.errors import Unsupported
from ort_core.expressions import expr as e
from ort_core.expressions.expr import Expr
from ort_core.expressions.special import log1p
from ort_core.graph.nodes import Value
from ort_core.loop_ir.dtypes import F64
from ort_core.loop_ir.primitives import exp_nonpositive, fma, reduce_fmax, reduce_sum
from ort_core.loop_ir.translation.reductions import mean, mean_square, norm
from ort_core.loop_ir.translation.translator import Translator, translations
from ort_core.shapes.inference import Inference, normal_axis

_MAX_NEIGHBOURS = 11


@translations.register("LpNormalization")
def lp_normalization(t: Translator, x: Value, *, axis: int, p: int) -> Value:
    def normalize(x: Expr) -> Expr:
        return e.where(e.equal(length := norm(x, p), 0), 0, x / length)

    if p < 1:
        raise Unsupported(f"p is {p}")
    return t.loop(normalize, x, axes=[normal_axis(axis, x.rank)])


def softmax_of(x: Expr) -> Expr:
    powers = exp_nonpositive(x - reduce_fmax(x))
    return powers * (1 / reduce_sum(powers))


def _log_softmax(x: Expr) -> Expr:
    """The largest term is kept out of the sum, so that results close to 0 are not rounded away."""
    shifted = x - reduce_fmax(x)
    is_peak = e.equal(shifted, 0)
    ties = reduce_sum(is_peak.astype(x.dtype)) - 1
    return shifted - log1p(reduce_sum(e.where(is_peak, 0, exp_nonpositive(shifted))) + ties)


@translations.register("Softmax", "LogSoftmax", since=13)
def softmax(t: Translator, x: Value, *, axis: int) -> Value:
    function = softmax_of if t.source.op_type == "Softmax" else _log_softmax
    return t.loop(function, x, axes=[normal_axis(axis, x.rank)])


def rms_normalized(x: Expr, epsilon: float) -> Expr:
    return x * (1 / e.sqrt(mean_square(x) + epsilon))


def _standardized(x: Expr, epsilon: float) -> Expr:
    """`excess` is what rounding adds to the mean. It matters beside a small variance."""
    centre = mean(x)
    centred = x - centre
    if x.dtype == F64:
        excess = -mean(centred)
    else:
        excess = (centre.astype(F64) - mean(x.astype(F64))).astype(x.dtype)
    inverse = 1 / e.sqrt(abs(mean_square(centred) - excess * excess) + epsilon)
    return fma(centred, inverse, excess * inverse)


def _normalized(
    t: Translator, x: Value, parameters: Sequence[Value | None], axes: range, centred: bool = True
) -> Value:
    def normalize(x: Expr, scale: Expr, bias: Expr | None = None) -> Expr:
        epsilon = t.source.attributes.get("epsilon", 1e-5)
        y = (_standardized if centred else rms_normalized)(x, epsilon)
        return y * scale if bias is None else fma(y, scale, bias)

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
    constants = average, scale / (variance + epsilon) ** 0.5, bias
    vectors = (t.along(t.constant(vector, x.dtype), 1, x.rank) for vector in constants)
    return t.loop(lambda x, centre, factor, bias: fma(x - centre, factor, bias), x, *vectors)
