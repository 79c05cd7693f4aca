"""Which steps a paired product pairs, for each vector of its panel."""

from __future__ import annotations

from dataclasses import dataclass

from ort_core.provider.loops import MOST_ADDITIONS
from ort_cpu.kernels.arithmetic import Arithmetic

Signs = tuple[int, ...]
"""The sign of the pair that starts at each step, or 0, over and over."""

_TWO_OF_THREE = 1, 0, 0, -1, 0, 0
_ALL, _NONE = (1, 0, -1, 0), (0, 0, 0, 0)
_IN_TURN = (1, 0, 0, 0, -1, 0, 0, 0), (0, 0, 1, 0, 0, 0, -1, 0)


@dataclass(frozen=True)
class Pattern:
    """`signs` has each vector's. A tile has so many `rows`."""

    signs: tuple[Signs, ...]
    rows: int

    @staticmethod
    def of(plain: Arithmetic, depth: int) -> Pattern | None:
        """Registers hold the sums, two steps of the panel and of a row, and two factors.

        Pairing two thirds of the terms fills all units. With 16 registers the factors must replace
        the row's values, so the vectors take turns.
        """
        vectors, registers = plain.vectors, plain.target.registers
        rows = min((registers - 4) // vectors - 2, 8)
        options = [Pattern((_TWO_OF_THREE,) * vectors, rows)] if 1 < vectors <= 4 else []
        if registers == 16:
            options = [Pattern(_IN_TURN, 5)] if vectors == len(_IN_TURN) else []
        elif vectors == 3:
            options.insert(0, Pattern((_ALL, _ALL, _NONE), rows))
        return next((p for p in options if p.additions * depth <= MOST_ADDITIONS), None)

    @property
    def period(self) -> int:
        return len(self.signs[0])

    @property
    def additions(self) -> float:
        """The most that a sum takes, for each step."""
        return max(signs.count(0) for signs in self.signs) / self.period

    @property
    def paired_additions(self) -> float:
        """The same for a sum that has pairs, which the first vector's has."""
        return self.signs[0].count(0) / self.period

    @property
    def starts(self) -> Signs:
        """The signs of all vectors together."""
        return tuple(max(step, key=abs) for step in zip(*self.signs, strict=True))
