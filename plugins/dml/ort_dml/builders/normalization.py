"""Normalisations."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from ort_core.provider import Node, Unsupported
from ort_dml import operators as dml
from ort_dml.builders.elementwise import scaled, shifted
from ort_dml.builders.registry import lowers
from ort_dml.lowering.emitter import Emitter, constant
from ort_dml.tensors import BOOL, FLOAT32, Tensor


def _normalized(
    emitter: Emitter,
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None,
    axes: Iterable[int],
    epsilon: float,
) -> Tensor:
    scale, bias = (
        emitter.cast(p, x.dtype).broadcast(x.sizes) for p in (scale, bias or constant(0, x.dtype))
    )
    output = emitter.new(x.dtype, x.sizes, x.order)
    return emitter.emit(
        dml.MeanVarianceNormalization1(x, scale, bias, output, tuple(axes), True, epsilon)
    )


@lowers("LayerNormalization")
def layer_normalization(
    emitter: Emitter,
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    node: Node,
    axis: int,
    epsilon: float,
) -> list[Tensor]:
    """ONNX's function for the statistics would lose the variance of a row with an offset."""
    axes = range(axis % x.rank, x.rank)
    y = _normalized(emitter, x, scale, bias, axes, epsilon)
    if not any(value.name for value in node.outputs[1:]):
        return [y]
    mean, variance = _statistics(emitter, emitter.widened(x), axes)
    deviation = emitter.map(dml.ElementWiseSqrt, shifted(emitter, variance, epsilon))
    return [y, mean, emitter.map(dml.ElementWiseRecip, deviation)]


@lowers("RMSNormalization")
def rms_normalization(
    emitter: Emitter, x: Tensor, scale: Tensor, *, axis: int, epsilon: float
) -> Tensor:
    if scale.dtype != x.dtype:
        raise Unsupported("its scale has another type than its input")
    axes, output = tuple(range(axis % x.rank, x.rank)), emitter.new(x.dtype, x.sizes, x.order)
    scale = scale.broadcast(x.sizes)
    return emitter.emit(
        dml.MeanVarianceNormalization2(x, scale, None, output, axes, False, True, epsilon)
    )


@lowers("InstanceNormalization")
def instance_normalization(
    emitter: Emitter, x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float
) -> Tensor:
    if x.rank < 3:
        raise Unsupported("its input has no spatial axis")
    scale, bias = scale.along(1, x.rank), bias.along(1, x.rank)
    return _normalized(emitter, x, scale, bias, range(2, x.rank), epsilon)


@lowers("GroupNormalization")
def group_normalization(
    emitter: Emitter, x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float
) -> Tensor:
    """Before version 21, the scale and the bias have a value for each group."""
    sizes = (x.sizes[0], num_groups, x.sizes[1] // num_groups, math.prod(x.sizes[2:]))
    scale, bias = (
        emitter.reshape(p, (num_groups, p.count // num_groups, 1)) for p in (scale, bias)
    )
    grouped = _normalized(emitter, emitter.reshape(x, sizes), scale, bias, (2, 3), epsilon)
    return emitter.reshape(grouped, x.sizes)


@lowers("BatchNormalization", since=7)
def batch_normalization(
    emitter: Emitter,
    x: Tensor,
    *parameters: Tensor,
    epsilon: float,
    momentum: float,
    training_mode: int = 0,
    spatial: int = 1,
) -> list[Tensor]:
    if not spatial or x.rank < 2:
        raise Unsupported("its statistics are not per channel")
    scale, bias, *statistics = (parameter.along(1, x.rank) for parameter in parameters)
    updated = []
    if training_mode:
        current = _statistics(emitter, x, [0, *range(2, x.rank)])
        for old, new, given in zip(statistics, current, parameters[2:], strict=True):
            parts = scaled(emitter, old, momentum), scaled(emitter, new, 1 - momentum)
            updated.append(emitter.reshape(emitter.map(dml.ElementWiseAdd, *parts), given.sizes))
        statistics = current
    (mean, variance), output = statistics, emitter.new(x.dtype, x.sizes, x.order)
    emitter.emit(dml.BatchNormalization(x, mean, variance, scale, bias, output, True, epsilon))
    return [output, *updated]


def _statistics(emitter: Emitter, x: Tensor, axes: Sequence[int]) -> list[Tensor]:
    mean = emitter.reduce(dml.ReduceFunction.AVERAGE, x, axes)
    centred = emitter.map(dml.ElementWiseSubtract, x, mean)
    squares = emitter.map(dml.ElementWiseMultiply, centred, centred)
    return [mean, emitter.reduce(dml.ReduceFunction.AVERAGE, squares, axes)]


@lowers("LpNormalization")
def lp_normalization(emitter: Emitter, x: Tensor, *, axis: int, p: int) -> Tensor:
    if p not in (1, 2):
        raise Unsupported(f"p is {p}, not 1 or 2")
    function = dml.ReduceFunction.L1 if p == 1 else dml.ReduceFunction.L2
    norm = emitter.reduce(function, x, [axis % x.rank])
    is_zero = emitter.map(dml.ElementWiseLogicalEquals, norm, constant(0, x.dtype), dtype=BOOL)
    divisor = emitter.map(dml.ElementWiseIf, is_zero, constant(1, x.dtype), norm, dtype=x.dtype)
    return emitter.map(dml.ElementWiseDivide, x, divisor)


@lowers("LRN")
def local_response_normalization(
    emitter: Emitter, x: Tensor, *, size: int, alpha: float, beta: float, bias: float
) -> Tensor:
    """An average pool across the channels, which also centres an even window as ONNX does."""
    planes = emitter.reshape(x, (x.sizes[0], 1, x.sizes[1], math.prod(x.sizes[2:])))
    squares = emitter.map(dml.ElementWiseMultiply, planes, planes)
    means = emitter.new(FLOAT32, planes.sizes, squares.order)
    before, after = ((size - 1) // 2, 0), (size // 2, 0)
    emitter.emit(
        dml.AveragePooling1(squares, means, (1, 1), (size, 1), before, after, (1, 1), True)
    )
    base = shifted(emitter, scaled(emitter, means, alpha), bias)
    factor = emitter.map(dml.ElementWisePow, base, constant(-beta, FLOAT32))
    y = emitter.map(dml.ElementWiseMultiply, planes, factor)
    return emitter.reshape(y, x.sizes)
