"""For a vendor whose compiler reads ONNX. This imports onnx, so import it when compiling."""

from ort_core.context.export import to_model

__all__ = ["to_model"]
