"""Quantized ops whose weights a run gives, or whose blocks are not whole."""

from __future__ import annotations

import numpy as np

from ort_core.provider import Expr, Unsupported, Value
from ort_core.provider.loops import (
    BatchMatMul,
    Translator,
    convolve_computed,
    requantized,
    saturated,
    take,
)
from ort_core.provider.shapes import normal_axis
from ort_dml.webgpu.storage import F32, I8, I32, U8
from ort_dml.webgpu.translations.tables import last_resorts


def _centred(t: Translator, x: Value, zero: Value | None, axis: int) -> Value:
    if x.dtype not in (I8, U8):
        raise Unsupported(f"it multiplies {x.dtype}")
    if zero is None:
        return t.cast(x, I32)
    zero = zero if zero.rank > 1 else t.along(zero, max(axis % x.rank, 0), x.rank)
    return t.loop(lambda x, zero: x.astype(I32) - zero.astype(I32), x, zero)


@last_resorts.register("MatMulInteger")
def matmul_integer(
    t: Translator, a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Value:
    batch = t.shape[: max(a.rank, b.rank, 2) - 2]
    a = a if a.rank > 1 else t.reshape(a, (1, *a.shape))
    b = b if b.rank > 1 else t.reshape(b, (*b.shape, 1))
    operands = _centred(t, a, a_zero, -2), _centred(t, b, b_zero, -1)
    return t.reshape(
        t.emit(BatchMatMul(), operands, I32, (*batch, a.shape[-2], b.shape[-1])), t.shape
    )


@last_resorts.register("QLinearMatMul")
def qlinear_matmul(
    t: Translator, a: Value, a_scale: Value, a_zero: Value, b: Value, b_scale: Value, *rest: Value
) -> Value:
    b_zero, *of_y = rest
    sums = matmul_integer(t, a, b, a_zero, b_zero)
    return requantized(t, sums, sums.rank - 1, a_scale, b_scale, *of_y)


@last_resorts.register("ConvInteger")
def conv_integer(
    t: Translator,
    x: Value,
    w: Value,
    x_zero: Value | None = None,
    w_zero: Value | None = None,
    *,
    group: int,
) -> Value:
    return convolve_computed(t, _centred(t, x, x_zero, 1), _centred(t, w, w_zero, 0), group)


@last_resorts.register("QLinearConv")
def qlinear_conv(
    t: Translator, x: Value, x_scale: Value, x_zero: Value, w: Value, *rest: Value, group: int
) -> Value:
    w_scale, w_zero, y_scale, y_zero, *biases = rest
    sums = conv_integer(t, x, w, x_zero, w_zero, group=group)
    for bias in filter(None, biases):
        sums = t.loop(lambda y, bias: y + bias, sums, t.along(bias, 1, x.rank))
    return requantized(t, sums, 1, x_scale, w_scale, y_scale, y_zero)


@last_resorts.register("QuantizeLinear", "DequantizeLinear")
def in_blocks(
    t: Translator, x: Value, *parameters: Value | None, axis: int = 1, block_size: int = 0
) -> Value | None:
    dtype, quantizes = t.source.output.dtype, t.source.op_type == "QuantizeLinear"
    is_narrow = dtype.kind in "iu" and dtype.itemsize <= 2
    if not block_size or (quantizes and (t.source.attributes.get("precision") or not is_narrow)):
        return None

    def formula(x: Expr, scale: Expr, zero: Expr | None = None) -> Expr:
        x, scale = x.astype(F32), scale.astype(F32)
        if quantizes:
            return saturated(x / scale, zero, dtype)
        return ((x if zero is None else x - zero.astype(F32)) * scale).astype(dtype)

    axis = normal_axis(axis, x.rank)
    blocks = t.constant(np.arange(x.fixed_shape[axis]) // block_size)
    return t.loop(formula, x, *(p and take(t, p, blocks, axis) for p in parameters))
