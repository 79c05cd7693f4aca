"""A few rows of floats times block-quantized weights, which are widened in registers."""

from __future__ import annotations

from dataclasses import dataclass, field

from ort_cpu.codegen.function import Function, Variable
from ort_cpu.codegen.target import Target
from ort_cpu.codegen.values import F32, U32, Ptr, Val
from ort_cpu.kernels.blocks import BlockLayout
from ort_cpu.kernels.tile import Tile

_READ_AHEAD = 2048
_FRACTION_BITS, _EXPONENT_BIAS = 23, 127


@dataclass(frozen=True)
class LevelTile(Tile):
    """A step is one block. With more rows, it pays to widen a panel once, into memory."""

    layout: BlockLayout = field(kw_only=True)

    @staticmethod
    def of(target: Target, layout: BlockLayout, vectors: int) -> LevelTile:
        return LevelTile(max(min(target.registers // 2 // vectors, 4), 1), vectors, layout=layout)

    @property
    def step_depth(self) -> int:
        return self.layout.size

    @property
    def words_per_step(self) -> int:
        return self.layout.size

    def step_bytes(self, lanes: int) -> int:
        return self.layout.bytes(self.vectors * lanes)

    def multiply_step(
        self, f: Function, starts: list[Ptr], step: Val, block: Ptr, totals: list[Variable]
    ) -> None:
        layout, vectors, width = self.layout, range(self.vectors), self.vectors * f.lanes
        scales = [layout.scale(f, block, vector, self.vectors) for vector in vectors]
        zeros = [layout.zero(f, block, vector, self.vectors).to(F32) for vector in vectors]
        levels_in_word = 32 // layout.bits
        with f.loop(layout.size // levels_in_word) as number:
            words = block.cast(U32) + number * width
            for line in range(0, width, 16):
                (words + (line + _READ_AHEAD // 4)).prefetch()
            first = step * layout.size + number * levels_in_word
            loaded = [(words + vector * f.lanes).load(f.lanes) for vector in vectors]
            for depth in range(levels_in_word):
                elements = [(start + (first + depth)).load() for start in starts]
                for vector in vectors:
                    weight = self._centred(loaded[vector], depth, zeros[vector]) * scales[vector]
                    for element, total in zip(
                        elements, totals[vector :: self.vectors], strict=True
                    ):
                        total.set(f.fma(element, weight, total.get()))

    def _centred(self, words: Val, depth: int, zero: Val) -> Val:
        """A level less its zero point. Under the right exponent, its bits are a float's units."""
        nibble, byte = divmod(depth, 4)
        place, shifted = 4 * nibble, words >> 8 * byte if byte else words
        exponent = _FRACTION_BITS - place
        level = shifted & ((1 << self.layout.bits) - 1 << place)
        raised = level | (_EXPONENT_BIAS + exponent << _FRACTION_BITS)
        return raised.bits_as(F32) - (zero + 2.0**exponent)
