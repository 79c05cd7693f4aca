"""How panels hold weights of 4 or 8 bits that have a scale for each block of the depth.

For each block, a panel has its levels, then its scales and, unless symmetric, its zero points.
A lane holds four levels of one column. With 4 bits, the high nibbles hold the next four.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ort_core.provider import Array
from ort_core.provider.qdq import BlockWeights
from ort_cpu.arithmetic.float32 import Storage, exact_storage
from ort_cpu.codegen.function import Function, ceil_div
from ort_cpu.codegen.values import F16, F32, I32, U8, U16, U32, Ptr, Val
from ort_cpu.kernels.arithmetic import Arithmetic, Operands
from ort_cpu.runtime.memory import WeightStore


@dataclass(frozen=True)
class BlockLayout:
    size: int
    bits: int
    scales: Storage
    is_symmetric: bool

    @staticmethod
    def of(operands: Operands) -> BlockLayout:
        first, bits = operands.blocks[0], max(operands.blocks[0].bits, 4)
        scales = np.stack([weights.scales for weights in operands.blocks]).astype(F32, copy=False)
        return BlockLayout(
            first.packed.shape[2] * 8 // first.bits,
            bits,
            exact_storage(operands.target, scales),
            all((weights.zeros == 1 << bits - 1).all() for weights in operands.blocks),
        )


@dataclass(frozen=True)
class BlockArithmetic(Arithmetic):
    """What reads such panels. Unless it says otherwise, a step is one block."""

    layout: BlockLayout

    @property
    def step_depth(self) -> int:
        return self.layout.size

    @property
    def step_bytes(self) -> int:
        return self.block_bytes

    @property
    def block_bytes(self) -> int:
        return self._zeros_start + self.columns * (not self.layout.is_symmetric)

    @property
    def _scales_start(self) -> int:
        return self.columns * self.layout.size * self.layout.bits // 8

    @property
    def _zeros_start(self) -> int:
        return self._scales_start + self.columns * (4 if self.layout.scales == "float32" else 2)

    def pack(self, operands: Operands, store: WeightStore) -> Array:
        panels, blocks = (
            ceil_div(operands.columns, self.columns),
            operands.blocks[0].packed.shape[1],
        )
        packed = store.empty((len(operands.blocks), panels, blocks, self.block_bytes), U8)
        for place, weights in zip(packed, operands.blocks, strict=True):
            np.concatenate(list(map(self._by_panel, self._parts(weights))), axis=2, out=place)
        return packed.reshape(len(packed), panels, -1)

    def _parts(self, weights: BlockWeights) -> list[Array]:
        layout, quads = self.layout, np.ascontiguousarray(weights.levels()).view(U32)
        levels = quads[..., 0::2] | quads[..., 1::2] << 4 if layout.bits == 4 else quads
        scales = np.ascontiguousarray(weights.scales, F16 if layout.scales == "float16" else F32)
        if layout.scales == "bfloat16":
            scales = (scales.view(U32) >> 16).astype(U16)
        return [levels, scales[..., None], *[weights.zeros[..., None]] * (not layout.is_symmetric)]

    def _by_panel(self, part: Array) -> Array:
        """[columns, blocks, n] as the bytes of [panels, blocks, n, columns of a panel]."""
        if missing := -len(part) % self.columns:
            part = np.pad(part, [(0, missing), (0, 0), (0, 0)])
        ordered = part.reshape(-1, self.columns, *part.shape[1:]).transpose(0, 2, 3, 1)
        return np.ascontiguousarray(ordered).view(U8).reshape(*ordered.shape[:2], -1)

    def levels(self, f: Function, block: Ptr, quad: int) -> list[Val]:
        """Four levels a lane, for the depths from `4 * quad` on."""
        words = self._vectors(f, block.cast(U32) + quad * self.layout.bits // 8 * self.columns)
        if self.layout.bits == 4:
            words = [w.bits_as(U8) >> 4 if quad % 2 else w.bits_as(U8) & 15 for w in words]
        return [word.bits_as(I32) for word in words]

    def scales(self, f: Function, block: Ptr) -> list[Val]:
        start = block + self._scales_start
        if self.layout.scales == "bfloat16":
            return [(half.to(U32) << 16).bits_as(F32) for half in self._vectors(f, start.cast(U16))]
        dtype = F16 if self.layout.scales == "float16" else F32
        return [scale.to(F32) for scale in self._vectors(f, start.cast(dtype))]

    def zeros(self, f: Function, block: Ptr) -> list[Val]:
        if self.layout.is_symmetric:
            return [f.constant(1 << self.layout.bits - 1, I32)] * self.vectors
        return [zero.to(I32) for zero in self._vectors(f, block + self._zeros_start)]

    def _vectors(self, f: Function, start: Ptr) -> list[Val]:
        return [(start + column).load(f.lanes) for column in range(0, self.columns, f.lanes)]
