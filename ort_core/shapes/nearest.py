"""Which input each output of a nearest Resize copies. In integers, ties are exact."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from ort_core.graph.dims import Dim, max_dim, min_dim

_SIMPLE = 4096  # up to this denominator, float32 can tell fractions near 1 apart


def intended(number: float) -> Fraction:
    """The simple fraction that a float32 stands for, such as 3/10, or else its own value."""
    most = int(_SIMPLE / math.sqrt(min(abs(number) or 1, 1)))
    simple = Fraction(number).limit_denominator(most)
    return simple if np.float32(float(simple)) == np.float32(number) else Fraction(number)


@dataclass(frozen=True)
class Positions:
    """Output `i` lies at `(first + i * step) / divisor` in the input."""

    first: Dim
    step: Dim
    divisor: Dim

    @staticmethod
    def of(mode: str, old: Dim, new: Dim, scale: float | None) -> Positions:
        """For a coordinate_transformation_mode. With no `scale`, the sizes give it."""
        up, down = (new, old) if scale is None else intended(scale).as_integer_ratio()
        if mode == "align_corners":
            return Positions(0, old - 1, max_dim(new - 1, 1))
        firsts = {
            "asymmetric": 0,
            "half_pixel": down - up,
            "half_pixel_symmetric": (old - 1) * up - (new - 1) * down,
            "pytorch_half_pixel": (down - up) * min_dim(new - 1, 1),
            "tf_half_pixel_for_nn": down,
        }
        if mode not in firsts:
            raise ValueError(f"{mode!r} is not a coordinate_transformation_mode")
        return Positions(firsts[mode], 2 * down, 2 * up)

    @staticmethod
    def cropped(old: int, new: int, start: float, end: float) -> Positions:
        low, high = (intended(share) * (old - 1) for share in (start, end))
        first, step = (low, (high - low) / (new - 1)) if new > 1 else ((low + high) / 2, low)
        divisor = math.lcm(first.denominator, step.denominator)
        return Positions(int(first * divisor), int(step * divisor), divisor)

    def rounded(self, mode: str, shrinks: bool) -> Positions:
        """Moved so that rounding down gives what the nearest_mode asks for."""
        shifts = {
            "floor": 0,
            "ceil": self.divisor - 1,
            "round_prefer_floor": (self.divisor - 1) // 2,
            "round_prefer_ceil": self.divisor // 2,
            "simple": self.divisor - 1 if shrinks else 0,  # the rule of version 10
        }
        if mode not in shifts:
            raise ValueError(f"{mode!r} is not a nearest_mode")
        return replace(self, first=self.first + shifts[mode])
