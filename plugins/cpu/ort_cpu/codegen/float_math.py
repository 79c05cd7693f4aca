"""Elementary functions of vectors: all for float32, and some for float64. They err by a few units
in the last place, and keep NaN and infinity. The float32 polynomials are minimax fits of the
relative error, and the float64 ones are Taylor series.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache, partial, reduce

import numpy as np

from ort_cpu.codegen.function import Function
from ort_cpu.codegen.values import F32, F64, I32, I64, Val

_EXP = (1, 1, 0.499999934, 0.166665205, 0.0416683899, 0.00836873581, 0.00138145599)
_EXP2 = (1, 0.693151312, 0.24016445, 0.0557999143, 0.00901702859, 0.00186713088)
_CENTRED_EXP2 = (1, 0.693146978, 0.240222421, 0.0555073374, 0.00967151281, 0.00132647272)
_LOG2_ERFC = (
    *(-1.6279086, -0.918416354, -0.148481845, 0.0282542885),
    *(-0.000775454178, -0.00148885013, 0.000445295558, -4.53288194e-5),
)
_ERFC_PIECE = 9 / 32
_PLAINLY = ("i16 -1", "i32 4")  # all lanes, and the current rounding
_ERF_END = 3.92
_ERF_ABOVE = (1.12837915, 0.190406552, 0.0527487387, 0.00376562156, 0.000284882983, 2.05008875e-6)
_ERF_BELOW = (1, 0.502076154, 0.114109151, 0.014969226, 0.0011625369, 3.80917435e-5)
_TANH_END = 9.02
_TANH_ABOVE = (1, 0.133797216, 0.00349403879, 2.05835457e-5, 1.33191516e-8)
_TANH_BELOW = (1, 0.467130369, 0.0258710896, 0.000328309954, 7.7620541e-7)
_SIN = (1, -0.166666551, 0.00833298849, -0.000198048081, 2.59615258e-6)
_LOG_SERIES = tuple(2 / n for n in range(1, 23, 2))
_EXP_SERIES = tuple(1 / math.factorial(n) for n in range(14))
_SIN_SERIES = tuple((-1) ** n / math.factorial(2 * n + 1) for n in range(11))
_INTEGERS = {F32: I32, F64: I64}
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
# Their last parts are what float64 leaves out of the constants.
_WIDE_LN2_PARTS = (*_split(math.log(2), 32, 2), 2.3190468138462996e-17)
_WIDE_PI_PARTS = (*_split(math.pi, 27, 2), math.sin(math.pi))
_WIDE_ROUNDER = 1.5 * 2**52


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
    if x.dtype == F64:
        return wide_exp(x)
    x = x.f.max(x.f.min(x, 89), -104)
    power = x.f.fma(x, 1 / math.log(2), _ROUNDER) - _ROUNDER
    return _scaled(polynomial(_minus_multiple(x, power, _LN2_PARTS), _EXP), power)


def wide_exp(x: Val, terms: int = len(_EXP_SERIES)) -> Val:
    x = x.f.max(x.f.min(x, 710), -746)
    shifted = x.f.fma(x, 1 / math.log(2), _WIDE_ROUNDER)
    rest = _minus_multiple(x, shifted - _WIDE_ROUNDER, _WIDE_LN2_PARTS)
    whole = shifted.bits_as(I64) - x.like(_WIDE_ROUNDER).bits_as(I64)
    return _doubled(polynomial(rest, _EXP_SERIES[:terms]), whole)


def quick_exp(x: Val) -> Val:
    """For `x` up to 0. Its relative error grows with the size of `x`, and subnormal results may be
    0, which is harmless next to a term of 1.
    """
    return _exp2(x, 1 / math.log(2)) if x.dtype == F32 else wide_exp(x)


def _exp2(x: Val, factor: float = 1, may_overflow: bool = False) -> Val:
    """Of `x` times `factor`, which is positive."""
    f = x.f
    if not _has_avx512(x):  # the least and the greatest exponent make 0 and infinity
        x = f.max(f.min(x, 128 / factor) if may_overflow else x, -127 / factor)
        shifted = f.fma(x, factor, _ROUNDER + 127)
        rest = f.fma(x, factor, (_ROUNDER + 127) - shifted)
        return polynomial(rest, _CENTRED_EXP2) * (shifted.bits_as(I32) << 23).bits_as(F32)
    x = x * factor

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
    return _doubled(x, (power + _ROUNDER).bits_as(I32) - x.like(_ROUNDER).bits_as(I32))


def _doubled(x: Val, times: Val) -> Val:
    form = np.finfo(x.dtype)
    for part in (times >> 1, times - (times >> 1)):  # in halves, to reach subnormals and infinity
        x = x * ((part + (form.maxexp - 1)) << form.nmant).bits_as(x.dtype)
    return x


def log(x: Val, terms: int | None = None) -> Val:
    f, form, integer = x.f, np.finfo(x.dtype), _INTEGERS[x.dtype]
    series = _LOG_SERIES[: terms or (5 if x.dtype == F32 else None)]
    is_tiny = x < float(form.smallest_normal)
    bits = f.select(is_tiny, x * 2.0**form.nmant, x).bits_as(integer)
    power = (bits - x.like(math.sqrt(0.5)).bits_as(integer)) >> form.nmant
    mantissa = (bits - (power << form.nmant)).bits_as(x.dtype)
    ratio = (mantissa - 1) / (mantissa + 1)
    exponent = f.select(is_tiny, power - form.nmant, power).to(I32).to(x.dtype)
    result = f.fma(exponent, math.log(2), ratio * polynomial(ratio * ratio, series))
    special = f.select(x.equals(0), -math.inf, f.select(x < 0, math.nan, x))
    return f.select((x > 0) & (x < math.inf), result, special)


def log1p(x: Val) -> Val:
    """The quotient makes up for the rounding of 1 + x."""
    total = x + 1
    corrected = log(total) * (x / (total - 1))
    return x.f.select(total.equals(1) | x.equals(math.inf), x, corrected)


def expm1(x: Val) -> Val:
    is_small = x.f.apply("fabs", x) < 0.3467
    series = _EXP if x.dtype == F32 else _EXP_SERIES
    return x.f.select(is_small, x * polynomial(x, series[1:]), exp(x) - 1)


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
    if _has_avx512(x):
        tail = _piecewise(size, _ERFC_PIECE, _erfc_pieces())
    else:
        tail = _exp2(size * polynomial(size, _LOG2_ERFC))
    return x.f.select(x < 0, 2 - tail, tail)


@cache
def _erfc_pieces() -> list[list[float]]:
    """Interpolated at Chebyshev's nodes. The last piece is 0, where erfc is below 1e-8."""
    nodes = np.cos((np.arange(6) + 0.5) * math.pi / 6) / 2
    values = np.vectorize(math.erfc)((nodes[:, None] + np.arange(16)) * _ERFC_PIECE)
    values[:, -1] = 0
    pieces: list[list[float]] = np.linalg.solve(np.vander(nodes, increasing=True), values).tolist()
    return pieces


