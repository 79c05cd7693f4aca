"""Activation functions."""

from __future__ import annotations

import math

import numpy as np

from ort_core.provider import Node, Unsupported
from ort_qnn.builders.fine_activations import (
    gelu_by_sigmoid,
    hard_sigmoid_by_saturation,
    needs_finer_gelu,
)
from ort_qnn.builders.functions import exponential
from ort_qnn.builders.registry import MICROSOFT, ops
from ort_qnn.network.dtypes import FLOAT32, reach
from ort_qnn.network.emitter import Emitter
from ort_qnn.network.ops import Tensor

_HARD_SIGMOID = 2  # an operation of ElementWiseNeuron


@ops.lowering("Relu")
def relu(g: Emitter, x: Tensor) -> Tensor:
    return g.compute("Relu", [x], x.shape)


@ops.lowering("Sigmoid", "Tanh")
def squash(g: Emitter, x: Tensor, *, node: Node) -> Tensor:
    """With 16 bits the HTP writes only one encoding, which spans the function's range."""
    is_small = g.result_encoding and reach(g.result_encoding) < 2**-4
    if node.op_type == "Tanh" and x.has_16_bit_steps and is_small:
        raise Unsupported("the HTP's 16-bit table is too coarse for so small a range")
    return g.bounded(node.op_type, x, -1 if node.op_type == "Tanh" else 0, 1)


@ops.lowering("Clip", since=11)
def clip(g: Emitter, x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    if x.is_real and all(bound is None or bound.data is not None for bound in (low, high)):
        largest = float(np.finfo(FLOAT32 if x.encoding else x.dtype).max)
        top = min(float(high.array.item()), largest) if high else largest
        bottom = max(float(low.array.item()), -largest) if low else -largest
        if bottom < top:
            return g.clipped(x, bottom, top)
    x = g.binary("Maximum", x, low) if low else x
    return g.binary("Minimum", x, high) if high else x


@ops.lowering("Elu")
def elu(g: Emitter, x: Tensor, *, alpha: float) -> Tensor:
    if alpha > 0:
        return g.compute("Elu", [x], x.shape, alpha=alpha)
    return _bent(g, x, x, alpha)


@ops.lowering("Celu")
def celu(g: Emitter, x: Tensor, *, alpha: float) -> Tensor:
    return _bent(g, x, g.binary("Multiply", x, 1 / alpha), alpha)


def _bent(g: Emitter, x: Tensor, exponent: Tensor, alpha: float) -> Tensor:
    """`x` where it is positive, and otherwise `alpha * (exp(exponent) - 1)`."""
    grown = exponential(g, g.binary("Add", exponent, math.log(abs(alpha) or 1e-30)))
    below = g.binary("Subtract", g.binary("Multiply", grown, math.copysign(1, alpha)), alpha)
    return g.select(g.compare("Greater", x, 0), x, below)


@ops.lowering("Gelu", domain=MICROSOFT)
@ops.lowering("Gelu")
def gelu(g: Emitter, x: Tensor, *, approximate: str = "none") -> Tensor:
    """The tanh form differs by 0.0005 at most, which is less than the error of the HTP's table."""
    if g.result_encoding and needs_finer_gelu(x, g.result_encoding):
        return gelu_by_sigmoid(g, x, approximate)
    if approximate != "none" and not (g.is_half(x) or x.encoding):
        raise Unsupported("QNN's Gelu is not the tanh form")
    return g.compute("Gelu", [x], x.shape)


@ops.lowering("HardSwish")
def hard_swish(g: Emitter, x: Tensor) -> Tensor:
    if _has_small_outputs(g):
        raise Unsupported("after a convolution the HTP gets it wrong for so small a range")
    return g.compute("HardSwish", [x], x.shape)


def _has_small_outputs(g: Emitter) -> bool:
    out = g.result_encoding
    return bool(out and out.dequantize(np.array(np.iinfo(out.dtype).max)) < 1.5)


@ops.lowering("HardSigmoid")
def hard_sigmoid(g: Emitter, x: Tensor, *, alpha: float, beta: float) -> Tensor:
    """In float the HTP's own op works in place, and twice on rows that a Resize has repeated."""
    if x.has_16_bit_steps:
        return hard_sigmoid_by_saturation(g, x, alpha, beta)
    if x.encoding is None:
        line = g.binary("Add", g.binary("Multiply", x, alpha), beta)
        return g.clipped(line, 0.0, 1.0)
    return g.compute(
        "ElementWiseNeuron", [x], x.shape, operation=_HARD_SIGMOID, alpha=alpha, beta=beta
    )


@ops.lowering("LeakyRelu")
def leaky_relu(g: Emitter, x: Tensor, *, alpha: float) -> Tensor:
    return g.compute("Prelu", [x, g.weights(np.array([alpha]), like=x)], x.shape)


@ops.lowering("PRelu", since=7)
def parametric_relu(g: Emitter, x: Tensor, slope: Tensor) -> Tensor:
    """The HTP takes one slope, or one for each index of the last axis."""
    varying = [axis for axis, size in enumerate(g.with_rank(slope, x.rank).shape) if size > 1]
    if slope.encoding and slope.data is None:
        raise Unsupported("the HTP can take a quantized slope that is no constant for 0")
    if len(varying) > 1 or not x.is_real:
        return g.select(g.compare("Less", x, 0), g.binary("Multiply", x, slope), x)
    axis = varying[0] if varying else -1
    x = g.move_axis(g.with_rank(x, 1), axis, -1) if varying else x
    y = g.compute("Prelu", [x, g.reshape(slope, [slope.size])], x.shape)
    return g.move_axis(y, -1, axis) if varying else y


@ops.lowering("ThresholdedRelu")
def thresholded_relu(g: Emitter, x: Tensor, *, alpha: float) -> Tensor:
    return g.select(g.compare("Greater", x, alpha), x, 0)
