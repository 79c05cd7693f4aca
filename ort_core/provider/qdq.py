"""QDQ units and weights in blocks, for providers that run quantized ops on integers."""

from ort_core.passes.qdq import (
    QDQ_DOMAIN,
    QdqUnit,
    Quantization,
    Quantized,
    integers_behind,
    is_dequantize,
    is_quantize,
    qdq_domain,
    qdq_units,
    weight_units,
    with_shared_dequantizers,
)
from ort_core.plugins.quantization import QuantizationRules
from ort_core.shapes.blocks import BlockWeights, block_weights, unpack_bits

__all__ = [
    "QDQ_DOMAIN",
    "BlockWeights",
    "QdqUnit",
    "Quantization",
    "QuantizationRules",
    "Quantized",
    "block_weights",
    "integers_behind",
    "is_dequantize",
    "is_quantize",
    "qdq_domain",
    "qdq_units",
    "unpack_bits",
    "weight_units",
    "with_shared_dequantizers",
]