def _piecewise(x: Val, width: float, coefficients: Sequence[Sequence[float]]) -> Val:
    """One of 16 polynomials, around the multiples of `width` from 0 on. A shuffle finds each
    coefficient, on a unit that does not multiply.
    """
    f = x.f
    x = f.min(x, 15 * width)
    shifted = f.fma(x, 1 / width, _ROUNDER)
    rest, piece = f.fma(x, 1 / width, _ROUNDER - shifted), shifted.bits_as(I32)

    def chosen(table: Sequence[float]) -> Val:
        vector = f.vector(table, F32)
        shuffled = partial(f.intrinsic, "x86.avx512.permvar.sf.512", vector, vector)
        return f.by_register(shuffled, piece)

    return reduce(lambda so_far, more: f.fma(so_far, rest, more), map(chosen, coefficients[::-1]))


def tanh(x: Val) -> Val:
    if x.dtype == F32:
        return _saturating(x, _TANH_END, _TANH_ABOVE, _TANH_BELOW)
    decayed = expm1(x.f.apply("fabs", x) * -2)
    return x.f.apply("copysign", decayed / (decayed + 2), x)


def sigmoid(x: Val) -> Val:
    return 1 / ((_exp2(-x, 1 / math.log(2), may_overflow=True) if x.dtype == F32 else exp(-x)) + 1)


def sin(x: Val) -> Val:
    return _wave(x, "sin", 0)


def cos(x: Val) -> Val:
    return _wave(x, "cos", 0.5)


def _wave(x: Val, name: str, phase: float) -> Val:
    """sin(x + phase * pi). The C library takes the rare vector that holds a large angle."""
    f: Function = x.f
    rounder, parts, series = (
        (_ROUNDER, _PI_PARTS, _SIN)
        if x.dtype == F32
        else (_WIDE_ROUNDER, _WIDE_PI_PARTS, _SIN_SERIES)
    )
    shifted, integer = f.fma(x, 1 / math.pi, phase) + rounder, _INTEGERS[x.dtype]
    rest = _minus_multiple(x, shifted - rounder - phase, parts)
    wave = rest * polynomial(rest * rest, series)
    sign = shifted.bits_as(integer) << (8 * x.dtype.itemsize - 1)
    quick = (wave.bits_as(integer) ^ sign).bits_as(x.dtype)
    is_large = f.apply("fabs", x) > _REDUCIBLE_ANGLE
    return unless(is_large, quick, lambda angle: f.apply(name, angle), x)


def unless(is_hard: Val, quick: Val, exact: Callable[..., Val], *operands: Val) -> Val:
    """`quick`, but for a vector with a hard lane: then `exact` takes each lane on its own."""
    f, count = quick.f, max(quick.lanes, 1)
    result = f.variable(quick)
    with f.when(f.any(is_hard)):
        arrays = [f.array(count, quick.dtype) for _ in operands]
        for array, operand in zip(arrays, operands, strict=True):
            array.store(operand.spread(quick.lanes))
        with f.loop(count) as lane:
            (arrays[0] + lane).store(exact(*((array + lane).load() for array in arrays)))
        result.set(arrays[0].load(quick.lanes))
    return result.get()
