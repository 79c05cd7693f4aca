"""Ops written in terms of simpler ones, for any provider that refuses them whole."""

from ort_core.passes.decompositions import (
    activations,
    adopted,
    attention,
    branches,
    gated,
    layout,
    matrices,
    ml,
    normalizations,
    quantized,
    quantized_products,
    ragged,
    rotary,
    routing,
)
from ort_core.passes.decompositions.table import decompositions

__all__ = [
    "activations",
    "adopted",
    "attention",
    "branches",
    "decompositions",
    "gated",
    "layout",
    "matrices",
    "ml",
    "normalizations",
    "quantized",
    "quantized_products",
    "ragged",
    "rotary",
    "routing",
]
