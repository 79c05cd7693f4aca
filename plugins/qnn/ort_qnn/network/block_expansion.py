"""QNN's low-power block quantization of a weight matrix."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from ort_core.provider import Array
from ort_core.provider.qdq import Quantization


@dataclass(frozen=True, eq=False)
class BlockExpansion(Quantization):
    """4-bit weights, with a float scale for each channel along `axis` and a small integer factor
    for each block of a channel. `factors` has the shape [channels, blocks].
    """

    factors: Array = field(kw_only=True)

    def dequantize(self, integers: Array) -> Array:
        assert self.axis is not None
        spread = self.factors.repeat(integers.shape[1 - self.axis] // self.factors.shape[1], 1)
        return super().dequantize(integers.astype(np.int16) * (spread.T if self.axis else spread))
