"""Array kernels for the parts of ai.onnx.ml that have no decomposition."""

from ort_cpu.array.ml import coupling, encoders, maps, trees

__all__ = ["coupling", "encoders", "maps", "trees"]
