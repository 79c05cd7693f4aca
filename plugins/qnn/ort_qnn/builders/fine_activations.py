"""Activations on 16-bit integers for which the HTP's own op is several steps off.

Its products, sums and Sigmoid are right to a step or two, so these are spelled with them.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ort_core.provider import Array, Unsupported
from ort_core.provider.qdq import Quantization
from ort_qnn.network.dtypes import FLOAT32
from ort_qnn.network.emitter import Emitter
from ort_qnn.network.ops import Tensor

_GELU_ERROR = 2**-11  # of the HTP's op, whatever the range
# Gelu is x times the sigmoid of an odd polynomial. For Erf these are a minimax fit, 2.6e-5 off.
_GELU_LOGITS = {
    "none": (1.59501577, 7.40112945e-2, -7.03033963e-4),
    "tanh": (math.sqrt(8 / math.pi), 0.044715 * math.sqrt(8 / math.pi)),
}
_GELU_REACH = 5  # beyond it that sigmoid is 0 or 1
_OPERATIONS = {"Add": np.add, "Multiply": np.multiply}


def needs_finer_gelu(x: Tensor, out: Quantization) -> bool:
    """The HTP's op also leaves 2 ** -12 of a negative input, which shows if they are large."""
    if not (x.encoding and x.has_16_bit_steps):
        return False
    return bool(out.scale < _GELU_ERROR or x.encoding.zero_point > 7 / 8 * 2**16)


def gelu_by_sigmoid(g: Emitter, x: Tensor, approximate: str) -> Tensor:
    *others, last = _GELU_LOGITS[approximate]
    factor = math.copysign(abs(last) ** (1 / (2 * len(others) + 1)), last)  # so `last` becomes 1
    v = _Step(g, x, np.linspace(-_GELU_REACH, _GELU_REACH, 201)).then("Multiply", factor)
    total = square = v.then("Multiply", v)
    for power, coefficient in reversed(list(enumerate(others))):
        total = total.then("Add", coefficient / factor ** (2 * power + 1))
        total = total.then("Multiply", square if power else v)
    gate = g.emit("Sigmoid", [total.tensor], _spanning(x, 0, 1 - 2**-16))
    return g.binary("Multiply", x, gate)


def hard_sigmoid_by_saturation(g: Emitter, x: Tensor, alpha: float, beta: float) -> Tensor:
    if not (alpha and 0 < beta < 1):
        raise Unsupported("the HTP's 16-bit HardSigmoid is not accurate")
    line = _Step(g, x, np.array([-beta, 1 - beta]) / alpha).then("Multiply", alpha).tensor
    return g.binary("Add", line, g.weights(beta, like=x))


@dataclass(frozen=True)
class _Step:
    """A value between two ops. Its encoding spans `samples` and 0, and the rest saturates."""

    g: Emitter
    tensor: Tensor
    samples: Array

    def then(self, name: str, other: _Step | float) -> _Step:
        g, x = self.g, self.tensor
        if not isinstance(other, _Step):
            other = _Step(g, g.weights(other, like=x), np.array(other))
        samples = _OPERATIONS[name](self.samples, other.samples)
        result = _spanning(x, samples.min(initial=0), samples.max(initial=0))
        return _Step(g, g.emit(f"ElementWise{name}", [x, other.tensor], result), samples)


def _spanning(like: Tensor, low: float, high: float) -> Tensor:
    scale = (high - low) / np.iinfo(like.dtype).max
    encoding = Quantization(np.array(scale, FLOAT32), np.array(round(-low / scale), like.dtype))
    return Tensor(like.dtype, like.shape, encoding)
