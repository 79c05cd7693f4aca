"""Weights of a few bits with a float scale for each block, by which the HTP multiplies floats."""

from __future__ import annotations

from dataclasses import dataclass, field

from ort_core.provider.qdq import Quantization


@dataclass(frozen=True, eq=False)
class FloatBlocks(Quantization):
    """Signed weights, in blocks along `axis`. `scale` and `zero_point` are floats, and have the
    shape [channels, blocks] whatever the weights' own layout.
    """

    bits: int = field(kw_only=True)
