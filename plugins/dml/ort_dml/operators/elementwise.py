"""Operators whose tensors all have the same sizes, and that work element by element."""

from __future__ import annotations

from ort_dml.operators.base import IsInfinityMode, Operator, RoundingMode, ScaleBias
from ort_dml.tensors import Tensor


class ElementWise(Operator):
    """Strides of 0 do the broadcasting."""


class Unary(ElementWise):
    input_tensor: Tensor
    output_tensor: Tensor


class ScaledUnary(Unary):
    scale_bias: ScaleBias = None


class Binary(ElementWise):
    a_tensor: Tensor
    b_tensor: Tensor
    output_tensor: Tensor


class Activation(Unary):
    """It can also be the `fused_activation` of another operator, which ignores its tensors."""


class Requantizing(ElementWise):
    input_tensor: Tensor
    scale_tensor: Tensor
    zero_point_tensor: Tensor | None
    output_tensor: Tensor


# fmt: off
class ElementWiseIdentity(ScaledUnary, code=1): ...
class ElementWiseAbs(ScaledUnary, code=2): ...
class ElementWiseAcos(ScaledUnary, code=3): ...
class ElementWiseAsin(ScaledUnary, code=5): ...
class ElementWiseAtan(ScaledUnary, code=6): ...
class ElementWiseCeil(ScaledUnary, code=7): ...
class ElementWiseCos(ScaledUnary, code=9): ...
class ElementWiseExp(ScaledUnary, code=11): ...
class ElementWiseFloor(ScaledUnary, code=12): ...
class ElementWiseLog(ScaledUnary, code=13): ...
class ElementWiseRecip(ScaledUnary, code=27): ...
class ElementWiseSin(ScaledUnary, code=28): ...
class ElementWiseSqrt(ScaledUnary, code=29): ...
class ElementWiseTan(ScaledUnary, code=31): ...
class ElementWiseErf(ScaledUnary, code=81): ...
class ElementWiseSinh(ScaledUnary, code=82): ...
class ElementWiseCosh(ScaledUnary, code=83): ...
class ElementWiseAsinh(ScaledUnary, code=85): ...
class ElementWiseAcosh(ScaledUnary, code=86): ...
class ElementWiseAtanh(ScaledUnary, code=87): ...

class Cast(Unary, code=61): ...
class ElementWiseLogicalNot(Unary, code=18): ...
class ElementWiseSign(Unary, code=79): ...
class ElementWiseIsNan(Unary, code=80): ...
class ElementWiseBitNot(Unary, code=124): ...
class ElementWiseNegate(Unary, code=156): ...

class ElementWiseAdd(Binary, code=4): ...
class ElementWiseDivide(Binary, code=10): ...
class ElementWiseLogicalAnd(Binary, code=14): ...
class ElementWiseLogicalEquals(Binary, code=15): ...
class ElementWiseLogicalGreaterThan(Binary, code=16): ...
class ElementWiseLogicalLessThan(Binary, code=17): ...
class ElementWiseLogicalOr(Binary, code=19): ...
class ElementWiseLogicalXor(Binary, code=20): ...
class ElementWiseMax(Binary, code=21): ...
class ElementWiseMin(Binary, code=23): ...
class ElementWiseMultiply(Binary, code=24): ...
class ElementWiseSubtract(Binary, code=30): ...
class ElementWiseBitShiftLeft(Binary, code=97): ...
class ElementWiseBitShiftRight(Binary, code=98): ...
class ElementWiseModulusTruncate(Binary, code=101): ...
class ElementWiseModulusFloor(Binary, code=102): ...
class ElementWiseBitAnd(Binary, code=121): ...
class ElementWiseBitOr(Binary, code=122): ...
class ElementWiseBitXor(Binary, code=123): ...
class ElementWiseLogicalGreaterThanOrEqual(Binary, code=126): ...
class ElementWiseLogicalLessThanOrEqual(Binary, code=127): ...

class ElementWiseQuantizeLinear(Requantizing, code=33): ...
class ElementWiseDequantizeLinear(Requantizing, code=34): ...

class ActivationRelu(Activation, code=44): ...
class ActivationSigmoid(Activation, code=47): ...
class ActivationSoftsign(Activation, code=50): ...
class ActivationTanh(Activation, code=51): ...
class ActivationGelu(Activation, code=157): ...
# fmt: on


class ActivationElu(Activation, code=35):
    alpha: float


class ActivationHardSigmoid(Activation, code=37):
    alpha: float
    beta: float


class ActivationLeakyRelu(Activation, code=39):
    alpha: float


class ActivationScaledElu(Activation, code=45):
    alpha: float
    gamma: float


class ActivationSoftplus(Activation, code=49):
    steepness: float


class ActivationThresholdedRelu(Activation, code=52):
    alpha: float


class ActivationShrink(Activation, code=90):
    bias: float
    threshold: float


class ActivationCelu(Activation, code=128):
    alpha: float


class ActivationParameterizedRelu(ElementWise, code=42):
    input_tensor: Tensor
    slope_tensor: Tensor
    output_tensor: Tensor


class ElementWiseClip(ScaledUnary, code=8):
    min: float = float("-inf")
    max: float = float("inf")


class ElementWisePow(ElementWise, code=25):
    input_tensor: Tensor
    exponent_tensor: Tensor
    output_tensor: Tensor
    scale_bias: ScaleBias = None


class ElementWiseIf(ElementWise, code=88):
    condition_tensor: Tensor
    a_tensor: Tensor
    b_tensor: Tensor
    output_tensor: Tensor


class ElementWiseAdd1(Binary, code=89):
    fused_activation: Unary | None = None


class ElementWiseRound(Unary, code=99):
    rounding_mode: RoundingMode = RoundingMode.HALVES_TO_NEAREST_EVEN


class ElementWiseIsInfinity(Unary, code=100):
    infinity_mode: IsInfinityMode


class ElementWiseQuantizedLinearAdd(ElementWise, code=147):
    a_tensor: Tensor
    a_scale_tensor: Tensor
    a_zero_point_tensor: Tensor | None
    b_tensor: Tensor
    b_scale_tensor: Tensor
    b_zero_point_tensor: Tensor | None
    output_scale_tensor: Tensor
    output_zero_point_tensor: Tensor | None
    output_tensor: Tensor
