"""Element-wise arithmetic, logic and casts."""

from __future__ import annotations

from functools import partial, reduce

import numpy as np

from ort_core.provider import Node, Unsupported
from ort_qnn.builders.functions import divide
from ort_qnn.builders.movement import expanded
from ort_qnn.builders.registry import ops
from ort_qnn.network.dtypes import BOOL, FLOAT32, LARGEST, device_dtype, reach, whole_numbers
from ort_qnn.network.emitter import Emitter
from ort_qnn.network.ops import Tensor

_BINARY = {
    "Add": "Add",
    "And": "And",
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


@ops.lowering("Abs", "Ceil", "Floor", "Neg", "Not", "Round", "Sign")
def unary(g: Emitter, x: Tensor, *, node: Node) -> Tensor:
    return g.unary(node.op_type, x)


@ops.lowering("Atan", "Cos", "Sin")
def trigonometric(g: Emitter, x: Tensor, *, node: Node) -> Tensor:
    return g.bounded(f"ElementWise{node.op_type}", x, -2, 2)


@ops.lowering(*_BINARY, since=7)
def binary(g: Emitter, a: Tensor, b: Tensor, *, node: Node) -> Tensor:
    return _combined(g, _BINARY[node.op_type], a, b)


def _combined(g: Emitter, name: str, a: Tensor, b: Tensor) -> Tensor:
    """The HTP drops a quantized sum with zeros together with its rescaling."""
    if name in ("Add", "Subtract") and g.result_encoding:
        for x, other in ((a, b), (b, a))[: 1 + (name == "Add")]:
            if x.encoding and other.data is not None and not other.array.any():
                return expanded(g, x, np.broadcast_shapes(a.shape, b.shape))
    return g.binary(name, a, b)


@ops.lowering(*_VARIADIC)
def variadic(g: Emitter, *operands: Tensor, node: Node) -> Tensor:
    if node.op_type != "Sum":  # the HTP drops Max(x, x) together with its rescaling
        operands = tuple(dict.fromkeys(operands))
    return reduce(partial(_combined, g, _VARIADIC[node.op_type]), operands)


@ops.lowering(*_COMPARISONS, since=7)
def comparison(g: Emitter, a: Tensor, b: Tensor, *, node: Node) -> Tensor:
    if a.encoding != b.encoding:
        raise Unsupported("the HTP rounds one side of a comparison to the steps of the other")
    if g.is_half(a) and a is not b:
        a, b = _finite(g, a), _finite(g, b)
    return g.compare(_COMPARISONS[node.op_type], a, b)


def _finite(g: Emitter, x: Tensor) -> Tensor:
    """In a comparison the HTP takes any float beyond 16 bits' range for NaN, infinities too."""
    if x.data is not None:
        return g.constant(x.data.clip(-LARGEST, LARGEST), like=x)
    return g.clipped(x, -LARGEST, LARGEST)


@ops.lowering("Mean")
def mean(g: Emitter, *operands: Tensor) -> Tensor:
    shares = [g.binary("Multiply", x, 1 / len(operands)) for x in operands]
    return reduce(partial(g.binary, "Add"), shares)


@ops.lowering("Mod")
def modulo(g: Emitter, a: Tensor, b: Tensor, *, fmod: int) -> Tensor:
    if not (fmod or a.is_real):
        return g.binary("Mod", a, b)
    quotient = divide(g, a, b)
    if a.is_real:
        quotient = _truncated(g, quotient) if fmod else g.unary("Floor", quotient)
    y = g.binary("Subtract", a, g.binary("Multiply", quotient, b))
    if not g.is_half(y):
        return y
    size = g.unary("Abs", b)  # past it the quotient overflowed, and `a` has no bit as small as `b`
    y = g.select(g.compare("Greater", g.unary("Abs", y), size), g.constant(0, y), y)
    return g.select(g.compare("Greater", size, 0), y, np.inf)


def _truncated(g: Emitter, x: Tensor) -> Tensor:
    return g.select(g.compare("Less", x, 0), g.unary("Ceil", x), g.unary("Floor", x))


@ops.lowering("Asin")
def arcsine(g: Emitter, x: Tensor) -> Tensor:
    """The HTP has this op only for quantized values. Floats go by the half-angle formula."""
    if x.encoding and reach(x.encoding) <= 1 + x.encoding.scale:
        return g.unary("Asin", x)
    square = g.binary("Multiply", g.binary("Subtract", g.constant(1, x), x), g.binary("Add", x, 1))
    half = g.unary("Atan", g.binary("Divide", x, g.binary("Add", g.unary("SquareRoot", square), 1)))
    is_defined = g.compare("LessEqual", g.unary("Abs", x), 1)
    return g.select(is_defined, g.binary("Add", half, half), np.inf)


@ops.lowering("Tan")
def tangent(g: Emitter, x: Tensor) -> Tensor:
    return g.binary("Divide", g.unary("Sin", x), g.unary("Cos", x))


@ops.lowering("IsNaN")
def is_nan(g: Emitter, x: Tensor) -> Tensor:
    return g.emit("IsNan", [x], Tensor(BOOL, x.shape))


@ops.lowering("IsInf")
def is_infinite(g: Emitter, x: Tensor, *, detect_negative: int, detect_positive: int) -> Tensor:
    """To the HTP an infinity is NaN, which cannot otherwise get there."""
    if not g.is_half(x) or x.dtype != FLOAT32:
        raise Unsupported("QNN tells infinities only on the HTP, and in float32")
    wanted = g.clipped(x, -1.0 * bool(detect_negative), 1.0 * bool(detect_positive))
    return g.binary("And", is_nan(g, x), g.compare("NotEqual", wanted, 0))


@ops.lowering("Where")
def where(g: Emitter, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return g.select(condition, a, b)


@ops.lowering("Cast", "CastLike", since=6)
def cast(g: Emitter, x: Tensor, *_: Tensor, node: Node) -> Tensor:
    """The HTP's own Cast may round where ONNX truncates, and takes plain bytes for booleans."""
    source, target = node.input(0).dtype, node.output.dtype
    dtype = device_dtype(target)
    if g.result_encoding or x.encoding not in (None, whole_numbers(source)):
        raise Unsupported("QNN's Cast ignores quantization")
    if whole_numbers(dtype):
        if source.kind in "iu" and not np.can_cast(source, target):
            raise Unsupported(f"QNN saturates where a Cast to {target} wraps around")
    elif x.dtype == dtype:
        return x
    elif x.has_16_bit_steps and dtype.kind in "iu" and g.has_16_bit_floats:
        raise Unsupported(f"the HTP widens {source} through 16-bit floats, which is not exact")
    x = g.dequantize(x, FLOAT32)
    if dtype == BOOL:
        return g.compare("NotEqual", x, 0)
    if dtype.kind in "iu" and x.is_real:
        x = _truncated(g, x)
    if encoding := whole_numbers(target):
        return g.quantize(g.cast(x, FLOAT32), encoding)
    return g.cast(x, dtype)
