"""Graph rewrites that a provider may ask for. This imports onnx, so import it when compiling."""

from ort_core.passes.builder import GraphBuilder, Policy
from ort_core.passes.decompositions import decompositions
from ort_core.passes.expansion import expand
from ort_core.passes.simplify import Speculation, free_inputs, simplify, specialize, speculate

__all__ = [
    "GraphBuilder",
    "Policy",
    "Speculation",
    "decompositions",
    "expand",
    "free_inputs",
    "simplify",
    "specialize",
    "speculate",
]
