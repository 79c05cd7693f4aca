"""Ops written in terms of simpler ones, for any provider that refuses them whole."""

from ort_core.passes.decompositions import (
    activations,
    adopted,
    attention,
    gated,
    matrices,
    ml,
    normalizations,
    quantized,
    quantized_products,
    rotary,
)
from ort_core.passes.decompositions.table import decompositions

__all__ = [
    "activations",
    "adopted",
    "attention",
    "decompositions",
    "gated",
    "matrices",
    "ml",
    "normalizations",
    "quantized",
    "quantized_products",
    "rotary",
]
