"""ONNX's backend API, under the names and import paths that it has in onnxruntime."""

from ort_core.backend import backend, backend_rep
from ort_core.backend.backend import is_compatible, prepare, run, supports_device

__all__ = ["backend", "backend_rep", "is_compatible", "prepare", "run", "supports_device"]
