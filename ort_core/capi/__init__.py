"""The module paths from which onnxruntime's clients import its exceptions and classes."""

import sys

from ort_core.capi import onnxruntime_pybind11_state

for _name in "_pybind_state", "onnxruntime_inference_collection":
    globals()[_name] = sys.modules[f"{__name__}.{_name}"] = onnxruntime_pybind11_state

__all__ = ["onnxruntime_pybind11_state"]
