"""A node as the simpler ones that define it. This imports onnx, so import it when compiling."""

from ort_core.passes.expansion import expand

__all__ = ["expand"]
