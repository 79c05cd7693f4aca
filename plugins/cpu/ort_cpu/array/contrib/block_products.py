"""Weights of a few bits, with a scale for each block."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ort_core.provider import Array, Node, Unsupported
from ort_core.provider.qdq import BlockWeights, block_weights, unpack_bits
from ort_cpu.array.matrices import blocked_product
from ort_cpu.array.registry import MICROSOFT, ops

_CHUNK = 1 << 18  # weights that are widened at a time, so that they stay in the cache

# The values of the 16 codes of MatMulBnb4, for its types FP4 and NF4.
_FP4 = np.array([0, 0.0625, 8, 12, 4, 6, 2, 3]) / 12
_NF4 = [
    *(-1.0, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004, 0.0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0),
]
CODEBOOKS = np.array([[*_FP4, *-_FP4], _NF4], np.float32)


def multiplied(rows: Array, weights: BlockWeights, groups: Array | None = None) -> Array:
    """float32 rows times the matrix."""
    columns, step = len(weights.packed), max(_CHUNK // weights.depth, 64)
    y = np.empty((len(rows), columns), np.float32)
    for start in range(0, columns, step):
        chunk = slice(start, start + step)
        y[:, chunk] = blocked_product(rows, weights.dequantized(chunk, groups).T)
    return y


@dataclass(frozen=True)
class MatMulNBits:
    """Computes in float32 at every `accuracy_level`, which only states the least that will do."""

    layout: dict[str, int]

    def __call__(
        self,
        a: Array,
        b: Array,
        scales: Array,
        zero_points: Array | None = None,
        groups: Array | None = None,
        bias: Array | None = None,
    ) -> Array:
        weights, columns = block_weights(b, scales, zero_points, **self.layout), self.layout["N"]
        if a.shape[-1:] != (weights.depth,):
            raise ValueError(f"A has the shape {list(a.shape)}, and K is {weights.depth}")
        y = multiplied(a.reshape(-1, weights.depth).astype(np.float32, copy=False), weights, groups)
        if bias is not None:
            y += bias.reshape(columns).astype(np.float32)
        return y.astype(a.dtype, copy=False).reshape(*a.shape[:-1], columns)


@ops.builder("MatMulNBits", domain=MICROSOFT)
def matmul_n_bits(
    node: Node, *, K: int, N: int, block_size: int, bits: int = 4, weight_prepacked: int = 0
) -> MatMulNBits:
    if bits not in (2, 4, 8):
        raise Unsupported(f"its weights have {bits} bits, not 2, 4 or 8")
    if weight_prepacked:
        raise Unsupported("its weights are packed for one of onnxruntime's GPU kernels")
    return MatMulNBits({"K": K, "N": N, "block_size": block_size, "bits": bits})


def bnb4_weights(b: Array, scales: Array, codebook: Array, block_size: int, count: int) -> Array:
    """A byte has two codes, the first in its high bits."""
    pairs = np.stack([codebook.repeat(16), np.tile(codebook, 16)], axis=1)
    factors = scales.astype(np.float32).repeat(block_size)[:count]
    return np.asarray(pairs.take(b.ravel(), 0).ravel()[:count] * factors)


@ops.kernel("MatMulBnb4", domain=MICROSOFT)
def matmul_bnb4(
    a: Array,
    b: Array,
    scales: Array,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    transB: int = 1,
) -> Array:
    weights = bnb4_weights(b, scales, CODEBOOKS[quant_type], block_size, N * K).reshape(N, K)
    return np.asarray(
        blocked_product(a.astype(np.float32), weights.T if transB else weights), a.dtype
    )


@ops.kernel("GatherBlockQuantized", domain=MICROSOFT)
def gather_block_quantized(
    data: Array,
    indices: Array,
    scales: Array,
    zero_points: Array | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Array:
    """uint8 data is packed along its last axis, and its zero point defaults to mid-range."""
    axis, blocked = range(data.ndim)[gather_axis], range(data.ndim)[quantize_axis]
    is_packed = data.dtype == np.uint8
    if is_packed and bits < 8 and not axis < blocked == data.ndim - 1:
        raise ValueError("packed data must be quantized along its last axis, and not gathered")
    levels = data.take(indices, axis)
    levels = unpack_bits(levels, bits) if is_packed else levels

    def per_element(per_block: Array, is_packed: bool = False) -> Array:
        if axis == blocked:
            blocks = np.where(indices < 0, indices + data.shape[axis], indices) // block_size
            return per_block.take(blocks, axis).astype(np.float32)
        taken, along = per_block.take(indices, axis), blocked - data.ndim * (blocked > axis)
        taken = unpack_bits(taken, bits) if is_packed else taken
        return taken.astype(np.float32).take(np.arange(levels.shape[along]) // block_size, along)

    default = is_packed << (bits - 1)
    zeros = default if zero_points is None else per_element(zero_points, is_packed)
    return np.asarray((levels.astype(np.float32) - zeros) * per_element(scales), scales.dtype)
