"""Powers, remainders, and the inverse and hyperbolic functions, all of float32 vectors."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from ort_core.provider import Array
from ort_cpu.codegen import float_math
from ort_cpu.codegen.float_math import exp, log1p, polynomial
from ort_cpu.codegen.values import F32, F64, I32, Val

_SINH_SERIES = tuple(1 / math.factorial(n) for n in range(1, 13, 2))
_HUGE = 1e9  # from here on, x * x + 1 is x * x


def _size(x: Val) -> Val:
    return x.f.apply("fabs", x)


def _signed(size: Val, sign: Val) -> Val:
    return size.f.apply("copysign", size, sign)


@cache
def _odd_fit(function: Callable[[Array], Array], end: float, degree: int) -> tuple[float, ...]:
    """p, such that x * p(x * x) is close to `function` up to `end`."""
    fit = Chebyshev.interpolate(lambda u: function(u**0.5) / u**0.5, degree, [0, end**2])
    return (1, *fit.convert(kind=Polynomial).coef[1:].tolist())


def tan(x: Val) -> Val:
    return float_math.sin(x) / float_math.cos(x)


def atan(x: Val) -> Val:
    size = _size(x)
    slope = x.f.select(size > 1, 1 / size, size)
    angle = slope * polynomial(slope * slope, _odd_fit(np.arctan, 1, 9))
    return _signed(x.f.select(size > 1, math.pi / 2 - angle, angle), x)


def _arc(x: Val) -> tuple[Val, Val]:
    """Whether `x` is steep; then acos of its size, and otherwise asin of its size."""
    f, size = x.f, _size(x)
    is_steep = size > 0.5
    sine = f.select(is_steep, f.apply("sqrt", (1 - size) * 0.5), size)
    angle = sine * polynomial(sine * sine, _odd_fit(np.arcsin, 0.5, 5))
    return is_steep, f.select(is_steep, angle * 2, angle)


def asin(x: Val) -> Val:
    is_steep, angle = _arc(x)
    return _signed(x.f.select(is_steep, math.pi / 2 - angle, angle), x)


def acos(x: Val) -> Val:
    is_steep, angle = _arc(x)
    steep = x.f.select(x < 0, math.pi - angle, angle)
    return x.f.select(is_steep, steep, math.pi / 2 - _signed(angle, x))


def _half_exp(x: Val) -> Val:
    """exp(|x|) / 2, which is finite a little beyond where exp is."""
    root = exp(_size(x) * 0.5)
    return root * 0.5 * root


def sinh(x: Val) -> Val:
    half, small = _half_exp(x), x * polynomial(x * x, _SINH_SERIES)
    return x.f.select(_size(x) < 1, small, _signed(half - 0.25 / half, x))


def cosh(x: Val) -> Val:
    half = _half_exp(x)
    return half + 0.25 / half


def _area(x: Val, excess: Val) -> Val:
    """log(1 + excess), or log(2 * x) for an `x` so large that its excess may have overflowed."""
    is_huge = x > _HUGE
    area = log1p(x.f.select(is_huge, x, excess))
    return x.f.select(is_huge, area + math.log(2), area)


def asinh(x: Val) -> Val:
    size, square = _size(x), x * x
    return _signed(_area(size, size + square / (x.f.apply("sqrt", square + 1) + 1)), x)


def acosh(x: Val) -> Val:
    return _area(x, x - 1 + x.f.apply("sqrt", x - 1) * x.f.apply("sqrt", x + 1))


def atanh(x: Val) -> Val:
    size = _size(x)
    return _signed(log1p(size * 2 / (1 - size)) * 0.5, x)


def power(base: Val, exponent: Val) -> Val:
    """C's pow. The logarithm is taken in float64, since the exponent magnifies its error."""
    f, size = base.f, _size(base)
    scaled = float_math.log(size.to(F64), terms=6) * exponent.to(F64)
    result = f.select(size.equals(1), 1, float_math.wide_exp(scaled, terms=8).to(F32))
    is_whole, half = f.apply("floor", exponent).equals(exponent), exponent * 0.5
    is_odd = is_whole & (f.apply("floor", half) < half)
    result = f.select(is_odd & (base.bits_as(I32) < 0), -result, result)
    is_undefined = ~is_whole & (base < 0) & (base > -math.inf)
    return f.select(exponent.equals(0), 1, f.select(is_undefined, math.nan, result))


def fmod(a: Val, b: Val) -> Val:
    """C's fmod. In float64 the product and the difference are exact, for a short quotient."""
    f, dividend, divisor = a.f, a.to(F64), b.to(F64)
    quotient = f.apply("trunc", dividend / divisor)
    rest = _signed((dividend - quotient * divisor).to(F32), a)
    is_exact = (_size(quotient) < 2**24) & (_size(b) < math.inf)
    return float_math.unless(~is_exact, rest, lambda a, b: a.binary(b, "frem", ""), a, b)
