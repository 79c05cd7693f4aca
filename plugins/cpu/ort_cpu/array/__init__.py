"""The array tier: one NumPy definition of each op, for every type."""

from ort_cpu.array import (
    activations,
    casts,
    contrib,
    convolution,
    elementwise,
    generators,
    indexing,
    layout,
    matrices,
    ml,
    normalization,
    pooling,
    quantization,
    reductions,
)
from ort_cpu.array.registry import ops

__all__ = [
    "activations",
    "casts",
    "contrib",
    "convolution",
    "elementwise",
    "generators",
    "indexing",
    "layout",
    "matrices",
    "ml",
    "normalization",
    "ops",
    "pooling",
    "quantization",
    "reductions",
]
