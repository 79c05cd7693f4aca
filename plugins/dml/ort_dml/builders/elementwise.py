"""Element-wise ops and activations."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce

from ort_core.provider import DType, Node, Unsupported
from ort_dml import operators as dml
from ort_dml.builders.registry import FLOATS, INTEGERS, MOVABLE, NUMBERS, lowers
from ort_dml.lowering.emitter import Emitter, constant
from ort_dml.tensors import BOOL, FLOAT32, INT32, UINT8, Tensor

Kind = Callable[..., dml.Operator]


def _map_directly(types: Sequence[DType], since: int = 1, **kinds: Kind) -> None:
    """Register ops whose inputs and attributes are those of one operator."""
    for op_type, kind in kinds.items():
        lowers(op_type, types=types, since=since)(partial(_direct, kind))


def _direct(kind: Kind, emitter: Emitter, *inputs: Tensor, node: Node) -> Tensor:
    fields = {name: value for name, value in node.attributes.items() if name != "consumed_inputs"}
    return emitter.map(kind, *inputs, dtype=node.output.dtype, **fields)


_map_directly(
    FLOATS,
    Acos=dml.ElementWiseAcos,
    Acosh=dml.ElementWiseAcosh,
    Asin=dml.ElementWiseAsin,
    Asinh=dml.ElementWiseAsinh,
    Atan=dml.ElementWiseAtan,
    Atanh=dml.ElementWiseAtanh,
    Ceil=dml.ElementWiseCeil,
    Celu=dml.ActivationCelu,
    Cos=dml.ElementWiseCos,
    Cosh=dml.ElementWiseCosh,
    Elu=dml.ActivationElu,
    Erf=dml.ElementWiseErf,
    Exp=dml.ElementWiseExp,
    Floor=dml.ElementWiseFloor,
    HardSigmoid=dml.ActivationHardSigmoid,
    IsNaN=dml.ElementWiseIsNan,
    LeakyRelu=dml.ActivationLeakyRelu,
    Log=dml.ElementWiseLog,
    Reciprocal=dml.ElementWiseRecip,
    Round=dml.ElementWiseRound,
    Selu=dml.ActivationScaledElu,
    Sigmoid=dml.ActivationSigmoid,
    Sin=dml.ElementWiseSin,
    Sinh=dml.ElementWiseSinh,
    Softplus=partial(dml.ActivationSoftplus, steepness=1.0),
    Softsign=dml.ActivationSoftsign,
    Sqrt=dml.ElementWiseSqrt,
    Tan=dml.ElementWiseTan,
    Tanh=dml.ActivationTanh,
    ThresholdedRelu=dml.ActivationThresholdedRelu,
)
_map_directly(
    NUMBERS,
    Abs=dml.ElementWiseAbs,
    Neg=dml.ElementWiseNegate,
    Relu=dml.ActivationRelu,
    Sign=dml.ElementWiseSign,
)
_map_directly(
    NUMBERS,
    since=7,
    Add=dml.ElementWiseAdd,
    Div=dml.ElementWiseDivide,
    Mul=dml.ElementWiseMultiply,
    PRelu=dml.ActivationParameterizedRelu,
    Sub=dml.ElementWiseSubtract,
)
_map_directly(
    MOVABLE,
    since=7,
    Equal=dml.ElementWiseLogicalEquals,
    Greater=dml.ElementWiseLogicalGreaterThan,
    GreaterOrEqual=dml.ElementWiseLogicalGreaterThanOrEqual,
    Less=dml.ElementWiseLogicalLessThan,
    LessOrEqual=dml.ElementWiseLogicalLessThanOrEqual,
)
_map_directly([BOOL], Not=dml.ElementWiseLogicalNot, Where=dml.ElementWiseIf)
_map_directly(
    [BOOL],
    since=7,
    And=dml.ElementWiseLogicalAnd,
    Or=dml.ElementWiseLogicalOr,
    Xor=dml.ElementWiseLogicalXor,
)
_map_directly(
    INTEGERS,
    BitwiseAnd=dml.ElementWiseBitAnd,
    BitwiseNot=dml.ElementWiseBitNot,
    BitwiseOr=dml.ElementWiseBitOr,
    BitwiseXor=dml.ElementWiseBitXor,
)


def scaled(emitter: Emitter, x: Tensor, factor: float) -> Tensor:
    return emitter.map(dml.ElementWiseMultiply, x, constant(factor, x.dtype))


def shifted(emitter: Emitter, x: Tensor, addend: float) -> Tensor:
    return emitter.map(dml.ElementWiseAdd, x, constant(addend, x.dtype))


@lowers("Sum", "Max", "Min", "Mean", types=NUMBERS)
def variadic(emitter: Emitter, *inputs: Tensor, node: Node) -> Tensor:
    kinds: dict[str, Kind] = {"Max": dml.ElementWiseMax, "Min": dml.ElementWiseMin}
    result = reduce(partial(emitter.map, kinds.get(node.op_type, dml.ElementWiseAdd)), inputs)
    if node.op_type == "Mean":
        return emitter.map(dml.ElementWiseDivide, result, constant(len(inputs), result.dtype))
    return result


@lowers("Mod", types=NUMBERS)
def mod(emitter: Emitter, a: Tensor, b: Tensor, *, fmod: int) -> Tensor:
    return emitter.map(
        dml.ElementWiseModulusTruncate if fmod else dml.ElementWiseModulusFloor, a, b
    )


@lowers("BitShift", types=INTEGERS)
def bit_shift(emitter: Emitter, a: Tensor, b: Tensor, *, direction: str) -> Tensor:
    is_left = direction == "LEFT"
    return emitter.map(
        dml.ElementWiseBitShiftLeft if is_left else dml.ElementWiseBitShiftRight, a, b
    )


@lowers("Pow", types=(*FLOATS, INT32), since=7)
def power(emitter: Emitter, x: Tensor, y: Tensor, *, node: Node) -> Tensor:
    exponent = node.input(1).constant
    if exponent is not None and y.count == 1 and y.rank <= x.rank and exponent.item() == 2:
        return emitter.map(dml.ElementWiseMultiply, x, x)
    common = x.dtype if x.dtype == y.dtype or x.dtype.kind == y.dtype.kind == "i" else FLOAT32
    result = emitter.map(dml.ElementWisePow, emitter.cast(x, common), emitter.cast(y, common))
    return emitter.cast(result, x.dtype)


@lowers("Clip", types=NUMBERS, since=11)
def clip(
    emitter: Emitter, x: Tensor, low: Tensor | None = None, high: Tensor | None = None
) -> Tensor:
    bounds = {name: bound for name, bound in (("min", low), ("max", high)) if bound}
    if x.dtype in FLOATS and all(b.is_constant and b.count == 1 for b in bounds.values()):
        limits = {name: bound.array().item() for name, bound in bounds.items()}
        if limits.get("min", -math.inf) <= limits.get("max", math.inf):
            return emitter.map(dml.ElementWiseClip, x, dtype=None, **limits)
    x = emitter.map(dml.ElementWiseMax, x, emitter.reshape(low, ())) if low else x
    return emitter.map(dml.ElementWiseMin, x, emitter.reshape(high, ())) if high else x


@lowers("Gelu")
def gelu(emitter: Emitter, x: Tensor, *, approximate: str) -> Tensor:
    if approximate != "none":
        raise Unsupported("DirectML's operator is the exact one")
    return emitter.map(dml.ActivationGelu, x)


@lowers("Mish")
def mish(emitter: Emitter, x: Tensor) -> Tensor:
    gate = emitter.map(dml.ActivationTanh, emitter.map(dml.ActivationSoftplus, x, steepness=1.0))
    return emitter.map(dml.ElementWiseMultiply, x, gate)


@lowers("Expm1")
def exp_minus_one(emitter: Emitter, x: Tensor) -> Tensor:
    """It is `tanh(x / 2) * (exp(x) + 1)`, which has no cancellation."""
    wide = emitter.cast(x, FLOAT32)
    tangent = emitter.map(dml.ActivationTanh, scaled(emitter, wide, 0.5))
    factor = shifted(emitter, emitter.map(dml.ElementWiseExp, wide), 1)
    return emitter.cast(emitter.map(dml.ElementWiseMultiply, tangent, factor), x.dtype)


@lowers("Log1p")
def log_one_plus(emitter: Emitter, x: Tensor) -> Tensor:
    """Near 0 it is `2 * atanh(x / (2 + x))`, which does not round `x` away."""
    wide = emitter.cast(x, FLOAT32)
    ratio = emitter.map(dml.ElementWiseDivide, wide, shifted(emitter, wide, 2))
    near = scaled(emitter, emitter.map(dml.ElementWiseAtanh, ratio), 2)
    far = emitter.map(dml.ElementWiseLog, shifted(emitter, wide, 1))
    size, limit = emitter.map(dml.ElementWiseAbs, wide), constant(0.5, FLOAT32)
    is_near = emitter.map(dml.ElementWiseLogicalLessThan, size, limit, dtype=BOOL)
    return emitter.cast(emitter.map(dml.ElementWiseIf, is_near, near, far, dtype=FLOAT32), x.dtype)


@lowers("Shrink")
def shrink(emitter: Emitter, x: Tensor, *, bias: float, lambd: float) -> Tensor:
    return emitter.map(dml.ActivationShrink, x, bias=bias, threshold=lambd)


@lowers("IsInf")
def is_infinite(
    emitter: Emitter, x: Tensor, *, detect_negative: int, detect_positive: int
) -> Tensor:
    if not (detect_negative or detect_positive):
        return constant(0, UINT8).broadcast(x.sizes)
    mode = dml.IsInfinityMode.POSITIVE if detect_positive else dml.IsInfinityMode.NEGATIVE
    mode = dml.IsInfinityMode.EITHER if detect_negative and detect_positive else mode
    return emitter.map(dml.ElementWiseIsInfinity, x, dtype=BOOL, infinity_mode=mode)


@lowers("Cast", "CastLike", types=MOVABLE, since=6)
def cast(emitter: Emitter, x: Tensor, _like: Tensor | None = None, *, node: Node) -> Tensor:
    if node.output.dtype != BOOL:
        return emitter.cast(x, node.output.dtype)
    is_zero = emitter.map(dml.ElementWiseLogicalEquals, x, constant(0, x.dtype), dtype=BOOL)
    return emitter.map(dml.ElementWiseLogicalNot, is_zero)
