"""Element-wise ops and activations."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce

from ort_core.provider import DType, Node, Unsupported
from ort_dml import operators as dml
from ort_dml.builders.registry import FLOATS, INTEGERS, MOVABLE, NUMBERS, lowers
from ort_dml.checks import ExponentCheck
from ort_dml.lowering.emitter import Emitter, constant
from ort_dml.tensors import BOOL, FLOAT32, INT32, INT64, UINT8, Tensor

Kind = Callable[..., dml.Operator]

_ARITHMETIC = (*NUMBERS, INT64)


def _map_directly(types: Sequence[DType], since: int = 1, **kinds: Kind) -> None:
    """Register ops whose inputs and attributes are those of one operator."""
    for op_type, kind in kinds.items():
        lowers(op_type, types=types, since=since)(partial(_direct, kind))


def _direct(kind: Kind, emitter: Emitter, *inputs: Tensor, node: Node) -> Tensor:
    fields = {name: value for name, value in node.attributes.items() if name != "consumed_inputs"}
    dtype = BOOL if node.output.dtype == BOOL else inputs[-1].dtype
    return emitter.map(kind, *inputs, dtype=dtype, **fields)


_map_directly(
    FLOATS,
    Acos=dml.ElementWiseAcos,
    Acosh=dml.ElementWiseAcosh,
    Asin=dml.ElementWiseAsin,
    Asinh=dml.ElementWiseAsinh,
    Atan=dml.ElementWiseAtan,
    Atanh=dml.ElementWiseAtanh,
    Celu=dml.ActivationCelu,
    Cos=dml.ElementWiseCos,
    Cosh=dml.ElementWiseCosh,
    Elu=dml.ActivationElu,
    Erf=dml.ElementWiseErf,
    Exp=dml.ElementWiseExp,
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
_map_directly(NUMBERS, Relu=dml.ActivationRelu)
_map_directly(NUMBERS, since=7, PRelu=dml.ActivationParameterizedRelu)
_map_directly(
    _ARITHMETIC, Abs=dml.ElementWiseAbs, Neg=dml.ElementWiseNegate, Sign=dml.ElementWiseSign
)
_map_directly(
    _ARITHMETIC,
    since=7,
    Add=dml.ElementWiseAdd,
    Div=dml.ElementWiseDivide,
    Mul=dml.ElementWiseMultiply,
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


def _made_whole(emitter: Emitter, x: Tensor) -> Tensor:
    """If `x` is a quotient that should be a whole number, it is. DirectML's may fall just short."""
    if x.dtype not in FLOATS:
        return x
    division = next(
        (op for op in reversed(emitter.operators) if op.writes[0].buffer is x.buffer), None
    )
    if not isinstance(division, dml.ElementWiseDivide):
        return x
    rough = division.output_tensor
    whole = emitter.map(dml.ElementWiseRound, rough)
    product = emitter.map(dml.ElementWiseMultiply, whole, division.b_tensor)
    is_whole = emitter.map(dml.ElementWiseLogicalEquals, product, division.a_tensor, dtype=BOOL)
    output = replace(rough, buffer=replace(x.buffer))
    emitter.emit(dml.ElementWiseIf(is_whole, whole, rough, output))
    return replace(x, buffer=output.buffer)


@lowers("Floor", "Ceil")
def floor_or_ceil(emitter: Emitter, x: Tensor, *, node: Node) -> Tensor:
    kind = dml.ElementWiseFloor if node.op_type == "Floor" else dml.ElementWiseCeil
    return emitter.map(kind, _made_whole(emitter, x))


@lowers("Sum", "Max", "Min", "Mean", types=_ARITHMETIC)
def variadic(emitter: Emitter, *inputs: Tensor, node: Node) -> Tensor:
    kinds: dict[str, Kind] = {"Max": dml.ElementWiseMax, "Min": dml.ElementWiseMin}
    result = reduce(partial(emitter.map, kinds.get(node.op_type, dml.ElementWiseAdd)), inputs)
    if node.op_type == "Mean":
        return emitter.map(dml.ElementWiseDivide, result, constant(len(inputs), result.dtype))
    return result


@lowers("Mod", types=_ARITHMETIC)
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
    exponent = y.array().item() if y.is_constant and y.count == 1 and y.rank <= x.rank else None
    if exponent == 2:
        return emitter.map(dml.ElementWiseMultiply, x, x)
    if x.dtype != INT32 and exponent in (0.5, -0.5):
        root = emitter.map(dml.ElementWiseSqrt, x)
        if exponent > 0:
            return root
        return emitter.map(dml.ElementWiseRecip, emitter.map(dml.ElementWiseAbs, root))  # for -0
    if x.dtype == INT32 and y.dtype not in INTEGERS:
        emitter.check(ExponentCheck(y, node.name))
    return emitter.map(dml.ElementWisePow, x, emitter.cast(y, x.dtype))


@lowers("Clip", types=_ARITHMETIC, since=11)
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
    tangent = emitter.map(dml.ActivationTanh, scaled(emitter, x, 0.5))
    factor = shifted(emitter, emitter.map(dml.ElementWiseExp, x), 1)
    return emitter.map(dml.ElementWiseMultiply, tangent, factor)


@lowers("Log1p")
def log_one_plus(emitter: Emitter, x: Tensor) -> Tensor:
    """Near 0 it is `2 * atanh(x / (2 + x))`, which does not round `x` away."""
    ratio = emitter.map(dml.ElementWiseDivide, x, shifted(emitter, x, 2))
    near = scaled(emitter, emitter.map(dml.ElementWiseAtanh, ratio), 2)
    far = emitter.map(dml.ElementWiseLog, shifted(emitter, x, 1))
    size, limit = emitter.map(dml.ElementWiseAbs, x), constant(0.5, FLOAT32)
    is_near = emitter.map(dml.ElementWiseLogicalLessThan, size, limit, dtype=BOOL)
    return emitter.map(dml.ElementWiseIf, is_near, near, far, dtype=FLOAT32)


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
    if node.output.dtype.kind in "iu":
        x = _made_whole(emitter, x)
    if node.output.dtype != BOOL:
        return emitter.cast(x, node.output.dtype)
    is_zero = emitter.map(dml.ElementWiseLogicalEquals, x, constant(0, x.dtype), dtype=BOOL)
    return emitter.map(dml.ElementWiseLogicalNot, is_zero)
