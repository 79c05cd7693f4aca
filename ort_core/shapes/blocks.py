"""The layout of weights of a few bits, with a scale for each block."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ort_core.graph.types import Array


def unpack_bits(packed: Array, bits: int) -> Array:
    """The fields of the bytes along the last axis, lowest bits first, one in each uint8."""
    if bits == 8:
        return packed
    count = 8 // bits
    fields = np.empty((*packed.shape, count), np.uint8)
    for index in range(count):
        np.bitwise_and(packed >> index * bits, (1 << bits) - 1, out=fields[..., index])
    return fields.reshape(*packed.shape[:-1], packed.shape[-1] * count)


@dataclass(frozen=True)
class BlockWeights:
    """The matrix of a MatMulNBits. A weight is `(level - zero) * scale`.

    `packed` is [columns, blocks, bytes], and `scales` and `zeros` are [columns, blocks].
    `zeros` is uint8, unless the model gives floats. The last block may reach past `depth`.
    """

    packed: Array
    scales: Array
    zeros: Array
    bits: int
    depth: int

    def levels(self, columns: slice = slice(None)) -> Array:
        """uint8 [columns, blocks, block size]."""
        return unpack_bits(self.packed[columns], self.bits)

    def dequantized(self, columns: slice = slice(None), groups: Array | None = None) -> Array:
        """float32 [columns, depth]. `groups` names the block of each row, if they are mixed."""
        weights = self.levels(columns).astype(np.float32)
        zeros, scales = (part[columns].astype(np.float32) for part in (self.zeros, self.scales))
        if groups is not None:
            weights, groups = weights.reshape(len(weights), -1), groups[: self.depth]
            return np.asarray((weights[:, : self.depth] - zeros[:, groups]) * scales[:, groups])
        weights -= zeros[..., None]
        weights *= scales[..., None]
        return weights.reshape(len(weights), -1)[:, : self.depth]


def block_weights(
    b: Array,
    scales: Array,
    zero_points: Array | None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
) -> BlockWeights:
    """The inputs 1 to 3 of a MatMulNBits, in one layout. Only the zero points are copied."""
    blocks = -(-K // block_size)
    if zero_points is None:
        zeros = np.broadcast_to(np.uint8(1 << (bits - 1)), (N, blocks))
    elif zero_points.dtype == np.uint8:
        zeros = unpack_bits(zero_points.reshape(N, -(-blocks * bits // 8)), bits)[:, :blocks]
    else:
        zeros = zero_points.reshape(N, blocks)
    packed = b.reshape(N, blocks, block_size * bits // 8)
    return BlockWeights(packed, scales.reshape(N, blocks), zeros, bits, K)
