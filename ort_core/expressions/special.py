"""The rarer primitives, and NumPy's form of those that it lacks."""

from __future__ import annotations

import math
from functools import cache
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev

from ort_core.expressions.expr import Primitive
from ort_core.graph.types import Array

_ERF_END, _ERF_PIECES, _ERF_DEGREE = 6, 192, 7  # beyond the end, erf rounds to 1 in float64


@cache
def _erf_table() -> Array:
    """Polynomials for erf(x) / x, one column for each piece, over [-1, 1] within the piece."""
    nodes = chebyshev.chebpts1(_ERF_DEGREE + 1)
    points = (np.arange(_ERF_PIECES) + (nodes[:, None] + 1) / 2) * _ERF_END / _ERF_PIECES
    ratios = np.vectorize(math.erf)(points) / points
    return np.linalg.solve(np.vander(nodes), ratios)


def _erf(x: Array) -> Array:
    clipped = np.clip(x, -_ERF_END, _ERF_END)
    position = np.abs(clipped) * (_ERF_PIECES / _ERF_END)
    piece = np.fmin(position, _ERF_PIECES - 1).astype(np.intp)
    offset, ratio = 2 * (position - piece.astype(x.dtype)) - 1, np.zeros_like(x)
    for row in _erf_table().astype(x.dtype)[0 if x.dtype == np.float64 else 4 :]:
        ratio = ratio * offset + row.take(piece)
    return np.where(np.abs(x) >= _ERF_END, np.sign(x), np.clip(ratio * clipped, -1, 1))


def _sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


def _integer_power(base: Array, exponent: Array) -> Any:
    """Integer powers. A negative exponent truncates toward zero, where NumPy would raise."""
    if exponent.dtype.kind == "u":
        return np.power(base, exponent)
    whole = np.power(base, np.where(exponent < 0, exponent & 1, exponent))
    return np.where((exponent < 0) & (np.abs(base) != 1), 0, whole)


erf = Primitive("erf", _erf)
sigmoid = Primitive("sigmoid", _sigmoid)
log1p = Primitive("log1p", np.log1p)
expm1 = Primitive("expm1", np.expm1)
integer_power = Primitive("integer_power", _integer_power)
fmod = Primitive("fmod", np.fmod)  # takes the dividend's sign
remainder = Primitive("remainder", np.remainder)  # takes the divisor's sign
shift_left = Primitive("shift_left", np.left_shift)
shift_right = Primitive("shift_right", np.right_shift)
tan = Primitive("tan", np.tan)
sinh = Primitive("sinh", np.sinh)
cosh = Primitive("cosh", np.cosh)
asin = Primitive("asin", np.arcsin)
acos = Primitive("acos", np.arccos)
atan = Primitive("atan", np.arctan)
asinh = Primitive("asinh", np.arcsinh)
acosh = Primitive("acosh", np.arccosh)
atanh = Primitive("atanh", np.arctanh)

SHORT_SUM = 64
"""So many floats may be added one after another, in their own type."""
