"""Random numbers come from the host. The HTP's own are bytes that repeat in every run."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ort_core.provider import Array

_BELOW_ONE = 1 - 2**-11  # in 16 bits


@dataclass(frozen=True)
class Draw:
    """Gives standard normal numbers, or uniform ones below 1, anew at each call."""

    size: int
    is_normal: bool
    seed: float | None

    def __call__(self) -> Array:
        if self.is_normal:
            return self._generator.standard_normal(self.size, np.float32)
        return np.minimum(self._generator.random(self.size, np.float32), _BELOW_ONE)

    def __reduce__(self) -> tuple[Any, ...]:
        """Without its state, or each start from the cache would draw the same."""
        return Draw, (self.size, self.is_normal, self.seed)

    @cached_property
    def _generator(self) -> np.random.Generator:
        bits = None if self.seed is None else int(np.float32(self.seed).view(np.uint32))
        return np.random.default_rng(bits)
