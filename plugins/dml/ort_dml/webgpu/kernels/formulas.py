"""Element-wise operators as WGSL expressions.

The operands are `a`, `b` and so on, in the order of the description's tensors. A name in braces is
one of its other fields. A result of 8 bits is wrapped to that range afterwards.
"""

from __future__ import annotations

import string
from collections.abc import Sequence

import numpy as np

from ort_core.provider import DType, Unsupported
from ort_dml import operators as dml
from ort_dml.tensors import FLOAT16, FLOAT32, INT8, INT64, UINT8
from ort_dml.webgpu.shader import Shader
from ort_dml.webgpu.storage import wgsl_type

Table = dict[type[dml.Operator], str]

_ANY: Table = {
    dml.ElementWiseIdentity: "a",
    dml.ElementWiseIf: "select(c, b, a != 0)",
    dml.ElementWiseLogicalEquals: "i32(all(a == b))",
}
_NUMBERS: Table = {
    **_ANY,
    dml.ElementWiseAbs: "abs(a)",
    dml.ElementWiseNegate: "-a",
    dml.ElementWiseAdd: "a + b",
    dml.ElementWiseAdd1: "a + b",
    dml.ElementWiseSubtract: "a - b",
    dml.ElementWiseMultiply: "a * b",
    dml.ElementWiseLogicalGreaterThan: "i32(a > b)",
    dml.ElementWiseLogicalGreaterThanOrEqual: "i32(a >= b)",
    dml.ElementWiseLogicalLessThan: "i32(a < b)",
    dml.ElementWiseLogicalLessThanOrEqual: "i32(a <= b)",
    dml.ActivationRelu: "select(a, 0, a < 0)",
    dml.ActivationParameterizedRelu: "select(a, a * b, a < 0)",
}
_LONGS: Table = {
    **_ANY,
    dml.ElementWiseAdd: "vec2u(a.x + b.x, a.y + b.y + u32(a.x + b.x < a.x))",
    dml.ElementWiseSubtract: "vec2u(a.x - b.x, a.y - b.y - u32(a.x < b.x))",
    dml.ElementWiseLogicalGreaterThan: "i32(long_less(b, a))",
    dml.ElementWiseLogicalGreaterThanOrEqual: "i32(!long_less(a, b))",
    dml.ElementWiseLogicalLessThan: "i32(long_less(a, b))",
    dml.ElementWiseLogicalLessThanOrEqual: "i32(!long_less(b, a))",
}
_INTEGERS: Table = {
    **_NUMBERS,
    dml.ElementWiseDivide: "select(a / b, 0, b == 0)",
    dml.ElementWiseSign: "sign(a)",
    dml.ElementWiseMax: "max(a, b)",
    dml.ElementWiseMin: "min(a, b)",
    dml.ElementWisePow: "integer_power(a, b)",
    dml.ElementWiseModulusTruncate: "integer_remainder(a, b, false)",
    dml.ElementWiseModulusFloor: "integer_remainder(a, b, true)",
    dml.ElementWiseLogicalNot: "i32(a == 0)",
    dml.ElementWiseLogicalAnd: "i32(a != 0 && b != 0)",
    dml.ElementWiseLogicalOr: "i32(a != 0 || b != 0)",
    dml.ElementWiseLogicalXor: "i32((a != 0) != (b != 0))",
    dml.ElementWiseBitNot: "~a",
    dml.ElementWiseBitAnd: "a & b",
    dml.ElementWiseBitOr: "a | b",
    dml.ElementWiseBitXor: "a ^ b",
    dml.ElementWiseBitShiftLeft: "select(a << u32(b), 0, u32(b) > 31u)",
    dml.ElementWiseBitShiftRight: "a >> min(u32(b), 31u)",
    dml.ElementWiseDequantizeLinear: "f32(a - c) * b",
    dml.ElementWiseQuantizedLinearAdd: "round((f32(a - c) * b + f32(d - f) * e) / g) + f32(h)",
}
_FLOATS: Table = {
    **_NUMBERS,
    dml.ElementWiseSign: "select(sign(a), a, is_nan(a))",
    dml.ElementWiseDivide: "quotient(a, b)",
    dml.ElementWiseMax: "larger(a, b)",
    dml.ElementWiseMin: "smaller(a, b)",
    dml.ElementWiseClip: "bounded(a, {min}, {max})",
    dml.ElementWisePow: "power(a, b)",
    dml.ElementWiseModulusTruncate: "truncated_remainder(a, b)",
    dml.ElementWiseModulusFloor: "floored_remainder(a, b)",
    dml.ElementWiseCeil: "ceil(a)",
    dml.ElementWiseFloor: "floor(a)",
    dml.ElementWiseRound: "round(a)",
    dml.ElementWiseRecip: "quotient(1.0, a)",
    dml.ElementWiseSqrt: "square_root(a)",
    dml.ElementWiseExp: "exp(a)",
    dml.ElementWiseLog: "logarithm(a)",
    dml.ElementWiseErf: "error_function(a)",
    dml.ElementWiseSin: "sine_and_cosine(a).x",
    dml.ElementWiseCos: "sine_and_cosine(a).y",
    dml.ElementWiseTan: "tangent(a)",
    dml.ElementWiseAsin: "angle(a, sqrt((1.0 - a) * (1.0 + a)))",
    dml.ElementWiseAcos: "2.0 * angle(sqrt(1.0 - a), sqrt(1.0 + a))",
    dml.ElementWiseAtan: "angle(a, 1.0)",
    dml.ElementWiseSinh: "hyperbolic_sine(a)",
    dml.ElementWiseCosh: "half_exp(a) + half_exp(-a)",
    dml.ElementWiseAsinh: "area_sine(a)",
    dml.ElementWiseAcosh: "2.0 * area_sine(sqrt(0.5 * (a - 1.0)))",
    dml.ElementWiseAtanh: "0.5 * (log_one_plus(a) - log_one_plus(-a))",
    dml.ElementWiseIsNan: "i32(is_nan(a))",
    dml.ElementWiseIsInfinity: "i32(is_infinite(a) && {infinity_mode} != select(2.0, 1.0, a < 0))",
    dml.ElementWiseQuantizeLinear: "select(round(quotient(a, b)) + f32(c), -128.0, is_nan(a))",
    dml.ActivationSigmoid: "logistic(a)",
    dml.ActivationHardSigmoid: "bounded({alpha} * a + {beta}, 0.0, 1.0)",
    dml.ActivationTanh: "hyperbolic_tangent(a)",
    dml.ActivationGelu: "0.5 * a * (1.0 + error_function(a * 0.70710678))",
    dml.ActivationLeakyRelu: "select(a, {alpha} * a, a < 0)",
    dml.ActivationThresholdedRelu: "select(0.0, a, a > {alpha})",
    dml.ActivationElu: "select(a, {alpha} * exp_minus_one(a), a < 0)",
    dml.ActivationScaledElu: "{gamma} * select(a, {alpha} * exp_minus_one(a), a < 0)",
    dml.ActivationCelu: "select(a, {alpha} * exp_minus_one(a / {alpha}), a < 0)",
    dml.ActivationSoftsign: "quotient(a, 1.0 + abs(a))",
    dml.ActivationSoftplus: "max(a, 0.0) + log_one_plus(exp(-abs({steepness} * a))) / {steepness}",
    dml.ActivationShrink: (
        "select(select(0.0, a - {bias}, a > {threshold}), a + {bias}, a < -{threshold})"
    ),
    dml.BatchNormalization: "(a - b) * inverseSqrt(c + {epsilon}) * d + e",
}
_SATURATING = (dml.ElementWiseQuantizeLinear, dml.ElementWiseQuantizedLinearAdd)
_WRAPPED: dict[DType, str] = {UINT8: "({}) & 255", INT8: "(({}) << 24u) >> 24u"}
_CASTS = {
    ("f32", "vec2u"): "long_of_float(a)",
    ("i32", "vec2u"): "long_of_integer(a)",
    ("vec2u", "f32"): "float_of_long(a)",
    ("vec2u", "i32"): "i32(a.x)",
}


