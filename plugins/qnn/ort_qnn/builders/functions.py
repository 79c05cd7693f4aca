"""Quotients, powers and logarithms that hold over the whole range of 16-bit floats."""

from __future__ import annotations

from functools import partial, reduce

import numpy as np

from ort_core.provider import Unsupported
from ort_qnn.builders.registry import ops
from ort_qnn.network.dtypes import SMALLEST_NORMAL
from ort_qnn.network.emitter import Emitter
from ort_qnn.network.ops import Tensor

_EXPONENTS = -20.0, 11.5  # beyond them Exp is 0 or has overflowed, and the HTP's gives anything
_MOST_FACTORS = 8


@ops.lowering("Div", since=7)
def quotient(
    g: Emitter, a: Tensor, b: Tensor, *, has_epsilon: bool = False, can_fall_back: bool
) -> Tensor:
    """The HTP takes 0 / 0 for 0, so an infinity takes its place and the run is refused. If the
    divisor was a tiny epsilon 0 is right, and is kept where no other provider can tell.
    """
    y = divide(g, a, b)
    is_right = (b.data is not None and b.data.all()) or (has_epsilon and not can_fall_back)
    is_suspect = g.is_half(y) and not is_right
    return g.select(g.compare("NotEqual", b, 0), y, np.inf) if is_suspect else y


def divide(g: Emitter, a: Tensor, b: Tensor) -> Tensor:
    """The HTP multiplies by a reciprocal, which is wrong unless both are normal numbers."""
    if not g.is_half(b):
        return g.binary("Divide", a, b)
    large, small = g.constant(2**-2, b), g.constant(2**10, b)
    if b.data is None:
        size = g.unary("Abs", b)
        factor = g.select(g.compare("Less", size, SMALLEST_NORMAL), small, 1)
        factor = g.select(g.compare("Greater", size, 0.5 / SMALLEST_NORMAL), large, factor)
    else:
        extremes = [abs(b.data) < SMALLEST_NORMAL, abs(b.data) > 0.5 / SMALLEST_NORMAL]
        if not np.any(extremes):
            return g.binary("Divide", a, b)
        factor = g.constant(np.select(extremes, [small.array, large.array], 1), b)
    return g.binary("Multiply", g.binary("Divide", a, g.binary("Multiply", b, factor)), factor)


@ops.lowering("Reciprocal")
def reciprocal(g: Emitter, x: Tensor) -> Tensor:
    return divide(g, g.weights(1, like=x), x)


@ops.lowering("Exp")
def exponential(g: Emitter, x: Tensor) -> Tensor:
    return g.unary("Exp", g.clipped(x, *_EXPONENTS) if g.is_half(x) else x)


@ops.lowering("Log")
def logarithm(g: Emitter, x: Tensor) -> Tensor:
    """Where there is none, the HTP gives some plain number. An infinity is noticed."""
    y = g.unary("Log", x)
    return g.select(g.compare("Greater", x, 0), y, -np.inf) if g.is_half(x) else y


@ops.lowering("Sqrt")
def square_root(g: Emitter, x: Tensor) -> Tensor:
    return _undefined_below_zero(g, x, g.unary("SquareRoot", x))


def _undefined_below_zero(g: Emitter, x: Tensor, y: Tensor) -> Tensor:
    return g.select(g.compare("Less", x, 0), g.constant(np.inf, y), y) if g.is_half(x) else y


@ops.lowering("Pow", since=7)
def power(g: Emitter, x: Tensor, exponent: Tensor) -> Tensor:
    is_scalar = exponent.data is not None and exponent.size == 1
    number = exponent.array.item() if is_scalar else np.nan
    if number in range(1, _MOST_FACTORS + 1) and (number == 2 or not x.encoding):
        return reduce(partial(g.binary, "Multiply"), [x] * int(number))
    if not x.is_real:
        raise Unsupported("QNN has no exact powers of integers")
    if x.encoding:
        raise Unsupported("the HTP's quantized powers are not accurate")
    if number == 0.5:
        return square_root(g, x)
    if number == -0.5:
        return _undefined_below_zero(g, x, reciprocal(g, g.unary("SquareRoot", x)))
    if number in range(-_MOST_FACTORS, 0):
        return power(g, reciprocal(g, x), g.constant(-number, x))
    exponent = g.cast(exponent, x.dtype)
    if not g.is_half(x):
        return g.binary("Power", x, exponent)
    y = _signed_power(g, x, exponent)
    of_zero = g.select(g.compare("Greater", exponent, 0), g.constant(0, x), np.inf)
    y = g.select(g.compare("NotEqual", x, 0), y, of_zero)
    return g.select(g.compare("NotEqual", exponent, 0), y, 1)


def _signed_power(g: Emitter, x: Tensor, exponent: Tensor) -> Tensor:
    """For a negative base the HTP gives some plain number, even where there is no power."""
    size = g.binary("Power", g.unary("Abs", x), exponent)
    half = g.binary("Multiply", exponent, 0.5)
    is_even, is_whole = (g.compare("Equal", g.unary("Floor", e), e) for e in (half, exponent))
    of_negative = g.select(is_whole, g.select(is_even, size, g.unary("Neg", size)), np.inf)
    return g.select(g.compare("Less", x, 0), of_negative, size)


@ops.lowering("Softplus")
def softplus(g: Emitter, x: Tensor) -> Tensor:
    """As `max(x, 0) + log(1 + exp(-abs(x)))`, in which nothing overflows."""
    tail = exponential(g, g.unary("Neg", g.unary("Abs", x)))
    excess = g.unary("Log", g.binary("Add", tail, 1))
    if g.is_half(x):  # where adding 1 loses more of the tail than the logarithm changes it
        excess = g.select(g.compare("Less", tail, 2**-5), tail, excess)
    return g.binary("Add", g.compute("Relu", [x], x.shape), excess)


@ops.lowering("Mish")
def mish(g: Emitter, x: Tensor) -> Tensor:
    return g.binary("Multiply", x, g.compute("Tanh", [softplus(g, x)], x.shape))
