"""Ops written in terms of simpler ones, for any provider that refuses them whole."""

from ort_core.passes.decompositions import (
    activations,
    adopted,
    attention,
    block_weights,
    branches,
    einsum,
    gated,
    grouped_attention,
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
    "block_weights",
    "branches",
    "decompositions",
    "einsum",
    "gated",
    "grouped_attention",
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
