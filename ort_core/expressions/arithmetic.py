"""Element-wise arithmetic and logic. Each op is one expression."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from ort_core.expressions import expr as e
from ort_core.expressions import special
from ort_core.expressions.expr import Expr
from ort_core.expressions.formula import definitions
from ort_core.graph.types import is_float

_MAX_MULTIPLIED_POWER = 8

_UNARY = {
    "Abs": e.absolute,
    "Acos": special.acos,
    "Acosh": special.acosh,
    "Asin": special.asin,
    "Asinh": special.asinh,
    "Atan": special.atan,
    "Atanh": special.atanh,
    "BitwiseNot": e.invert,
    "Ceil": e.ceil,
    "Cos": e.cos,
    "Cosh": special.cosh,
    "Exp": e.exp,
    "Expm1": special.expm1,
    "Floor": e.floor,
    "Log": e.log,
    "Log1p": special.log1p,
    "Neg": e.negative,
    "Not": e.invert,
    "Round": e.rint,
    "Sigmoid": special.sigmoid,
    "Sin": e.sin,
    "Sinh": special.sinh,
    "Sqrt": e.sqrt,
    "Tan": special.tan,
    "Tanh": e.tanh,
}
_BINARY = {
    "Add": e.add,
    "And": e.bit_and,
    "BitwiseAnd": e.bit_and,
    "BitwiseOr": e.bit_or,
    "BitwiseXor": e.bit_xor,
    "Div": e.divide,
    "Equal": e.equal,
    "Less": e.less,
    "LessOrEqual": e.less_equal,
    "Mul": e.multiply,
    "Or": e.bit_or,
    "Sub": e.subtract,
    "Xor": e.bit_xor,
}


class _Unary:
    def __init__(self, primitive: Callable[..., Expr]) -> None:
        self.primitive = primitive

    def __call__(self, x: Expr) -> Expr:
        return self.primitive(x)


class _Binary:
    def __init__(self, primitive: Callable[..., Expr]) -> None:
        self.primitive = primitive

    def __call__(self, a: Expr, b: Expr) -> Expr:
        return self.primitive(a, b)


for _op_type, _primitive in _UNARY.items():
    definitions.register(_op_type)(_Unary(_primitive))
for _op_type, _primitive in _BINARY.items():
    # Before version 7 these ops broadcast by another rule.
    definitions.register(_op_type, since=7)(_Binary(_primitive))


@definitions.register("Greater", since=7)
def greater(a: Expr, b: Expr) -> Expr:
    return a > b


@definitions.register("GreaterOrEqual")
def greater_or_equal(a: Expr, b: Expr) -> Expr:
    return a >= b


def _folded(combine: Callable[[Expr, Expr], Expr], *terms: Expr) -> Expr:
    """Many terms go by halves, which keeps both errors and the expression's depth small."""
    if (half := len(terms) // 2) <= 4:
        return reduce(combine, terms)
    return combine(_folded(combine, *terms[:half]), _folded(combine, *terms[half:]))


@definitions.register("Sum")
def total(first: Expr, *others: Expr) -> Expr:
    return _folded(e.add, first, *others)


@definitions.register("Mean")
def mean(first: Expr, *others: Expr) -> Expr:
    return total(first, *others) / (len(others) + 1)


@definitions.register("Max")
def largest(first: Expr, *others: Expr) -> Expr:
    return _folded(e.maximum, first, *others)


@definitions.register("Min")
def smallest(first: Expr, *others: Expr) -> Expr:
    return _folded(e.minimum, first, *others)


@definitions.register("Clip", since=11)
def clip(x: Expr, low: Expr | None = None, high: Expr | None = None) -> Expr:
    x = x if low is None else e.maximum(x, low)
    return x if high is None else e.minimum(x, high)


@definitions.register("Where")
def where(condition: Expr, if_true: Expr, if_false: Expr) -> Expr:
    return e.where(condition, if_true, if_false)


@definitions.register("Reciprocal")
def reciprocal(x: Expr) -> Expr:
    return 1 / x


@definitions.register("Erf")
def error_function(x: Expr) -> Expr:
    return special.erf(x if is_float(x.dtype) else x.astype(np.float64)).astype(x.dtype)


@definitions.register("Sign")
def sign(x: Expr) -> Expr:
    positive = e.where(x > 0, 1, x)
    return positive if x.dtype.kind == "u" else e.where(x < 0, -1, positive)


@definitions.register("IsNaN")
def is_nan(x: Expr) -> Expr:
    return ~e.equal(x, x)


@definitions.register("IsInf")
def is_inf(x: Expr, *, detect_negative: int, detect_positive: int) -> Expr:
    if detect_negative and detect_positive:
        return e.equal(abs(x), math.inf)
    if detect_negative or detect_positive:
        return e.equal(x, math.inf if detect_positive else -math.inf)
    return x < x


@definitions.register("Mod")
def modulo(a: Expr, b: Expr, *, fmod: int) -> Expr:
    return special.fmod(a, b) if fmod else special.remainder(a, b)


@definitions.register("BitShift")
def bit_shift(x: Expr, count: Expr, *, direction: str) -> Expr:
    if direction not in ("LEFT", "RIGHT"):
        raise ValueError(f"the direction is {direction!r}, not LEFT or RIGHT")
    return (special.shift_left if direction == "LEFT" else special.shift_right)(x, count)


@definitions.register("Pow", since=7)
def power(base: Expr, exponent: Expr) -> Expr:
    if exponent.value is not None and (simple := _simple_power(base, float(exponent.value))):
        return simple
    if is_float(base.dtype):
        return e.power(base, exponent.astype(base.dtype))
    if is_float(exponent.dtype):
        return e.power(base.astype(np.float64), exponent.astype(np.float64)).astype(base.dtype)
    return special.integer_power(base.astype(np.int64), exponent.astype(np.int64)).astype(
        base.dtype
    )


def _simple_power(base: Expr, exponent: float) -> Expr | None:
    if exponent.is_integer() and 1 <= exponent <= _MAX_MULTIPLIED_POWER:
        return _multiplied(base, int(exponent))
    if not is_float(base.dtype):
        return None
    if abs(exponent) == 0.5:  # unlike a root, a power drops the sign of -0 and of -inf
        root = e.where(e.equal(base, -math.inf), math.inf, abs(e.sqrt(base)))
        return root if exponent > 0 else 1 / root
    if exponent == -1:
        return 1 / base
    return (1 / base) * (1 / base) if exponent == -2 else None


def _multiplied(base: Expr, count: int) -> Expr:
    if count == 1:
        return base
    half = _multiplied(base, count // 2)
    return half * half * base if count % 2 else half * half
