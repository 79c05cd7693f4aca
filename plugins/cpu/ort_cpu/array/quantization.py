"""Quantizing, dequantizing, and products of quantized tensors."""

from __future__ import annotations

from typing import Any

import numpy as np

from ort_core.provider import Array, DType, dtype_from_code, is_float
from ort_core.provider.shapes import normal_axis
from ort_cpu.array.casts import convert
from ort_cpu.array.convolution import conv
from ort_cpu.array.layout import per_channel
from ort_cpu.array.matrices import matmul
from ort_cpu.array.precision import type_limits, wide
from ort_cpu.array.registry import ops

_EXACT_FLOAT32_DEPTH = (1 << 24) // 255**2  # sums of this many 8-bit products are exact


def spread(parameter: Array, x: Array, axis: int, block_size: int = 0) -> Array:
    """A scale or zero point, per tensor, axis or block, shaped to broadcast over `x`."""
    if parameter.size == 1 and (parameter.ndim <= 1 or block_size):
        return parameter.reshape(())
    axis = normal_axis(axis, x.ndim)
    size = x.shape[axis]
    if not block_size:
        if parameter.shape != (size,):
            raise ValueError(f"a parameter of shape {parameter.shape} does not fit {size} channels")
        return parameter.reshape(size, *[1] * (x.ndim - axis - 1))
    blocks = (*x.shape[:axis], -(-size // block_size), *x.shape[axis + 1 :])
    if parameter.shape != blocks:
        raise ValueError(f"a parameter has the shape {parameter.shape}, and needs {blocks}")
    return parameter.take(np.arange(size) // block_size, axis)


def saturated(x: Array, zero_point: Array | None, dtype: DType) -> Array:
    """`x` rounded to even, offset, and clamped to the integer type."""
    y, bounds = np.asarray(np.rint(x)), type_limits(dtype)
    if zero_point is not None:
        y += zero_point.astype(y.dtype)
    np.fmax(y, bounds.min, out=y)
    np.minimum(y, bounds.max, out=y)
    return y.astype(dtype)


@ops.kernel("QuantizeLinear")
def quantize(
    x: Array,
    scale: Array,
    zero_point: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    saturate: int = 1,
    precision: int = 0,
) -> Array:
    dtype = dtype_from_code(output_dtype or 2) if zero_point is None else zero_point.dtype
    divisor = spread(scale, x, axis, block_size)
    working = dtype_from_code(precision) if precision else np.dtype(np.float32)
    y = wide(x.astype(working, copy=False) / divisor.astype(working, copy=False))
    offset = None if zero_point is None else spread(zero_point, x, axis, block_size)
    if not is_float(dtype):
        return saturated(y, offset, dtype)
    return convert(y if offset is None else y + wide(offset), dtype, saturate)


@ops.kernel("DequantizeLinear")
def dequantize(
    x: Array,
    scale: Array,
    zero_point: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Array:
    y = x.astype(np.float32)
    if zero_point is not None:
        y -= spread(zero_point.astype(np.float32), x, axis, block_size)
    y *= spread(wide(scale), x, axis, block_size)
    return y.astype(dtype_from_code(output_dtype) if output_dtype else scale.dtype, copy=False)


@ops.kernel("DynamicQuantizeLinear")
def dynamic_quantize(x: Array) -> tuple[Array, Array, Array]:
    low, high, dtype = x.min(initial=0), x.max(initial=0), np.dtype(np.uint8)
    scale = np.asarray((high - low) / 255 if high != low else 1, np.float32)
    zero_point = saturated(-low / scale, None, dtype)
    return saturated(x / scale, zero_point, dtype), scale, zero_point


def _centred(x: Array, zero_point: Array | None, depth: int) -> Array:
    """`x` less its zero point, in floats that sum `depth` products exactly: BLAS has no ints."""
    y: Array = x.astype(np.float32 if depth <= _EXACT_FLOAT32_DEPTH else np.float64)
    if zero_point is not None:
        y -= zero_point.reshape(()) if zero_point.size == 1 else zero_point.astype(y.dtype)
    return y


def _per_row(parameter: Array) -> Array:
    return parameter[:, None] if parameter.ndim == 1 and parameter.size > 1 else parameter


def _int32(sums: Array) -> Array:
    return (sums if sums.dtype == np.float32 else sums.astype(np.int64)).astype(np.int32)


def _product(a: Array, b: Array, a_zero: Array | None, b_zero: Array | None) -> Any:
    a_zero, depth = None if a_zero is None else _per_row(a_zero), a.shape[-1]
    return matmul(_centred(a, a_zero, depth), _centred(b, b_zero, depth))


@ops.kernel("MatMulInteger")
def matmul_integer(
    a: Array, b: Array, a_zero: Array | None = None, b_zero: Array | None = None
) -> Array:
    return _int32(_product(a, b, a_zero, b_zero))


@ops.kernel("ConvInteger")
def conv_integer(
    x: Array, w: Array, x_zero: Array | None = None, w_zero: Array | None = None, **attributes: Any
) -> Array:
    depth = w[:1].size
    w_zero = None if w_zero is None else per_channel(w_zero, w.ndim + 1)
    return _int32(conv(_centred(x, x_zero, depth), _centred(w, w_zero, depth), **attributes))


def _scalar_if_single(parameter: Array) -> Array:
    return wide(parameter.reshape(()) if parameter.size == 1 else parameter)


@ops.kernel("QLinearMatMul")
def qlinear_matmul(
    a: Array,
    a_scale: Array,
    a_zero: Array,
    b: Array,
    b_scale: Array,
    b_zero: Array,
    y_scale: Array,
    y_zero: Array,
) -> Array:
    a_scale, b_scale, y_scale, offset = map(_scalar_if_single, (a_scale, b_scale, y_scale, y_zero))
    sums = _product(a, b, wide(a_zero), wide(b_zero)).astype(np.float32)
    y = sums * (_per_row(a_scale) * b_scale / _per_row(y_scale))
    if is_float(y_zero.dtype):
        return convert(y + _per_row(offset), y_zero.dtype)
    return saturated(y, _per_row(offset), y_zero.dtype)


@ops.kernel("QLinearConv")
def qlinear_conv(
    x: Array,
    x_scale: Array,
    x_zero: Array,
    w: Array,
    w_scale: Array,
    w_zero: Array,
    y_scale: Array,
    y_zero: Array,
    bias: Array | None = None,
    **attributes: Any,
) -> Array:
    sums = conv_integer(x, w, x_zero, w_zero, **attributes)
    if bias is not None:
        sums += per_channel(bias, x.ndim)
    y = sums.astype(np.float32) * per_channel(x_scale * w_scale / y_scale, x.ndim)
    return saturated(y, y_zero.reshape(()), y_zero.dtype)
