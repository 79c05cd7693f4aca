"""Element-wise ops."""

from __future__ import annotations

from functools import partial, reduce

import numpy as np

from ort_core.provider import Node, Unsupported
from ort_core.provider.qdq import Quantization
from ort_qnn.builders.registry import MICROSOFT, ops
from ort_qnn.network.assembly import device_dtype, whole_numbers
from ort_qnn.network.emitter import BOOL, FLOAT32, Emitter
from ort_qnn.network.ops import Tensor

_UNARY = {
    **{name: f"ElementWise{name}" for name in ("Abs", "Atan", "Ceil", "Cos", "Exp")},
    **{
        name: f"ElementWise{name}"
        for name in ("Floor", "Log", "Neg", "Not", "Round", "Sign", "Sin")
    },
    **{name: name for name in ("Relu",)},
    "Sqrt": "ElementWiseSquareRoot",
}
_BINARY = {
    "Add": "Add",
    "And": "And",
    "Div": "Divide",
    "Mul": "Multiply",
    "Or": "Or",
    "Sub": "Subtract",
    "Xor": "Xor",
}
_VARIADIC = {"Max": "Maximum", "Min": "Minimum", "Sum": "Add"}
_COMPARISONS = {
    "Equal": "Equal",
    "Greater": "Greater",
    "GreaterOrEqual": "GreaterEqual",
    "Less": "Less",
    "LessOrEqual": "LessEqual",
}
_HARD_SIGMOID = 2  # an operation of ElementWiseNeuron


def _refuse_16_bits(x: Tensor, applies: bool = True) -> None:
    if applies and x.encoding and x.dtype.itemsize == 2:
        raise Unsupported("the HTP's 16-bit form of this op is not accurate")


@ops.lowering(*_UNARY)
def unary(g: Emitter, x: Tensor, *, node: Node) -> Tensor:
    _refuse_16_bits(x, node.op_type == "Log")
    return g.compute(_UNARY[node.op_type], [x], x.shape)


@ops.lowering(*_BINARY, since=7)
def binary(g: Emitter, a: Tensor, b: Tensor, *, node: Node) -> Tensor:
    return g.binary(_BINARY[node.op_type], a, b)


@ops.lowering(*_VARIADIC)
def variadic(g: Emitter, *operands: Tensor, node: Node) -> Tensor:
    if node.op_type != "Sum":  # the HTP drops Max(x, x) together with its rescaling
        operands = tuple(dict.fromkeys(operands))
    return reduce(partial(g.binary, _VARIADIC[node.op_type]), operands)


@ops.lowering(*_COMPARISONS, since=7)
def comparison(g: Emitter, a: Tensor, b: Tensor, *, node: Node) -> Tensor:
    return g.compare(_COMPARISONS[node.op_type], a, b)


@ops.lowering("Mean")
def mean(g: Emitter, *operands: Tensor) -> Tensor:
    return g.binary("Multiply", reduce(partial(g.binary, "Add"), operands), 1 / len(operands))


@ops.lowering("Pow", since=7)
def power(g: Emitter, x: Tensor, exponent: Tensor) -> Tensor:
    if exponent.data is not None and exponent.size == 1 and exponent.array.item() == 2:
        return g.binary("Multiply", x, x)
    if not x.is_real:
        raise Unsupported("QNN has no exact powers of integers")
    return g.binary("Power", x, exponent if exponent.encoding else g.cast(exponent, x.dtype))


@ops.lowering("Mod")
def modulo(g: Emitter, a: Tensor, b: Tensor, *, fmod: int) -> Tensor:
    if not (fmod or a.is_real):
        return g.binary("Mod", a, b)
    quotient = g.binary("Divide", a, b)
    if a.is_real:
        quotient = _truncated(g, quotient) if fmod else g.unary("Floor", quotient)
    return g.binary("Subtract", a, g.binary("Multiply", quotient, b))


def _truncated(g: Emitter, x: Tensor) -> Tensor:
    return g.select(g.compare("Less", x, 0), g.unary("Ceil", x), g.unary("Floor", x))


@ops.lowering("Asin")
def arcsine(g: Emitter, x: Tensor) -> Tensor:
    """The HTP has this op only for quantized values. Floats go by the half-angle formula."""
    if x.encoding:
        return g.unary("Asin", x)
    square = g.binary("Multiply", g.binary("Subtract", g.constant(1, x), x), g.binary("Add", x, 1))
    half = g.unary("Atan", g.binary("Divide", x, g.binary("Add", g.unary("SquareRoot", square), 1)))
    return g.binary("Add", half, half)


