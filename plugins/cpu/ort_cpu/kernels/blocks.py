"""Products with weights of 4 or 8 bits that have a scale for each block of the depth.

For each block, a panel has its levels, then its scales and, unless symmetric, its zero points.
A lane holds four levels of one column. With 4 bits, the high nibbles hold the next four.
"""

from __future__ import annotations

from dataclasses import dataclass

from ort_core.provider import DType
from ort_cpu.codegen.dot_products import dot4
from ort_cpu.codegen.function import Function, Variable
from ort_cpu.codegen.primitives import round_to_int32
from ort_cpu.codegen.values import F16, F32, I8, I32, U8, U16, U32, Ptr, Val
from ort_cpu.kernels.base import Access, NativeKernel, Size
from ort_cpu.kernels.tile import Storage, Tile

BLOCK_TRAILER = 8  # bytes after a block of activations: its scale, and minus its sum
_READ_AHEAD = 2048


@dataclass(frozen=True)
class BlockLayout:
    size: int
    bits: int
    scales: Storage
    is_symmetric: bool

    def level_bytes(self, width: int) -> int:
        return width * self.size * self.bits // 8

    def scale_bytes(self, width: int) -> int:
        return width * (4 if self.scales == "float32" else 2)

    def bytes(self, width: int) -> int:
        return self.level_bytes(width) + self.scale_bytes(width) + width * (not self.is_symmetric)

    def levels(self, f: Function, block: Ptr, step: int, vectors: int) -> list[Val]:
        """Four levels a lane, for the depths from `4 * step` on."""
        row = block.cast(U32) + (step * self.bits // 8) * vectors * f.lanes
        words = [(row + vector * f.lanes).load(f.lanes) for vector in range(vectors)]
        if self.bits == 4:
            words = [(word >> 4 if step % 2 else word) & 0x0F0F0F0F for word in words]
        return [word.to(I32) for word in words]

    def scale(self, f: Function, block: Ptr, vector: int, vectors: int) -> Val:
        start = block + self.level_bytes(vectors * f.lanes)
        if self.scales == "bfloat16":
            return ((start.cast(U16) + vector * f.lanes).load(f.lanes).to(U32) << 16).bits_as(F32)
        return (
            (start.cast(F16 if self.scales == "float16" else F32) + vector * f.lanes)
            .load(f.lanes)
            .to(F32)
        )

    def zero(self, f: Function, block: Ptr, vector: int, vectors: int) -> Val:
        if self.is_symmetric:
            return f.constant(1 << self.bits - 1, I32)
        width = vectors * f.lanes
        start = block + (self.level_bytes(width) + self.scale_bytes(width))
        return (start + vector * f.lanes).load(f.lanes).to(I32)


@dataclass(frozen=True)
class BlockTile(Tile):
    """A step is one block, and the rows of A are as `BlockQuantize` writes them."""

    layout: BlockLayout = BlockLayout(32, 4, "float32", True)

    @property
    def sum_dtype(self) -> DType:
        return F32

    @property
    def words_per_step(self) -> int:
        return (self.layout.size + BLOCK_TRAILER) // 4

    def step_bytes(self, lanes: int) -> int:
        return self.layout.bytes(self.vectors * lanes)

    def multiply_step(
        self, f: Function, starts: list[Ptr], step: Val, block: Ptr, totals: list[Variable]
    ) -> None:
        layout, vectors = self.layout, range(self.vectors)
        blocks = [start.cast(U8) + step * (layout.size + BLOCK_TRAILER) for start in starts]
        zeros = [layout.zero(f, block, vector, self.vectors) for vector in vectors]
        offsets = [(row + (layout.size + 4)).cast(I32).load() for row in blocks]
        sums = [[(zero * offset).spread(f.lanes) for zero in zeros] for offset in offsets]
        for quad in range(layout.size // 4):
            levels = layout.levels(f, block, quad, self.vectors)
            for row, partial in zip(blocks, sums, strict=True):
                values = (row.cast(I32) + quad).load().spread(f.lanes)
                partial[:] = [
                    dot4(levels[v], values, partial[v], layout.bits == 4) for v in vectors
                ]
        scales = [layout.scale(f, block, vector, self.vectors) for vector in vectors]
        for number, (row, partial) in enumerate(zip(blocks, sums, strict=True)):
            row_scale = (row + layout.size).cast(F32).load()
            for vector in vectors:
                total = totals[number * self.vectors + vector]
                total.set(f.fma(partial[vector].to(F32), scales[vector] * row_scale, total.get()))


@dataclass(frozen=True)
class Dequantize:
    """Turns a panel of `blocks` blocks into a panel of float32."""

    layout: BlockLayout
    vectors: int

    def block_bytes(self, lanes: int) -> int:
        return self.layout.bytes(self.vectors * lanes)

    def write(self, f: Function) -> None:
        source = f.pointer_parameter(U8)
        blocks = f.integer_parameter()
        out = f.pointer_parameter(F32)
        layout, width, vectors = self.layout, self.vectors * f.lanes, range(self.vectors)
        with f.loop(blocks) as number:
            block = source + number * layout.bytes(width)
            scales = [layout.scale(f, block, vector, self.vectors) for vector in vectors]
            zeros = [layout.zero(f, block, vector, self.vectors).to(F32) for vector in vectors]
            with f.loop(layout.size // 8) as octet:
                start = block + octet * (width * layout.bits)
                (start + _READ_AHEAD).prefetch()
                rows = out + (number * layout.size + octet * 8) * width
                for quad in range(2):
                    for vector, levels in enumerate(layout.levels(f, start, quad, self.vectors)):
                        for byte in range(4):
                            level = (levels >> 8 * byte & 0xFF).to(F32)
                            weight = (level - zeros[vector]) * scales[vector]
                            (rows + ((4 * quad + byte) * width + vector * f.lanes)).store(weight)


def magnitudes(values: Val) -> Val:
    """As integers, among which NaN is the largest, so that it reaches the scale."""
    return values.bits_as(I32) & 0x7FFFFFFF


def int8_scales(sizes: Val) -> tuple[Val, Val]:
    """For values of these `magnitudes`: the factor that makes them levels, and the step."""
    f = sizes.f
    largest = f.across(sizes, lambda a, b: f.max(a, b)).bits_as(F32)
    return f.select(largest > 1e-36, 127 / largest, 0), largest / 127


@dataclass(frozen=True)
class BlockQuantize(NativeKernel):
    """Each block of `size` floats becomes int8 values and a trailer. An item is some blocks."""

    x: Access
    out: Access
    blocks: Size
    size: int
    item_blocks: int

    def emit(self, f: Function, item: Val, scratch: Ptr) -> None:
        first = item * self.item_blocks
        with f.loop(first, f.min(first + self.item_blocks, self.blocks)) as number:
            values = (self.x.pointer + number * self.size).load(self.size)
            factor, step = int8_scales(magnitudes(values))
            levels = round_to_int32(values * factor)
            block = self.out.pointer + number * (self.size + BLOCK_TRAILER)
            block.cast(I8).store(levels.to(I8))
            (block + self.size).cast(F32).store(step)
            (block + (self.size + 4)).cast(I32).store(-f.across(levels, lambda a, b: a + b))
