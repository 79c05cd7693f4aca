"""ONNX ops as QNN ops. Importing a module registers its builders."""

from ort_qnn.builders import (
    convolution,
    einsum,
    elementwise,
    indexing,
    matrices,
    movement,
    normalization,
    padding,
    quantization,
    recurrent,
    reductions,
    resizing,
    sampling,
)
from ort_qnn.builders.registry import ops

__all__ = [
    "convolution",
    "einsum",
    "elementwise",
    "indexing",
    "matrices",
    "movement",
    "normalization",
    "ops",
    "padding",
    "quantization",
    "recurrent",
    "reductions",
    "resizing",
    "sampling",
]