@ops.lowering("Sigmoid", "Tanh")
def squash(g: Emitter, x: Tensor, *, node: Node) -> Tensor:
    """With 16 bits the HTP writes only one encoding, which spans the function's range."""
    if x.encoding is None or x.dtype != np.uint16:
        return g.compute(node.op_type, [x], x.shape)
    steps, zero_point = (1 << 15, 1 << 15) if node.op_type == "Tanh" else (1 << 16, 0)
    encoding = Quantization(np.array(1 / steps, FLOAT32), np.array(zero_point, x.dtype))
    return g.emit(node.op_type, [x], Tensor(x.dtype, x.shape, encoding))


@ops.lowering("Reciprocal")
def reciprocal(g: Emitter, x: Tensor) -> Tensor:
    return g.binary("Divide", g.weights(1, like=x), x)


@ops.lowering("Tan")
def tangent(g: Emitter, x: Tensor) -> Tensor:
    return g.binary("Divide", g.unary("Sin", x), g.unary("Cos", x))


@ops.lowering("IsNaN")
def is_nan(g: Emitter, x: Tensor) -> Tensor:
    return g.emit("IsNan", [x], Tensor(BOOL, x.shape))


@ops.lowering("Where")
def where(g: Emitter, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return g.select(condition, a, b)


@ops.lowering("Cast", "CastLike", since=6)
def cast(g: Emitter, x: Tensor, *_: Tensor, node: Node) -> Tensor:
    """The HTP's own Cast may round where ONNX truncates, and takes plain bytes for booleans."""
    dtype = device_dtype(node.output.dtype)
    if g.result_encoding or x.encoding not in (None, whole_numbers(x.dtype)):
        raise Unsupported("QNN's Cast ignores quantization")
    if whole_numbers(dtype):
        if x.dtype.kind in "iu" and not np.can_cast(x.dtype, dtype):
            raise Unsupported(f"QNN saturates where a Cast to {dtype} wraps around")
    elif x.dtype == dtype:
        return x
    x = g.dequantize(x, FLOAT32)
    if dtype == BOOL:
        return g.compare("NotEqual", x, 0)
    if dtype.kind in "iu" and x.is_real:
        x = _truncated(g, x)
    if encoding := whole_numbers(dtype):
        return g.quantize(g.cast(x, FLOAT32), encoding)
    return g.cast(x, dtype)


@ops.lowering("Clip", since=11)
def clip(g: Emitter, x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    if x.is_real and all(bound is None or bound.data is not None for bound in (low, high)):
        largest = float(np.finfo(FLOAT32 if x.encoding else x.dtype).max)
        top = min(float(high.array.item()), largest) if high else largest
        bottom = max(float(low.array.item()), -largest) if low else -largest
        if bottom < top:
            return g.compute("ReluMinMax", [x], x.shape, min_value=bottom, max_value=top)
    x = g.binary("Maximum", x, low) if low else x
    return g.binary("Minimum", x, high) if high else x


@ops.lowering("Elu")
def elu(g: Emitter, x: Tensor, *, alpha: float) -> Tensor:
    return g.compute("Elu", [x], x.shape, alpha=alpha)


@ops.lowering("Gelu", domain=MICROSOFT)
@ops.lowering("Gelu")
def gelu(g: Emitter, x: Tensor, *, approximate: str = "none") -> Tensor:
    if approximate != "none":
        raise Unsupported("QNN's Gelu is not the tanh form")
    return g.compute("Gelu", [x], x.shape)


@ops.lowering("HardSwish")
def hard_swish(g: Emitter, x: Tensor) -> Tensor:
    if (out := g.result_encoding) and out.dequantize(np.array(np.iinfo(out.dtype).max)) < 1.5:
        raise Unsupported("after a convolution the HTP gets it wrong for so small a range")
    return g.compute("HardSwish", [x], x.shape)


@ops.lowering("HardSigmoid")
def hard_sigmoid(g: Emitter, x: Tensor, *, alpha: float, beta: float) -> Tensor:
    _refuse_16_bits(x)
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
    if len(varying) > 1 or not x.is_real:
        return g.select(g.compare("Less", x, 0), g.binary("Multiply", x, slope), x)
    axis = varying[0] if varying else -1
    x = g.move_axis(g.with_rank(x, 1), axis, -1) if varying else x
    y = g.compute("Prelu", [x, g.reshape(slope, [slope.size])], x.shape)
    return g.move_axis(y, -1, axis) if varying else y


@ops.lowering("ThresholdedRelu")
def thresholded_relu(g: Emitter, x: Tensor, *, alpha: float) -> Tensor:
    return g.select(g.compare("Greater", x, alpha), x, 0)
