"""The numeric ops of ai.onnx.ml."""

from ort_core.passes.decompositions.ml import features, linear, trees

__all__ = ["features", "linear", "trees"]
