"""From the generated tier's ops to steps: layouts, blocking, packed weights and the arena."""

from ort_cpu.lowering import (
    attention,
    blocks,
    convolution,
    indexing,
    movement,
    products,
    sequences,
    stencils,
    trees,
    winograd,
)

__all__ = [
    "attention",
    "blocks",
    "convolution",
    "indexing",
    "movement",
    "products",
    "sequences",
    "stencils",
    "trees",
    "winograd",
]
