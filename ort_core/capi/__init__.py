"""The module paths from which onnxruntime's clients import its exceptions."""

from ort_core.capi import onnxruntime_pybind11_state

__all__ = ["onnxruntime_pybind11_state"]
