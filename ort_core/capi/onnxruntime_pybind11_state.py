"""Where onnxruntime keeps its exceptions and options."""

from ort_core.public import *  # noqa: F403
