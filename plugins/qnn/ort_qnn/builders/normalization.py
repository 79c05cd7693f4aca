"""Normalizations."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ort_core.provider import Node, Unsupported
from ort_core.provider.qdq import Quantization
from ort_qnn.builders.functions import divide
from ort_qnn.builders.quantization import as_weights, bias_for
from ort_qnn.builders.reductions import reduced, scaled_squares
from ort_qnn.builders.registry import ops
from ort_qnn.network.dtypes import LARGEST, SMALLEST, SMALLEST_NORMAL
from ort_qnn.network.emitter import Emitter
from ort_qnn.network.ops import Parameter, Tensor


def _by_channel(
    g: Emitter, op_type: str, x: Tensor, *vectors: Tensor, **parameters: Parameter
) -> Tensor:
    """An op that takes an image with channels last, and treats all its positions alike."""
    last = g.channels_last(x)
    batch, *sizes, channels = last.shape
    image = last if x.rank == 4 else g.reshape(last, (batch, 1, math.prod(sizes), channels))
    y = g.compute(op_type, [image, *vectors], image.shape, **parameters)
    return g.channels_first(g.reshape(y, last.shape))


@ops.lowering("BatchNormalization", since=9)
def batch_normalization(
    g: Emitter,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float,
    training_mode: int = 0,
) -> Tensor:
    if training_mode or x.rank < 2:
        raise Unsupported("QNN takes it only for inference, and with an axis of channels")
    factors = scale.array / np.sqrt(variance.array.astype(np.float64) + epsilon)
    offsets = bias.array - mean.array * factors
    if x.encoding is None:
        return _by_channel(g, "Batchnorm", x, g.constant(factors, x), g.constant(offsets, x))
    # As a convolution, each channel has its own scale. The HTP's quantized Batchnorm has one for
    # all, and can go wrong when it is merged with the next op.
    steps = np.where(factors == 0, 1, abs(factors) / 127).astype(np.float32)
    signs = (np.sign(factors) * 127).astype(np.int8).reshape(1, 1, 1, -1)
    filters = Tensor.of(signs, Quantization(steps, np.zeros(steps.shape, np.int8), 3))
    shift = bias_for(g, x, filters, Tensor.of(offsets.astype(np.float32)))
    pads = np.zeros((2, 2), np.uint32)
    return _by_channel(g, "DepthWiseConv2d", x, filters, shift, stride=[1, 1], pad_amount=pads)


@ops.lowering("InstanceNormalization")
def instance_normalization(
    g: Emitter, x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float
) -> Tensor:
    return _by_channel(g, "InstanceNorm", x, scale, bias, epsilon=epsilon)


@ops.lowering("GroupNormalization", since=18)
def group_normalization(
    g: Emitter, x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float, num_groups: int
) -> Tensor:
    if scale.size != x.shape[1]:  # before version 21 there was one for each group
        scale, bias = (g.weights(v.array.repeat(x.shape[1] // v.size), x) for v in (scale, bias))
    return _by_channel(g, "GroupNorm", x, scale, bias, epsilon=epsilon, group=num_groups)


@ops.lowering("LRN")
def local_response_normalization(
    g: Emitter, x: Tensor, *, alpha: float, beta: float, bias: float, size: int
) -> Tensor:
    if size % 2 == 0:
        raise Unsupported("QNN's Lrn takes only an odd size")
    radius = np.int32(size // 2)
    return _by_channel(g, "Lrn", x, radius=radius, alpha=alpha / size, beta=beta, bias=bias)


@ops.lowering("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")
def layer_normalization(
    g: Emitter,
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    node: Node,
) -> Tensor:
    """The HTP normalizes over the last axis alone, so the normalized axes are merged."""
    axis %= x.rank
    width = math.prod(x.shape[axis:])
    rows = g.reshape(x, (*x.shape[:axis], width) if 0 < axis < 4 else (x.size // width, width))
    op_type = "LayerNorm" if node.op_type == "LayerNormalization" else "RmsNorm"
    shapes = (g.with_rank(v, x.rank).shape for v in (scale, bias) if v)
    if all(shape == (1,) * axis + x.shape[axis:] for shape in shapes):
        return normalized(g, op_type, rows, epsilon, scale, bias)
    y = g.binary("Multiply", g.reshape(normalized(g, op_type, rows, epsilon), x.shape), scale)
    return g.binary("Add", y, bias) if bias else y


def normalized(
    g: Emitter,
    op_type: str,
    x: Tensor,
    epsilon: float,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    """LayerNorm or RmsNorm along the last axis."""
    width = x.shape[-1]
    if op_type == "RmsNorm" and x.rank > 2:  # the HTP's goes wrong for many short rows in planes
        rows = g.reshape(x, (x.size // width, width))
        return g.reshape(normalized(g, op_type, rows, epsilon, scale, bias), x.shape)
    scale = as_weights(g, scale or g.weights(np.ones(width), like=x))
    vectors = (g.reshape(v, [width]) for v in (scale, bias or g.weights(np.zeros(width), like=x)))
    return g.compute(op_type, [x, *vectors], x.shape, epsilon=epsilon, axes=[x.rank - 1])


@ops.lowering("MeanVarianceNormalization")
def mean_variance_normalization(g: Emitter, x: Tensor, *, axes: Sequence[int]) -> Tensor:
    axes = [axis % x.rank for axis in axes]
    centred = g.binary("Subtract", x, reduced(g, "ReduceMean", x, axes))
    centred = g.binary("Subtract", centred, reduced(g, "ReduceMean", centred, axes))  # its rounding
    unit, mean = scaled_squares(g, centred, axes)
    deviation = g.unary("SquareRoot", g.clipped(mean, SMALLEST_NORMAL, LARGEST))
    return g.binary("Divide", g.binary("Divide", centred, unit), deviation)


@ops.lowering("LpNormalization")
def lp_normalization(g: Emitter, x: Tensor, *, axis: int, p: int) -> Tensor:
    if p == 2 and g.is_half(x):  # the HTP's own adds an epsilon
        unit, mean = scaled_squares(g, x, [axis % x.rank])
        root = g.unary("SquareRoot", g.clipped(mean, SMALLEST, LARGEST))
        return g.binary(
            "Divide",
            g.binary("Divide", x, unit),
            g.binary("Multiply", root, math.sqrt(x.shape[axis])),
        )
    if p == 2:
        x = g.move_axis(x, axis, -1)
        return g.move_axis(g.compute("L2Norm", [x], x.shape, axis=x.rank - 1), -1, axis)
    mean = reduced(g, "ReduceMean", g.unary("Abs", x), [axis % x.rank])  # a sum could overflow
    ratios = divide(g, x, g.select(g.compare("Greater", mean, 0), mean, 1))
    return g.binary("Multiply", ratios, 1 / x.shape[axis])
