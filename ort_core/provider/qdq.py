"""QDQ units, for providers that run quantized ops on integers."""

from ort_core.passes.qdq import (
    QDQ_DOMAIN,
    QdqUnit,
    Quantization,
    is_dequantize,
    is_quantize,
    qdq_units,
    separate_dequantizers,
)

__all__ = [
    "QDQ_DOMAIN",
    "QdqUnit",
    "Quantization",
    "is_dequantize",
    "is_quantize",
    "qdq_units",
    "separate_dequantizers",
]
