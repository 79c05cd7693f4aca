"""Quantization nodes that are part of no unit, and the weights and biases of those that are."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ort_core.provider import Unsupported
from ort_core.provider.qdq import Quantization
from ort_qnn.builders.registry import MICROSOFT, ops
from ort_qnn.network.emitter import FLOAT32, INT32, Emitter
from ort_qnn.network.ops import Tensor


@ops.lowering("QuantizeLinear", "DequantizeLinear", domain=MICROSOFT)
@ops.lowering("QuantizeLinear", "DequantizeLinear", "Identity")
def identity(g: Emitter, x: Tensor, *_: Tensor | None) -> Tensor:
    """Every result is brought to the type and encoding of its value, which is all that these do."""
    return x


def bias_for(g: Emitter, x: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
    """A bias as the library adds it: in the units of the products, whatever scale it was given."""
    if x.encoding is None:
        return bias
    if weights.encoding is None:
        raise Unsupported("its input is quantized and its weights are not")
    scale = np.asarray(x.encoding.scale.astype(FLOAT32) * weights.encoding.scale.astype(FLOAT32))
    wanted = Quantization(scale, np.zeros(scale.shape, INT32), 0 if scale.ndim else None)
    if bias.encoding != wanted and np.any(abs(bias.array / scale) >= 2**31):
        raise Unsupported("its bias does not fit 32 bits in the units of its products")
    return g.quantize(bias, wanted)


def scaled(g: Emitter, x: Tensor, factor: float) -> Tensor:
    """`x * factor`. For a constant that costs nothing in a run."""
    if factor == 1:
        return x
    if x.data is not None and x.encoding and factor > 0:
        scale = np.asarray(x.encoding.scale * np.float32(factor))
        return Tensor.of(x.data, replace(x.encoding, scale=scale))
    if x.data is not None and x.encoding is None and x.is_real:
        return Tensor.of(x.data * x.dtype.type(factor))
    if not x.is_real and factor != int(factor):
        raise Unsupported(f"QNN cannot scale integers by {factor}")
    return g.binary("Multiply", x, factor)
