"""Cheaper or more accurate forms of an expression, with the same NaNs and infinities."""

from __future__ import annotations

import numpy as np

from ort_core.provider import Expr
from ort_core.provider import expr as e
from ort_cpu.codegen.primitives import erfc
from ort_cpu.codegen.values import F32

_SMOOTH = ("erf", "tanh", "sigmoid")  # their results hardly feel the last bit of an argument


def simplified(root: Expr) -> Expr:
    done: dict[Expr, Expr] = {}
    for expr in e.walk([root]):
        arguments = tuple(done[part] for part in expr.arguments)
        done[expr] = _rewritten(e.make_expr(expr.primitive, arguments, expr.dtype, expr.payload))
    return done[root]


def _rewritten(expr: Expr) -> Expr:
    if expr.dtype != F32:
        return expr
    if expr.primitive.name in _SMOOTH and (quotient := expr.arguments[0]).primitive == e.divide:
        x, divisor = quotient.arguments
        if divisor.value is not None and 1e-30 < np.abs(divisor.value) < 1e30:
            return expr.primitive(x * (1 / float(divisor.value)))
    if expr.primitive == e.add:
        for term, other in (expr.arguments, expr.arguments[::-1]):
            if term.primitive.name == "erf" and other.value == 1:  # Gelu, where the sum cancels
                return erfc(-term.arguments[0])
    return expr
