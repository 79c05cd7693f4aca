"""Shape rules for quantized ops."""

from __future__ import annotations

import numpy as np

from ort_core.graph.dims import ceil_div, product
from ort_core.graph.nodes import Value
from ort_core.graph.types import TensorType, dtype_from_code
from ort_core.shapes.inference import Inference, normal_axis, shape_rules, with_dim
from ort_core.shapes.math_rules import matmul_shape
from ort_core.shapes.network_rules import conv_shape

UINT8, INT32 = np.dtype(np.uint8), np.dtype(np.int32)


def _check_parameters(infer: Inference, x: Value, *parameters: Value | None) -> None:
    """Each is per tensor, per axis or per block."""
    axis, block = infer.node.attributes.get("axis", 1), infer.node.attributes.get("block_size", 0)
    for parameter in filter(None, parameters):
        if product(parameter.shape) == 1:
            continue
        if block:
            blocks = ceil_div(x.shape[axis := normal_axis(axis, x.rank)], block)
            infer.same_shape(
                parameter.shape, with_dim(x.shape, axis, blocks), "a scale or zero point"
            )
        else:
            channels = x.shape[axis] if -x.rank <= axis < x.rank else 1
            infer.broadcast_to(parameter.shape, (channels,), "a scale or zero point")


@shape_rules.register("QuantizeLinear")
def quantize(
    infer: Inference,
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    output_dtype: int = 0,
) -> TensorType:
    _check_parameters(infer, x, scale, zero_point)
    return TensorType(
        zero_point.dtype if zero_point else dtype_from_code(output_dtype or 2), x.shape
    )


@shape_rules.register("DequantizeLinear")
def dequantize(
    infer: Inference,
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    output_dtype: int = 0,
) -> TensorType:
    _check_parameters(infer, x, scale, zero_point)
    return TensorType(dtype_from_code(output_dtype) if output_dtype else scale.dtype, x.shape)


@shape_rules.register("DynamicQuantizeLinear")
def dynamic_quantize(_: Inference, x: Value) -> list[TensorType]:
    return [TensorType(UINT8, x.shape), TensorType(np.dtype(np.float32), ()), TensorType(UINT8, ())]


@shape_rules.register("MatMulInteger")
def matmul_integer(infer: Inference, a: Value, b: Value, *_: Value | None) -> TensorType:
    return TensorType(INT32, matmul_shape(infer, a.shape, b.shape))


@shape_rules.register("ConvInteger")
def conv_integer(infer: Inference, x: Value, w: Value, *_: Value | None) -> TensorType:
    return TensorType(INT32, conv_shape(infer, x, w))


@shape_rules.register("QLinearMatMul")
def qlinear_matmul(infer: Inference, a: Value, *_: Value) -> TensorType:
    b, zero_point = infer.node.input(3), infer.node.input(7)
    return TensorType(zero_point.dtype, matmul_shape(infer, a.shape, b.shape))


@shape_rules.register("QLinearConv")
def qlinear_conv(infer: Inference, x: Value, *_: Value) -> TensorType:
    shape = conv_shape(infer, x, infer.node.input(3))
    if bias := infer.node.optional_input(8):
        infer.same_shape(bias.shape, shape[1:2], "the bias")
    return TensorType(infer.node.input(7).dtype, shape)
