"""From ONNX nodes to the few ops that the generated tier has. What cannot be translated stays on
the array tier, so a translation is also that tier's capability query.
"""

from ort_cpu.translation import (
    convolution,
    einsum,
    indexing,
    language,
    movement,
    products,
    quantization,
    quantized_products,
    randomness,
    recurrent,
    reductions,
    resampling,
    rotary,
    sampling,
    selection,
    trees,
)

__all__ = [
    "convolution",
    "einsum",
    "indexing",
    "language",
    "movement",
    "products",
    "quantization",
    "quantized_products",
    "randomness",
    "recurrent",
    "reductions",
    "resampling",
    "rotary",
    "sampling",
    "selection",
    "trees",
]
