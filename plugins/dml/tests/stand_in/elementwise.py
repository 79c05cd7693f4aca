"""What the element-wise operators and the activations compute. `f` has the struct's fields."""

import numpy as np
from scipy import special


def centred(x, zero):
    return x.astype(np.float64) - (0 if zero is None else zero)


def quantized(x, scale, zero, dtype):
    """The zero point is added after rounding."""
    limits, steps = np.iinfo(dtype), np.rint((x / scale).astype(np.float32))
    return np.fmin(np.fmax(steps + (0 if zero is None else zero), limits.min), limits.max)


def _divide(a, b):
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _power(x, y):
    if x.dtype.kind == "f":
        return x**y
    return np.where(y < 0, (abs(x) == 1) * x ** (y & 1), x ** np.maximum(y, 0))


def _is_infinity(f, x):
    return (np.isinf, np.isposinf, np.isneginf)[f.InfinityMode](x)


def _round(f, x):
    assert f.RoundingMode == 0
    return np.rint(x)


def _quantized_add(f, a, a_scale, a_zero, b, b_scale, b_zero, scale, zero):
    total = centred(a, a_zero) * a_scale + centred(b, b_zero) * b_scale
    return quantized(total, scale, zero, f.dtype)


def _without_fields(**functions):
    return {name: lambda _, *xs, g=function: g(*xs) for name, function in functions.items()}


_ELEMENT_WISE = _without_fields(
    ABS=np.abs,
    ACOS=np.arccos,
    ACOSH=np.arccosh,
    ADD=np.add,
    ADD1=np.add,
    ASIN=np.arcsin,
    ASINH=np.arcsinh,
    ATAN=np.arctan,
    ATANH=np.arctanh,
    BIT_AND=np.bitwise_and,
    BIT_NOT=np.invert,
    BIT_OR=np.bitwise_or,
    BIT_SHIFT_LEFT=np.left_shift,
    BIT_SHIFT_RIGHT=np.right_shift,
    BIT_XOR=np.bitwise_xor,
    CEIL=np.ceil,
    COS=np.cos,
    COSH=np.cosh,
    DEQUANTIZE_LINEAR=lambda x, scale, zero: centred(x, zero).astype(np.float32) * scale,
    DIVIDE=_divide,
    ERF=special.erf,
    EXP=np.exp,
    FLOOR=np.floor,
    IDENTITY=np.copy,
    IF=np.where,
    IS_NAN=np.isnan,
    LOG=np.log,
    LOGICAL_AND=np.logical_and,
    LOGICAL_EQUALS=np.equal,
    LOGICAL_GREATER_THAN=np.greater,
    LOGICAL_GREATER_THAN_OR_EQUAL=np.greater_equal,
    LOGICAL_LESS_THAN=np.less,
    LOGICAL_LESS_THAN_OR_EQUAL=np.less_equal,
    LOGICAL_NOT=np.logical_not,
    LOGICAL_OR=np.logical_or,
    LOGICAL_XOR=np.logical_xor,
    MAX=np.maximum,
    MIN=np.minimum,
    MODULUS_FLOOR=np.mod,
    MODULUS_TRUNCATE=np.fmod,
    MULTIPLY=np.multiply,
    NEGATE=np.negative,
    POW=_power,
    RECIP=np.reciprocal,
    SIGN=np.sign,
    SIN=np.sin,
    SINH=np.sinh,
    SQRT=np.sqrt,
    SUBTRACT=np.subtract,
    TAN=np.tan,
) | {
    "CLIP": lambda f, x: np.maximum(f.Min, np.minimum(x, f.Max)),
    "IS_INFINITY": _is_infinity,
    "QUANTIZE_LINEAR": lambda f, *operands: quantized(*operands, f.dtype),
    "QUANTIZED_LINEAR_ADD": _quantized_add,
    "ROUND": _round,
}
_ACTIVATIONS = _without_fields(
    GELU=lambda x: x * special.erfc(-x / np.sqrt(2)) / 2,
    PARAMETERIZED_RELU=lambda x, slope: np.where(x >= 0, x, slope * x),
    RELU=lambda x: np.maximum(x, 0),
    SIGMOID=special.expit,
    SOFTSIGN=lambda x: x / (1 + abs(x)),
    TANH=np.tanh,
) | {
    "CELU": lambda f, x: np.maximum(x, 0) + np.minimum(f.Alpha * np.expm1(x / f.Alpha), 0),
    "ELU": lambda f, x: np.where(x >= 0, x, f.Alpha * np.expm1(x)),
    "HARD_SIGMOID": lambda f, x: np.clip(f.Alpha * x + f.Beta, 0, 1),
    "LEAKY_RELU": lambda f, x: np.where(x >= 0, x, f.Alpha * x),
    "SCALED_ELU": lambda f, x: f.Gamma * np.where(x > 0, x, f.Alpha * np.expm1(x)),
    "SHRINK": lambda f, x: np.select([x < -f.Threshold, x > f.Threshold], [x + f.Bias, x - f.Bias]),
    "SOFTPLUS": lambda f, x: np.logaddexp(0, f.Steepness * x) / f.Steepness,
    "THRESHOLDED_RELU": lambda f, x: np.where(x > f.Alpha, x, 0),
}
FUNCTIONS = {
    "CAST": lambda f, x: x.astype(f.dtype),
    **{f"ELEMENT_WISE_{name}": function for name, function in _ELEMENT_WISE.items()},
    **{f"ACTIVATION_{name}": function for name, function in _ACTIVATIONS.items()},
}