def saturated(real: str, dtype: DType, width: int = 1) -> str:
    """A whole number held as a float, as an 8-bit integer."""
    limits, kind = np.iinfo(dtype), wgsl_type(FLOAT32, width)
    return (
        f"{wgsl_type(dtype, width)}(clamp({real}, {kind}({limits.min}.0), {kind}({limits.max}.0)))"
    )


def applied(
    shader: Shader,
    operator: dml.Operator,
    operands: Sequence[str],
    dtypes: Sequence[DType],
    width: int,
) -> str:
    """The expression for `operator` on `operands`, which have `width` lanes."""
    result = operator.writes[0].dtype
    names = string.ascii_lowercase[: len(dtypes)]

    def signature(lanes: int) -> str:
        typed = (f"{n}: {wgsl_type(dtype, lanes)}" for n, dtype in zip(names, dtypes, strict=True))
        return f"({', '.join(typed)}) -> {wgsl_type(result, lanes)}"

    expression = _expression(shader, operator, dtypes[0], result)
    function = shader.function("apply", signature(1), f"return {expression};")
    if width > 1:
        calls = (f"{function}({', '.join(f'{n}[{lane}]' for n in names)})" for lane in range(width))
        function = shader.function("apply", signature(width), f"return vec4({', '.join(calls)});")
    return activated(
        shader,
        getattr(operator, "fused_activation", None),
        f"{function}({', '.join(operands)})",
        width,
    )


def activated(shader: Shader, activation: dml.Unary | None, value: str, width: int) -> str:
    if activation is None:
        return value
    return applied(shader, activation, [value], [activation.input_tensor.dtype], width)


def _expression(shader: Shader, operator: dml.Operator, source: DType, result: DType) -> str:
    if isinstance(operator, dml.Cast):
        text = _CASTS.get((wgsl_type(source), wgsl_type(result)), f"{wgsl_type(result)}(a)")
        text = f"to_half({text})" if result == FLOAT16 else text
    else:
        table = _FLOATS if source.kind == "f" else _LONGS if source == INT64 else _INTEGERS
        if (template := table.get(type(operator))) is None:
            raise Unsupported(f"the webgpu back end has no kernel for {operator}")
        names = [name for _, name, _, _ in string.Formatter().parse(template) if name]
        text = template.format_map({name: shader.real(getattr(operator, name)) for name in names})
    if isinstance(operator, _SATURATING):
        return saturated(text, result)
    return _WRAPPED.get(result, "{}").format(text)
