"""Element-wise ops."""

from __future__ import annotations

from functools import partial, reduce

import numpy as np

from ort_core.provider import Node, Unsupported
from ort_qnn.builders.registry import MICROSOFT, ops
from ort_qnn.network.assembly import device_dtype
from ort_qnn.network.emitter import BOOL, FLOAT32, Emitter
from ort_qnn.network.ops import Tensor

_UNARY = {
    **{name: f"ElementWise{name}" for name in ("Abs", "Asin", "Atan", "Ceil", "Cos", "Exp")},
    **{
        name: f"ElementWise{name}"
        for name in ("Floor", "Log", "Neg", "Not", "Round", "Sign", "Sin")
    },
    **{name: name for name in ("HardSwish", "Relu", "Sigmoid", "Tanh")},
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


@ops.lowering(*_UNARY)
def unary(g: Emitter, x: Tensor, *, node: Node) -> Tensor:
    return g.compute(_UNARY[node.op_type], [x], x.shape)


@ops.lowering(*_BINARY, since=7)
def binary(g: Emitter, a: Tensor, b: Tensor, *, node: Node) -> Tensor:
    return g.binary(_BINARY[node.op_type], a, b)


@ops.lowering(*_VARIADIC)
def variadic(g: Emitter, *operands: Tensor, node: Node) -> Tensor:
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
    if fmod:  # the sign is the dividend's
        return g.binary(
            "Multiply", g.unary("Sign", a), _floor_mod(g, *(g.unary("Abs", x) for x in (a, b)))
        )
    return _floor_mod(g, a, b)


def _floor_mod(g: Emitter, a: Tensor, b: Tensor) -> Tensor:
    if not a.is_real:
        return g.binary("Mod", a, b)
    quotient = g.unary("Floor", g.binary("Divide", a, b))
    return g.binary("Subtract", a, g.binary("Multiply", quotient, b))


@ops.lowering("Reciprocal")
def reciprocal(g: Emitter, x: Tensor) -> Tensor:
    return g.binary("Divide", g.constant(1, x), x)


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
    dtype = device_dtype(node.output.dtype)
    if g.result_encoding:
        raise Unsupported("QNN's Cast ignores quantization")
    if dtype == BOOL and x.dtype != BOOL:
        return g.compare("NotEqual", x, 0)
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


@ops.lowering("HardSigmoid")
def hard_sigmoid(g: Emitter, x: Tensor, *, alpha: float, beta: float) -> Tensor:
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
