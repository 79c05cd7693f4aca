"""What `ort quantize` should write for the HTP."""

from __future__ import annotations

import numpy as np

from ort_core.provider import Unsupported
from ort_core.provider.qdq import QuantizationRules
from ort_qnn.network.ops import Op, Tensor
from ort_qnn.provider import QnnProvider

# Quotients, roots, powers and exponentials are left out: their ranges suit floats better.
_OPS = (
    *("Conv", "ConvTranspose", "Gemm", "MatMul"),
    *("Abs", "Add", "Max", "Min", "Mul", "Neg", "Sub", "Where"),
    *("Clip", "Elu", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "PRelu", "Relu"),
    *("Sigmoid", "Softmax", "Tanh"),
    *("BatchNormalization", "InstanceNormalization", "LayerNormalization", "RMSNormalization"),
    *("AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool"),
    *("ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum"),
    *("Concat", "DepthToSpace", "Expand", "Flatten", "Gather", "Pad", "Reshape", "Resize"),
    *("Slice", "SpaceToDepth", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"),
)


def rules_for(provider: QnnProvider) -> QuantizationRules:
    """With finer scales than these, the builders would move a 16-bit unit to float."""
    return QuantizationRules(
        _OPS,
        activation_types=("uint8", "uint16") if provider.is_htp else ("uint8",),
        weight_bits=(8, 4) if provider.is_htp else (8,),
        has_floats=not provider.is_htp or _has_16_bit_floats(provider),
        fixed_encodings={("Sigmoid", "uint16"): (2**-16, 0), ("Tanh", "uint16"): (2**-15, 1 << 15)},
        smallest_scale={"uint16": 2**-18},
        smallest_multiplier={"uint16": 2**-23},
    )


def _has_16_bit_floats(provider: QnnProvider) -> bool:
    a, b, y = (Tensor(np.dtype(np.float16), (1, 8)) for _ in range(3))
    try:
        provider.validator.check(Op("ElementWiseAdd", (a, b), (y,)))
    except Unsupported:
        return False
    return True
