"""Weights of a few bits, with a scale for each block. They stay packed on the device."""

from __future__ import annotations

import numpy as np

from ort_core.provider import Node, Unsupported
from ort_dml import operators as dml
from ort_dml.builders.indexing import check_indices
from ort_dml.builders.registry import MICROSOFT, lowers
from ort_dml.lowering.emitter import Emitter, constant
from ort_dml.tensors import UINT4, UINT8, Buffer, Tensor

# Bytes of default zero points. These very arrays are what lets all shapes share them.
_MIDDLES = {2: np.array(0xAA, UINT8), 4: np.array(0x88, UINT8), 8: np.array(0x80, UINT8)}


@lowers("MatMulNBits", domain=MICROSOFT)
def matmul_n_bits(
    emitter: Emitter,
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    groups: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    node: Node,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    weight_prepacked: int = 0,
) -> Tensor:
    """DirectML makes one kernel of a Dequantize and the Gemm that takes its result transposed."""
    if bits not in _MIDDLES or weight_prepacked or groups:
        raise Unsupported("its weights are not plain blocks of 2, 4 or 8 bits")
    blocks = -(-K // block_size)
    b, scales = emitter.reshape(b, (N, blocks * block_size * bits // 8)), _rows(emitter, scales, N)
    zeros = zeros and _rows(emitter, zeros, N)
    weights = _dequantized_natively(emitter, b, scales, zeros, bits)
    weights = weights or _dequantized(emitter, b, scales, zeros, bits)
    a = emitter.reshape(a, (1, 1, a.count // K, K))
    y = emitter.new(a.dtype, (*a.sizes[:3], N))
    weights = weights.cut(1, K).with_rank(4)
    emitter.emit(dml.Gemm(a, weights, None, y, trans_b=dml.MatrixTransform.TRANSPOSE, beta=0))
    y = emitter.map(dml.ElementWiseAdd, y, emitter.reshape(bias, [N])) if bias else y
    return emitter.reshape(y, node.output.fixed_shape)


@lowers("GatherBlockQuantized", types=[UINT8], domain=MICROSOFT)
def gather_block_quantized(
    emitter: Emitter,
    table: Tensor,
    indices: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    *,
    node: Node,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    is_table = table.rank == 2 and gather_axis in (0, -2) and quantize_axis in (1, -1)
    if not is_table or bits not in _MIDDLES or table.count * 8 != scales.count * block_size * bits:
        raise Unsupported("it does not take rows of whole blocks")
    check_indices(emitter, node, indices, table.sizes[0])
    rows, scales = (emitter.gather(part, indices, 0) for part in (table, scales))
    y = _dequantized(emitter, rows, scales, zeros and emitter.gather(zeros, indices, 0), bits)
    return emitter.reshape(y, node.output.fixed_shape)


def _rows(emitter: Emitter, x: Tensor, count: int) -> Tensor:
    return emitter.reshape(x, (count, x.count // count))


def _dequantized_natively(
    emitter: Emitter, packed: Tensor, scales: Tensor, zeros: Tensor | None, bits: int
) -> Tensor | None:
    """The docs do not say what an absent zero point is, so there always is one."""
    count, blocks = scales.sizes
    zeros = zeros or constant(_MIDDLES[bits]).broadcast((count, -(-blocks * bits // 8))).prepared()
    if bits == 2 or zeros.dtype != UINT8 or not (packed.is_constant and zeros.is_constant):
        return None
    if bits == 4:
        packed, zeros = _as_nibbles(emitter.arranged(packed)), _as_nibbles(emitter.arranged(zeros))
    output = emitter.new(scales.dtype, packed.sizes)
    parameters = scales.with_rank(4), zeros.cut(1, blocks).with_rank(4)
    kind = dml.QuantizationType.SCALE_ZERO_POINT
    operator = dml.Dequantize(packed.with_rank(4), kind, parameters, output.with_rank(4))
    return output if emitter.tried(operator) else None


def _as_nibbles(packed: Tensor) -> Tensor:
    buffer = Buffer(UINT4, 2 * packed.count, content=packed.buffer.content)
    return Tensor.dense(buffer, (packed.sizes[0], 2 * packed.sizes[1]))


def _dequantized(
    emitter: Emitter, packed: Tensor, scales: Tensor, zeros: Tensor | None, bits: int
) -> Tensor:
    """With element-wise operators. Each operand has a row for each of the result's."""
    count, blocks = scales.sizes
    levels = _unpacked(emitter, packed, bits)
    levels = emitter.reshape(levels, (count, blocks, levels.sizes[1] // blocks))
    if zeros and zeros.dtype == UINT8:
        zeros = _unpacked(emitter, zeros, bits).cut(1, blocks)
    scales = emitter.reshape(scales, (count, blocks, 1))
    zeros = emitter.reshape(zeros, scales.sizes) if zeros else constant(1 << (bits - 1), UINT8)
    if zeros.dtype == UINT8:
        y = emitter.map(dml.ElementWiseDequantizeLinear, levels, scales, zeros, dtype=scales.dtype)
    else:
        centred = emitter.map(dml.ElementWiseSubtract, emitter.cast(levels, zeros.dtype), zeros)
        y = emitter.map(dml.ElementWiseMultiply, centred, scales)
    return _rows(emitter, y, count)


def _unpacked(emitter: Emitter, packed: Tensor, bits: int) -> Tensor:
    """A byte for each field of the rows, lowest bits first."""
    if bits == 8:
        return packed
    fields = emitter.new(UINT8, (*packed.sizes, 8 // bits))
    operands = emitter.reshape(packed, (*packed.sizes, 1)), constant(range(0, 8, bits), UINT8)
    source, shifts = (operand.broadcast(fields.sizes) for operand in operands)
    emitter.emit(dml.ElementWiseBitShiftRight(source, shifts, fields))
    fields = _rows(emitter, fields, packed.sizes[0])
    return emitter.map(dml.ElementWiseBitAnd, fields, constant((1 << bits) - 1, UINT8))
