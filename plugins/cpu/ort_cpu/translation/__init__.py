"""From ONNX nodes to the few ops that the generated tier has. What cannot be translated stays on
the array tier, so a translation is also that tier's capability query.
"""

from ort_cpu.translation import (
    convolution,
    language,
    movement,
    products,
    quantization,
    recurrent,
    reductions,
    resampling,
    trees,
)

__all__ = [
    "convolution",
    "language",
    "movement",
    "products",
    "quantization",
    "recurrent",
    "reductions",
    "resampling",
    "trees",
]
