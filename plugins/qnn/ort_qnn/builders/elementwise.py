"""Element-wise arithmetic, logic and casts."""

from __future__ import annotations

from dataclasses import replace
from functools import partial, reduce

import numpy as np

from ort_core.provider import Node, Unsupported
from ort_qnn.builders.registry import ops
from ort_qnn.network.dtypes import BOOL, FLOAT32, device_dtype, whole_numbers
from ort_qnn.network.emitter import Emitter
from ort_qnn.network.ops import Tensor

_ROUNDINGS = ("Ceil", "Floor", "Round", "Sign")
_FUNCTIONS = ("Abs", "Atan", "Cos", "Exp", "Log", "Neg", "Not", "Sin")
_UNARY = {name: name for name in _ROUNDINGS + _FUNCTIONS} | {"Sqrt": "SquareRoot"}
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
_LARGEST = float(np.finfo(np.float16).max)


@ops.lowering(*_UNARY)
def unary(g: Emitter, x: Tensor, *, node: Node) -> Tensor:
    if node.op_type == "Log" and x.has_16_bit_steps:
        raise Unsupported("the HTP's 16-bit Log is not accurate")
    return g.unary(_UNARY[node.op_type], x)


@ops.lowering(*_BINARY, since=7)
def binary(g: Emitter, a: Tensor, b: Tensor, *, node: Node) -> Tensor:
    return g.binary(_BINARY[node.op_type], a, b)


@ops.lowering(*_VARIADIC)
def variadic(g: Emitter, *operands: Tensor, node: Node) -> Tensor:
    if node.op_type != "Sum":  # the HTP drops Max(x, x) together with its rescaling
        operands = tuple(dict.fromkeys(operands))
    return reduce(partial(g.binary, _VARIADIC[node.op_type]), operands)


@ops.lowering(*_COMPARISONS, since=7)
def comparison(g: Emitter, a: Tensor, b: Tensor, *, node: Node, backend: str) -> Tensor:
    if backend == "htp" and a is not b:
        a, b = _finite(g, a), _finite(g, b)
    return g.compare(_COMPARISONS[node.op_type], a, b)


def _finite(g: Emitter, x: Tensor) -> Tensor:
    """In a comparison the HTP takes any float beyond 16 bits' range for NaN, infinities too."""
    if x.dtype.kind != "f":
        return x
    if x.data is not None:
        return g.constant(x.data.clip(-_LARGEST, _LARGEST), like=x)
    return g.emit("ReluMinMax", [x], replace(x), min_value=-_LARGEST, max_value=_LARGEST)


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
