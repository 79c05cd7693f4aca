"""ONNX ops as QNN ops. Each module here registers its builders as it is imported."""

from importlib import import_module
from pkgutil import iter_modules

from ort_qnn.builders.registry import ops

for module in iter_modules(__path__):
    import_module(f"{__name__}.{module.name}")

__all__ = ["ops"]
