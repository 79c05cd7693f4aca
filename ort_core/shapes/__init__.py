"""Symbolic shape inference. Ops with no rule here are inferred by onnx."""

from ort_core.shapes import layout_rules, math_rules, network_rules

__all__ = ["layout_rules", "math_rules", "network_rules"]
