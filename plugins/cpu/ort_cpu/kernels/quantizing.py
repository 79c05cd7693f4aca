"""Rounding activations to int8 in the run."""

from __future__ import annotations

from dataclasses import dataclass

from ort_cpu.codegen.function import Function
from ort_cpu.codegen.primitives import round_to_int32
from ort_cpu.codegen.values import F32, I8, I32, Ptr, Val
from ort_cpu.kernels.base import Access, NativeKernel, Size

BLOCK_TRAILER = 8  # bytes after a block of activations: its scale, and minus its sum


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
