"""Shape rules for convolutions, pools and normalisations."""

from __future__ import annotations

import numpy as np

from ort_core.errors import Unsupported
from ort_core.graph.dims import Shape, product
from ort_core.graph.nodes import Value
from ort_core.graph.types import TensorType, dtype_from_code
from ort_core.graph.windows import transposed_windows, windows
from ort_core.shapes.inference import Inference, fixed_integers, normal_axis, shape_rules


def _kernel(infer: Inference, x: Value, w: Value, group: int) -> tuple[int, ...]:
    kernel = w.fixed_shape[2:]
    if x.rank != w.rank or x.rank < 3:
        raise ValueError(f"the input has rank {x.rank} and the weights rank {w.rank}")
    if (infer.node.attributes.get("kernel_shape") or kernel) != kernel:
        raise ValueError(f"kernel_shape is not that of the weights, {list(kernel)}")
    if group < 1 or w.fixed_shape[0] % group:
        raise ValueError(f"{w.shape[0]} filters do not divide into {group} groups")
    return kernel


def _check_per_channel(infer: Inference, channels: Shape, *parameters: Value | None) -> None:
    for parameter in filter(None, parameters):
        if parameter.rank != 1:
            raise Unsupported("a parameter is not a vector")
        infer.equal(parameter.shape[0], channels[0], "a parameter's length and the channel count")


def conv_shape(infer: Inference, x: Value, w: Value) -> Shape:
    group = infer.node.attributes.get("group", 1)
    kernel = _kernel(infer, x, w, group)
    axes = windows(x.shape[2:], kernel, infer.node.attributes, lambda *_: True)  # checked below
    infer.equal(x.shape[1], w.shape[1] * group, "the channels of the input and the weights")
    for axis in axes:
        message = "the window of {} is larger than the padded input of {}"
        padded = axis.size + axis.before + axis.after
        infer.at_least(padded, axis.span, message, axis.span, padded)
    return (x.shape[0], w.shape[0], *(axis.output for axis in axes))


@shape_rules.register("Conv")
def conv(infer: Inference, x: Value, w: Value, bias: Value | None = None) -> Shape:
    shape = conv_shape(infer, x, w)
    _check_per_channel(infer, shape[1:], bias)
    return shape


@shape_rules.register("ConvTranspose")
def conv_transpose(
    infer: Inference, x: Value, w: Value, bias: Value | None = None, *, group: int
) -> Shape:
    axes = transposed_windows(x.shape[2:], _kernel(infer, x, w, group), infer.node.attributes)
    infer.equal(x.shape[1], w.shape[0], "the channels of the input and the weights")
    _check_per_channel(infer, (w.shape[1] * group,), bias)
    return (x.shape[0], w.shape[1] * group, *(axis.output for axis in axes))


@shape_rules.register("MaxPool", "AveragePool", "LpPool")
def pool(infer: Inference, x: Value, *, kernel_shape: tuple[int, ...]) -> list[TensorType]:
    axes = windows(x.shape[2:], kernel_shape, infer.node.attributes, infer.likely_at_least)
    shape = (*x.shape[:2], *(axis.output for axis in axes))
    return [TensorType(x.dtype, shape), TensorType(np.dtype(np.int64), shape)]


@shape_rules.register("MaxUnpool")
def unpool(
    infer: Inference,
    x: Value,
    indices: Value,
    shape: Value | None = None,
    *,
    kernel_shape: tuple[int, ...],
) -> Shape:
    infer.same_shape(indices.shape, x.shape, "the indices")
    axes = transposed_windows(x.shape[2:], kernel_shape, infer.node.attributes)
    return (shape and infer.sizes(shape)) or (*x.shape[:2], *(axis.output for axis in axes))


@shape_rules.register("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
def global_pool(_: Inference, x: Value) -> Shape:
    return (*x.shape[:2], *[1] * (x.rank - 2))


@shape_rules.register("BatchNormalization", "InstanceNormalization")
def channel_normalization(infer: Inference, x: Value, *parameters: Value) -> Shape:
    if len(infer.node.outputs) > 1 or x.rank < 2:
        raise Unsupported("it also has statistics as outputs")
    _check_per_channel(infer, x.shape[1:], *parameters)
    return x.shape


def _check_affine(infer: Inference, x: Value, *parameters: Value | None) -> None:
    for parameter in filter(None, parameters):
        infer.broadcast_to(parameter.shape, x.shape, "the scale or the bias")


@shape_rules.register("LayerNormalization")
def layer_normalization(
    infer: Inference, x: Value, *parameters: Value | None, axis: int = -1, stash_type: int = 1
) -> list[TensorType]:
    axis = normal_axis(axis, x.rank)
    _check_affine(infer, x, *parameters)
    statistic = TensorType(dtype_from_code(stash_type), x.shape[:axis] + (1,) * (x.rank - axis))
    return [TensorType(x.dtype, x.shape), statistic, statistic]


@shape_rules.register("RMSNormalization")
def rms_normalization(infer: Inference, x: Value, scale: Value, *, axis: int) -> TensorType:
    normal_axis(axis, x.rank)
    _check_affine(infer, x, scale)
    return TensorType(scale.dtype, x.shape)


@shape_rules.register("GroupNormalization", "MeanVarianceNormalization", "RotaryEmbedding")
def same_as_input(_: Inference, x: Value, *parameters: Value | None) -> Shape:
    return x.shape


@shape_rules.register("AffineGrid")
def affine_grid(infer: Inference, theta: Value, size: Value) -> Shape:
    if len(sizes := infer.sizes(size)) not in (4, 5):
        raise ValueError(f"the size has {len(sizes)} elements, and needs 4 or 5")
    return sizes[0], *sizes[2:], len(sizes) - 2


@shape_rules.register("Col2Im")
def column_to_image(infer: Inference, x: Value, image_shape: Value, block_shape: Value) -> Shape:
    if x.rank != 3 or min(block := fixed_integers(block_shape), default=0) < 1:
        raise ValueError("it needs an input of rank 3, and blocks that are not empty")
    return x.shape[0], x.shape[1] // product(block), *infer.sizes(image_shape)
