"""Quantization nodes that are part of no unit, and the weights and biases of those that are."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ort_core.provider import Unsupported
from ort_core.provider.qdq import Quantization
from ort_qnn.builders.registry import MICROSOFT, ops
from ort_qnn.network.dtypes import FLOAT32, INT32
from ort_qnn.network.emitter import Emitter
from ort_qnn.network.ops import Tensor

_MIDDLE = 1 << 15


@ops.lowering("QuantizeLinear", "DequantizeLinear", domain=MICROSOFT)
@ops.lowering("QuantizeLinear", "DequantizeLinear", "Identity")
def identity(g: Emitter, x: Tensor, *_: Tensor | None) -> Tensor:
    """Every result is brought to the type and encoding of its value, which is all that these do."""
    return x


def as_weights(g: Emitter, x: Tensor) -> Tensor:
    """The HTP takes a 16-bit second operand only with its zero in the middle."""
    if x.encoding is None or x.encoding.axis is not None or x.dtype != np.uint16:
        return x
    zero_point = int(x.encoding.zero_point)
    widening = max(zero_point / _MIDDLE, (2 * _MIDDLE - 1 - zero_point) / (_MIDDLE - 1))
    scale = np.asarray(x.encoding.scale * widening, x.encoding.scale.dtype)
    return g.quantize(x, Quantization(scale, np.array(_MIDDLE, x.dtype)))


def as_factor(g: Emitter, weights: Tensor, x: Tensor) -> Tensor:
    """Weights to multiply `x` by. If that has 16 bits, the HTP rounds 8-bit weights anew whose zero
    is not in the middle. They are widened instead, except on V68, which has no such products.
    """
    encoding = weights.encoding
    if not (encoding and encoding.axis is None and x.has_16_bit_steps and g.has_16_bit_floats):
        return as_weights(g, weights)
    if weights.has_16_bit_steps or encoding.zero_point == (weights.dtype == np.uint8) * 128:
        return as_weights(g, weights)
    return g.quantize(weights, Quantization(encoding.scale / 128, np.array(_MIDDLE, np.uint16)))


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
    return g.binary("Multiply", x, factor)
