"""float32 by block-quantized weights, which are dequantized in the run."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from ort_cpu.arithmetic.block_layout import BlockArithmetic, BlockLayout
from ort_cpu.arithmetic.float32 import Float32
from ort_cpu.arithmetic.panels import panel_vectors
from ort_cpu.codegen.function import Function, ceil_div
from ort_cpu.codegen.values import F32, U8, U32, Index, Ptr, Val
from ort_cpu.kernels.arithmetic import Arithmetic, Operands, Sums
from ort_cpu.kernels.base import CACHE_LINE, Size

_READ_AHEAD = 2048
_FRACTION_BITS, _EXPONENT_BIAS = 23, 127


def offers(operands: Operands) -> Iterator[Arithmetic]:
    if operands.dtype == F32 and operands.blocks:
        yield Dequantized(operands.target, panel_vectors(operands), BlockLayout.of(operands))


@dataclass(frozen=True)
class Dequantized(BlockArithmetic):
    """A panel becomes float32 in memory, once for a block of rows. `write` is the code for that."""

    @property
    def stepwise(self) -> Arithmetic:
        return Float32(self.target, self.vectors)

    @property
    def rows(self) -> int:
        return self.stepwise.rows

    @property
    def step_depth(self) -> int:
        return 1

    @property
    def step_bytes(self) -> int:
        return self.stepwise.step_bytes

    @property
    def prefetches(self) -> int:
        return 0

    @property
    def for_few_rows(self) -> Arithmetic | None:
        return InRegisters(self.target, self.vectors, self.layout)

    def panel_scratch(self, steps: Size) -> Size:
        return (steps + self.layout.size) * self.step_bytes

    def open_panel(self, f: Function, packed: Ptr, number: Index, steps: Size, scratch: Ptr) -> Ptr:
        f.run(self, packed, ceil_div(steps, self.layout.size), scratch)
        return scratch

    def write(self, f: Function) -> None:
        source, blocks = f.pointer_parameter(U8), f.integer_parameter()
        out, layout, decode = f.pointer_parameter(F32), self.layout, self.decoder(f)
        with f.loop(blocks) as number:
            block = source + number * self.block_bytes
            scales, zeros = self.scales(f, block), [zero.to(F32) for zero in self.zeros(f, block)]
            with f.loop(layout.size // 8) as octet:
                start = block + octet * (self.columns * layout.bits)
                (start + _READ_AHEAD).prefetch()
                rows = out + (number * layout.size + octet * 8) * self.columns
                for quad in range(2):
                    for vector, levels in enumerate(self.levels(f, start, quad)):
                        for byte in range(4):
                            value = decode(levels >> 8 * byte, zeros[vector])
                            place = (4 * quad + byte) * self.columns + vector * f.lanes
                            (rows + place).store(value * scales[vector])

    def decoder(self, f: Function) -> Callable[[Val, Val], Val]:
        """What the lowest byte of each lane stands for, before its scale."""
        return lambda levels, zero: (levels & 0xFF).to(F32) - zero


@dataclass(frozen=True)
class InRegisters(BlockArithmetic):
    """Each weight is dequantized as it is used. The depth must be whole blocks."""

    @property
    def rows(self) -> int:
        return max(min(self.target.registers // 2 // self.vectors, 4), 1)

    @property
    def step_words(self) -> int:
        return self.layout.size

    @property
    def prefetches(self) -> int:
        return 0

    def multiply_step(self, f: Function, a: Sequence[Ptr], b: Ptr, sums: Sums) -> None:
        scales, zeros = self.scales(f, b), [zero.to(F32) for zero in self.zeros(f, b)]
        levels_in_word = 32 // self.layout.bits
        with f.loop(self.layout.size // levels_in_word) as number:
            words = b.cast(U32) + number * self.columns
            for line in range(0, 4 * self.columns, CACHE_LINE):
                (words.cast(U8) + (line + _READ_AHEAD)).prefetch()
            loaded = [(words + vector * f.lanes).load(f.lanes) for vector in range(self.vectors)]
            for depth in range(levels_in_word):
                elements = [(row + (number * levels_in_word + depth)).load() for row in a]
                for vector, word in enumerate(loaded):
                    weight = self._centred(word, depth, zeros[vector]) * scales[vector]
                    for element, totals in zip(elements, sums, strict=True):
                        totals[vector].set(f.fma(element, weight, totals[vector].get()))

    def _centred(self, words: Val, depth: int, zero: Val) -> Val:
        """A level less its zero point. Under the right exponent, its bits are a float's units."""
        nibble, byte = divmod(depth, 4)
        place, shifted = 4 * nibble, words >> 8 * byte if byte else words
        exponent = _FRACTION_BITS - place
        level = shifted & ((1 << self.layout.bits) - 1 << place)
        raised = level | (_EXPONENT_BIAS + exponent << _FRACTION_BITS)
        return raised.bits_as(F32) - (zero + 2.0**exponent)
