"""Elementary functions of float32 vectors. They err by a few units in the last place, and keep
NaN and infinity. The polynomials are minimax fits of the relative error.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from ort_cpu.codegen.function import Function
from ort_cpu.codegen.values import F32, I32, Val

_EXP = (1, 1, 0.499999934, 0.166665205, 0.0416683899, 0.00836873581, 0.00138145599)
_EXP2 = (1, 0.693151312, 0.24016445, 0.0557999143, 0.00901702859, 0.00186713088)
_LOG2_ERFC = (
    *(-1.6279086, -0.918416354, -0.148481845, 0.0282542885),
    *(-0.000775454178, -0.00148885013, 0.000445295558, -4.53288194e-5),
)
_PLAINLY = ("i16 -1", "i32 4")  # all lanes, and the current rounding
_ERF_END = 3.92
_ERF_ABOVE = (1.12837915, 0.190406552, 0.0527487387, 0.00376562156, 0.000284882983, 2.05008875e-6)
_ERF_BELOW = (1, 0.502076154, 0.114109151, 0.014969226, 0.0011625369, 3.80917435e-5)
_TANH_END = 9.02
_TANH_ABOVE = (1, 0.133797216, 0.00349403879, 2.05835457e-5, 1.33191516e-8)
_TANH_BELOW = (1, 0.467130369, 0.0258710896, 0.000328309954, 7.7620541e-7)
_SIN = (1, -0.166666551, 0.00833298849, -0.000198048081, 2.59615258e-6)
_LOG_SERIES = tuple(2 / n for n in (1, 3, 5, 7, 9))
_REDUCIBLE_ANGLE = 6000
_ROUNDER = 1.5 * 2**23  # adding it leaves a small number's nearest integer in the low bits


def _split(value: float, bits: int, count: int) -> tuple[float, ...]:
    """Parts that sum to `value`. All but the last are short enough to multiply exactly."""
    if count == 1:
        return (value,)
    mantissa, exponent = math.frexp(value)
    head = math.ldexp(round(mantissa * 2**bits), exponent - bits)
    return (head, *_split(value - head, bits, count - 1))


_LN2_PARTS = _split(math.log(2), 12, 2)
_PI_PARTS = _split(math.pi, 11, 4)


def polynomial(x: Val, coefficients: Sequence[float]) -> Val:
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = x.f.fma(result, x, coefficient)
    return result


def _minus_multiple(x: Val, count: Val, parts: Sequence[float]) -> Val:
    for part in parts:
        x = x.f.fma(count, -part, x)
    return x


def exp(x: Val) -> Val:
    x = x.f.max(x.f.min(x, 89), -104)
    power = x.f.fma(x, 1 / math.log(2), _ROUNDER) - _ROUNDER
    return _scaled(polynomial(_minus_multiple(x, power, _LN2_PARTS), _EXP), power)


def quick_exp(x: Val) -> Val:
    """Its relative error grows with the size of `x`, which is harmless next to a term of 1."""
    return _exp2(x * (1 / math.log(2)))


def _exp2(x: Val) -> Val:
    f = x.f
    if not _has_avx512(x):
        x = f.max(f.min(x, 129), -151)
        return _scaled(polynomial(x - (power := f.apply("floor", x)), _EXP2), power)

    def fraction(part: Val) -> Val:  # rounding down; infinity gives 0
        return f.intrinsic("x86.avx512.mask.reduce.ps.512", part, part, "i32 9", part, *_PLAINLY)

    return _scaled(polynomial(f.by_register(fraction, x), _EXP2), x)


def _has_avx512(x: Val) -> bool:
    return "avx512dq" in x.f.target.features and x.lanes >= 16


def _scaled(x: Val, power: Val) -> Val:
    """x * 2 ** floor(power). Without AVX-512 the power must be whole, and within about 150."""
    f = x.f
    if _has_avx512(x):
        name = "x86.avx512.mask.scalef.ps.512"
        return f.by_register(lambda a, b: f.intrinsic(name, a, a, b, a, *_PLAINLY), x, power)
    whole = (power + _ROUNDER).bits_as(I32) - x.like(_ROUNDER).bits_as(I32)
    for part in (whole >> 1, whole - (whole >> 1)):  # in halves, to reach subnormals and infinity
        x = x * ((part + 127) << 23).bits_as(F32)
    return x


def log(x: Val) -> Val:
    f = x.f
    is_tiny = x < 2.0**-126
    bits = f.select(is_tiny, x * 2.0**23, x).bits_as(I32)
    power = (bits - x.like(math.sqrt(0.5)).bits_as(I32)) >> 23
    mantissa = (bits - (power << 23)).bits_as(F32)
    ratio = (mantissa - 1) / (mantissa + 1)
    exponent = f.select(is_tiny, power - 23, power).to(F32)
    result = f.fma(exponent, math.log(2), ratio * polynomial(ratio * ratio, _LOG_SERIES))
    special = f.select(x.equals(0), -math.inf, f.select(x < 0, math.nan, x))
    return f.select((x > 0) & (x < math.inf), result, special)


def log1p(x: Val) -> Val:
    """The quotient makes up for the rounding of 1 + x."""
    total = x + 1
    corrected = log(total) * (x / (total - 1))
    return x.f.select(total.equals(1) | x.equals(math.inf), x, corrected)


def expm1(x: Val) -> Val:
    is_small = x.f.apply("fabs", x) < 0.3467
    return x.f.select(is_small, x * polynomial(x, _EXP[1:]), exp(x) - 1)


def _saturating(x: Val, end: float, above: Sequence[float], below: Sequence[float]) -> Val:
    """An odd rational function that is exactly 1 from `end` on."""
    f, square = x.f, x * x
    ratio = x * polynomial(square, above) / polynomial(square, below)
    inside = f.max(f.min(ratio, 1), -1)
    return f.select(square >= end * end, f.apply("copysign", 1.0, x), inside)


def erf(x: Val) -> Val:
    return _saturating(x, _ERF_END, _ERF_ABOVE, _ERF_BELOW)


def erfc(x: Val) -> Val:
    size = x.f.apply("fabs", x)
    tail = _exp2(size * polynomial(size, _LOG2_ERFC))
    return x.f.select(x < 0, 2 - tail, tail)


def tanh(x: Val) -> Val:
    return _saturating(x, _TANH_END, _TANH_ABOVE, _TANH_BELOW)


def sigmoid(x: Val) -> Val:
    return 1 / (_exp2(x * (-1 / math.log(2))) + 1)


def sin(x: Val) -> Val:
    return _wave(x, "sin", 0)


def cos(x: Val) -> Val:
    return _wave(x, "cos", 0.5)


def _wave(x: Val, name: str, phase: float) -> Val:
    """sin(x + phase * pi). The C library takes the rare vector that holds a large angle."""
    f: Function = x.f
    shifted = f.fma(x, 1 / math.pi, phase) + _ROUNDER
    rest = _minus_multiple(x, shifted - _ROUNDER - phase, _PI_PARTS)
    wave = rest * polynomial(rest * rest, _SIN)
    result = f.variable((wave.bits_as(I32) ^ (shifted.bits_as(I32) << 31)).bits_as(F32))
    with f.when(f.any(f.apply("fabs", x) > _REDUCIBLE_ANGLE)):
        count = max(x.lanes, 1)
        (angles := f.array(count, F32)).store(x)
        with f.loop(count) as lane:
            (angles + lane).store(f.apply(name, (angles + lane).load()))
        result.set(angles.load(x.lanes))
    return result.get()
