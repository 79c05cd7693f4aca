"""Normalisations."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from ort_core.provider import Array, Kernel, Node, dtype_from_code
from ort_core.provider.shapes import normal_axis
from ort_cpu.array.layout import per_channel
from ort_cpu.array.pooling import average_pool
from ort_cpu.array.precision import wide, widened
from ort_cpu.array.reductions import mean, mean_square, total
from ort_cpu.array.registry import ops


def _moments(x: Array, axes: tuple[int, ...]) -> tuple[Array, Array, Array]:
    """`x` less its mean, the mean, and the variance."""
    exact = mean(x, axes)
    centred = x - (centre := exact.astype(x.dtype, copy=False))
    # What rounding leaves of the mean matters beside a small variance.
    centred -= mean(centred, axes) if exact is centre else (exact - centre).astype(x.dtype)
    return centred, centre, mean_square(centred, axes)


def _trailing(x: Array, axis: int) -> tuple[int, ...]:
    return tuple(range(normal_axis(axis, x.ndim), x.ndim))


@ops.builder("BatchNormalization", since=7)
def batch_normalization(node: Node, *, epsilon: float, momentum: float) -> Kernel:
    is_training = node.attributes.get("training_mode", len(node.outputs) > 1)
    if is_training:
        return partial(_training_batch_normalization, epsilon=epsilon, momentum=momentum)
    return partial(_batch_normalization, epsilon=epsilon)


@widened
def _batch_normalization(
    x: Array, scale: Array, bias: Array, centre: Array, variance: Array, *, epsilon: float
) -> Any:
    # With spatial=0, in version 7, the parameters have the shape of one sample.
    shape = (*scale.shape, *[1] * (x.ndim - 1 - scale.ndim))
    y = x - centre.reshape(shape)
    y *= (scale / np.sqrt(variance + epsilon)).reshape(shape)
    y += bias.reshape(shape)
    return y


def _training_batch_normalization(
    x: Array, scale: Array, bias: Array, *running: Array, epsilon: float, momentum: float
) -> tuple[Array, ...]:
    _, *moments = _moments(wide(x), (0, *range(2, x.ndim)))
    centre, variance = (moment.ravel() for moment in moments)
    y = _batch_normalization(x, scale, bias, centre, variance, epsilon=epsilon)
    pairs = zip(running, (centre, variance), strict=True)
    updated = [
        (wide(old) * momentum + new * (1 - momentum)).astype(old.dtype) for old, new in pairs
    ]
    return y, *updated, centre.astype(x.dtype), variance.astype(x.dtype)


@ops.kernel("InstanceNormalization")
@widened
def instance_normalization(x: Array, scale: Array, bias: Array, *, epsilon: float) -> Array:
    y, _, variance = _moments(x, tuple(range(2, x.ndim)))
    y *= per_channel(scale, x.ndim) / np.sqrt(variance + epsilon)
    y += per_channel(bias, x.ndim)
    return y


@ops.kernel("GroupNormalization")
@widened
def group_normalization(
    x: Array, scale: Array, bias: Array, *, num_groups: int, epsilon: float
) -> Array:
    y, _, variance = _moments(
        x.reshape(len(x), num_groups, math.prod(x.shape[1:]) // num_groups), (2,)
    )
    y /= np.sqrt(variance + epsilon)
    # In version 18 the parameters are per group.
    scale, bias = (per_channel(p.repeat(x.shape[1] // p.size), x.ndim) for p in (scale, bias))
    return np.asarray(y.reshape(x.shape) * scale + bias)


@ops.kernel("LayerNormalization")
def layer_normalization(
    x: Array,
    scale: Array,
    bias: Array | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Array, Array, Array]:
    y, centre, variance = _moments(wide(x), _trailing(x, axis))
    inverse, stash = 1 / np.sqrt(variance + epsilon), dtype_from_code(stash_type)
    y *= inverse
    y *= wide(scale)
    if bias is not None:
        y += wide(bias)
    return y.astype(x.dtype, copy=False), centre.astype(stash), inverse.astype(stash)


@ops.kernel("RMSNormalization")
def rms_normalization(x: Array, scale: Array, *, axis: int, epsilon: float) -> Array:
    x = wide(x)
    y: Array = x / np.sqrt(mean_square(x, _trailing(x, axis)) + epsilon)
    y *= wide(scale)
    return y.astype(scale.dtype, copy=False)


@ops.kernel("LpNormalization")
@widened
def lp_normalization(x: Array, *, axis: int, p: int) -> Any:
    norm = total(np.abs(x) ** p, (normal_axis(axis, x.ndim),)) ** (1 / p)
    return np.where(norm == 0, 0, x / norm)


@ops.kernel("LRN")
@widened
def local_response_normalization(
    x: Array, *, size: int, alpha: float, beta: float, bias: float
) -> Any:
    squares = (x * x).reshape(len(x), 1, x.shape[1], math.prod(x.shape[2:]))
    pads = ((size - 1) // 2, 0, size // 2, 0)
    means = average_pool(squares, kernel_shape=(size, 1), pads=pads, count_include_pad=1)
    return x / (bias + alpha * means.reshape(x.shape)) ** beta
