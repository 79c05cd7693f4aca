"""com.microsoft's ops on weights that are quantized in blocks."""

from __future__ import annotations

import numpy as np

from ort_core.errors import Unsupported
from ort_core.expressions import expr as e
from ort_core.expressions.expr import Expr
from ort_core.graph.nodes import Value
from ort_core.loop_ir.dtypes import F32, U8
from ort_core.loop_ir.ops import BlockDense, SplitElements
from ort_core.loop_ir.translation.movement import take
from ort_core.loop_ir.translation.products import dense
from ort_core.loop_ir.translation.translator import Translator, translations
from ort_core.shapes.blocks import block_weights, unpack_bits

_INT8_ACCURACY = 4
_BLOCK_SIZES = (16, 32, 64, 128, 256)


@translations.register("MatMulNBits", domain="com.microsoft")
def matmul_n_bits(
    t: Translator,
    a: Value,
    b: Value,
    scales: Value,
    zero_points: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Value:
    if a.dtype != F32 or groups or bits not in (2, 4, 8):
        raise Unsupported("it does not take float32, or its rows are permuted")
    zeros = zero_points.array if zero_points else None
    weights = block_weights(
        b.array, scales.array, zeros, K=K, N=N, block_size=block_size, bits=bits
    )
    if weights.zeros.dtype != U8 or block_size not in _BLOCK_SIZES:
        y = dense(t, a, weights.dequantized().T)
    else:
        y = t.emit(BlockDense(weights, accuracy_level == _INT8_ACCURACY), [a], F32, t.shape)
    return t.loop(e.add, y, t.reshape(bias, (N,))) if bias else y


@translations.register("GatherBlockQuantized", domain="com.microsoft")
def gather_block_quantized(
    t: Translator,
    data: Value,
    indices: Value,
    scales: Value,
    zero_points: Value | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    is_packed, width = data.dtype == U8, t.shape[-1]
    is_table = data.rank == 2 and gather_axis in (0, -2) and quantize_axis in (1, -1)
    if (
        not is_table
        or bits not in (4, 8)
        or scales.shape != (data.shape[0], width // block_size)
        or width % block_size != 0
    ):
        raise Unsupported("it does not take rows of whole blocks")
    parts, blocks = 8 // bits if is_packed else 1, scales.fixed_shape[1]
    zeros = t.constant(is_packed << bits - 1, F32)
    if zero_points is not None:
        unpacked = unpack_bits(zero_points.array, bits) if is_packed else zero_points.array
        zeros = t.constant(unpacked[:, :blocks].astype(np.int16).reshape(scales.fixed_shape))

    def rows(table: Value, size: int) -> Value:
        if not table.rank:
            return table
        return t.reshape(take(t, table, indices, 0), (*indices.shape, blocks, size))

    levels = rows(
        data if is_packed else t.constant(data.array.astype(np.int8)), block_size // parts
    )
    if parts == 2:
        halves = t.loop(lambda x: x & 15, levels), t.loop(lambda x: x / 16, levels)
        pairs = t.loop(
            lambda low, high: low.astype(np.uint16) + high.astype(np.uint16) * 256, *halves
        )
        levels = t.emit(SplitElements(), [pairs], U8, (*indices.shape, blocks, block_size))

    def dequantize(x: Expr, zero: Expr, scale: Expr) -> Expr:
        return ((x.astype(F32) - zero.astype(F32)) * scale.astype(F32)).astype(scales.dtype)

    return t.reshape(t.loop(dequantize, levels, rows(zeros, 1), rows(scales, 1)), t.shape)
