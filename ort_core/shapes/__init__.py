"""Symbolic shape inference. Ops with no rule here are inferred by onnx."""

from ort_core.shapes import (
    contrib_rules,
    indexing_rules,
    layout_rules,
    math_rules,
    ml_rules,
    network_rules,
    quantization_rules,
    temporal_rules,
)

__all__ = [
    "contrib_rules",
    "indexing_rules",
    "layout_rules",
    "math_rules",
    "ml_rules",
    "network_rules",
    "quantization_rules",
    "temporal_rules",
]
