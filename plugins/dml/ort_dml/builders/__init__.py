"""ONNX's ops as DirectML's operators. Importing a module here registers its builders."""

from ort_dml.builders import (  # noqa: F401
    attention,
    block_weights,
    convolution,
    elementwise,
    indexing,
    layout,
    matrices,
    normalization,
    pooling,
    qdq,
    quantization,
    recurrent,
    reductions,
    resize,
    sampling,
    scattering,
    signals,
)
from ort_dml.builders.registry import builders

__all__ = ["builders"]
