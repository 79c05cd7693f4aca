"""Cheaper or more accurate forms of an expression, with the same NaNs and infinities."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ort_core.expressions import expr as e
from ort_core.expressions.expr import Expr
from ort_core.graph.nodes import Value
from ort_core.graph.types import Array
from ort_core.loop_ir.dtypes import F32
from ort_core.loop_ir.primitives import ROUND, erfc, fma, rescale
from ort_core.loop_ir.substitution import renumbered
from ort_core.loop_ir.translation.reductions import mean, mean_square

_MAX_PARAMETERS = 1 << 16
_MAX_OFFSET = 1 << 17  # quantization steps. Rounding it costs under a hundredth of one
_SMOOTH = ("erf", "tanh", "sigmoid")  # their results hardly feel the last bit of an argument


def simplified(root: Expr, inputs: Sequence[Value]) -> tuple[Expr, list[Value]]:
    """The new expression and its inputs, which may include new constants."""
    operands, done = list(inputs), dict[Expr, Expr]()
    for expr in e.walk([root]):
        arguments = tuple(done[part] for part in expr.arguments)
        done[expr] = _rewritten(e.make_expr(expr.primitive, arguments, expr.dtype, expr.payload))
        if expr.primitive == rescale:
            done[expr] = _as_multiply_adds(arguments[0] * arguments[1], operands)
    return renumbered(done[root], operands)


@dataclass(frozen=True)
class _Linear:
    """The sum of `offset` and of each term times its factor."""

    factors: Mapping[Expr, Array]
    offset: Array

    @property
    def is_safe(self) -> bool:
        """Infinities do not multiply out, nor do large parts that cancel."""
        reals = [term for term in self.factors if not _is_whole(term)]
        return (
            len(reals) <= 1
            and bool((np.abs(self.offset) <= _MAX_OFFSET).all())
            and all((np.abs(factor) <= np.finfo(F32).max).all() for factor in self.factors.values())
        )

    def times(self, factor: Array) -> _Linear:
        return _Linear(
            {term: own * factor for term, own in self.factors.items()}, self.offset * factor
        )

    def plus(self, other: _Linear) -> _Linear:
        summed = {
            term: self.factors.get(term, 0) + factor for term, factor in other.factors.items()
        }
        return _Linear({**self.factors, **summed}, self.offset + other.offset)


def _is_whole(term: Expr) -> bool:
    is_cast = term.primitive == e.CAST
    return term.arguments[0].dtype.kind in "iu" if is_cast else term.primitive == e.rint


def _linear(expr: Expr, forms: Mapping[Expr, _Linear], inputs: Sequence[Value]) -> _Linear:
    constant = inputs[expr.payload].constant if expr.primitive == e.INPUT else expr.value
    if constant is not None and constant.size <= _MAX_PARAMETERS:
        return _Linear({}, constant.astype(float))
    if expr.primitive in (e.add, e.subtract, e.multiply):
        a, b = (forms[argument] for argument in expr.arguments)
        if expr.primitive != e.multiply:
            return a.plus(b if expr.primitive == e.add else b.times(np.array(-1.0)))
        if not (a.factors and b.factors):
            return a.times(b.offset) if a.factors else b.times(a.offset)
    match expr:  # what was just quantized needs rounding, but no trip through an integer
        case Expr(e.CAST, (Expr(e.CAST, (Expr(e.add, (Expr(rounding, (x,)), zero)),)),)):
            if rounding == ROUND and zero.value is not None:
                return _Linear({e.rint(x): np.array(1.0)}, zero.value.astype(float))
    return _Linear({expr: np.array(1.0)}, np.array(0.0))


def _as_multiply_adds(expr: Expr, inputs: list[Value]) -> Expr:
    """A quantized op's scales, zero points and bias, multiplied out."""

    def operand(data: Array) -> Expr:
        if np.size(data) == 1:
            return e.constant(np.reshape(data, ()), F32)
        inputs.append(Value.of(data, F32))
        return e.variable(len(inputs) - 1, F32)

    forms: dict[Expr, _Linear] = {}
    with np.errstate(all="ignore"):
        for part in e.walk([expr]):
            if part.dtype == F32:
                forms[part] = _linear(part, forms, inputs)
    linear = forms[expr]
    if not linear.is_safe:
        return expr
    result = operand(linear.offset)
    for term, factor in linear.factors.items():
        result = fma(term, operand(factor), result)
    return result


def _in_float32(variance: Expr) -> Expr:
    """What a norm takes the root of. Nothing cancels against its mean, which needs no float64."""
    match variance:
        case Expr(e.add, (term, epsilon)) if epsilon.value is not None and epsilon.value >= 0:
            return _in_float32(term) + epsilon
        case Expr(e.CAST, (Expr(e.divide, (Expr(_, (Expr(_, (Expr(_, (x, _)),)),)), _)),)):
            if variance is mean(x * x):
                return mean_square(x)
    return variance


def _rewritten(expr: Expr) -> Expr:
    if expr.dtype != F32:
        return expr
    if expr.primitive == e.sqrt:
        return e.sqrt(_in_float32(expr.arguments[0]))
    if expr.primitive.name in _SMOOTH and (quotient := expr.arguments[0]).primitive == e.divide:
        x, divisor = quotient.arguments
        if divisor.value is not None and 1e-30 < np.abs(divisor.value) < 1e30:
            return expr.primitive(x * (1 / float(divisor.value)))
    if expr.primitive == e.add:
        for term, other in (expr.arguments, expr.arguments[::-1]):
            if term.primitive.name == "erf" and other.value == 1:  # Gelu, where the sum cancels
                return erfc(-term.arguments[0])
    return expr
