"""Expressions as machine code."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable

import numpy as np

from ort_core.provider import DType, Expr
from ort_core.provider.expr import CAST, CONSTANT, INPUT, walk
from ort_core.provider.loops import (
    LOOKUP,
    REDUCTIONS,
    REINTERPRET,
    reduce_fmax,
    reduce_max,
    reduce_min,
    reduce_prod,
    reduce_sum,
)
from ort_cpu.codegen import float_math, rare_math
from ort_cpu.codegen.function import Function
from ort_cpu.codegen.target import Target
from ort_cpu.codegen.values import BOOL, F16, F32, F64, I32, Val


def _extreme(pick: Callable[[Function, Val, Val], Val]) -> Callable[[Val, Val], Val]:
    def emit(a: Val, b: Val) -> Val:
        if _is_number(a):
            a, b = b, a
        result = pick(a.f, a, b)
        return (
            result if a.dtype.kind != "f" or _is_number(b) else a.f.select(b.equals(b), result, b)
        )

    return emit


def _is_number(value: Val) -> bool:
    return value.text[0] != "%" and not re.search("0x[7f]ff(?!0{13})", value.text)  # any NaN


def _divide(a: Val, b: Val) -> Val:
    """Integer division never traps: by 0 it gives 0, and by -1 it wraps."""
    if a.dtype.kind == "f":
        return a / b
    f, by_zero = a.f, b.equals(0)
    by_minus_one = b.equals(-1) if a.dtype.kind == "i" else by_zero
    divisor = f.select(by_zero | by_minus_one, 1, b)
    # CPUs divide no vectors of integers, and float64 is exact for these.
    in_floats = b.lanes and a.dtype.itemsize <= 4
    quotient = (a.to(F64) / divisor.to(F64)).to(a.dtype) if in_floats else a / divisor
    return f.select(by_zero, 0, f.select(by_minus_one, -a, quotient))


def _fmod(a: Val, b: Val) -> Val:
    if a.dtype.kind == "f":
        return rare_math.fmod(a, b)
    return a.f.select(b.equals(0), 0, a - _divide(a, b) * b)


def _remainder(a: Val, b: Val) -> Val:
    rest = _fmod(a, b)
    return a.f.select(~rest.equals(0) & ((rest ^ b) < 0), rest + b, rest)


def _shift(move: Callable[[Val, Val], Val]) -> Callable[[Val, Val], Val]:
    """As in NumPy, a count from the width on, or a negative one, shifts all bits out."""

    def emit(x: Val, count: Val) -> Val:
        last = 8 * x.dtype.itemsize - 1
        is_within = (count & ~last).equals(0)
        return x.f.select(is_within, move(x, count & last), move(move(x, x.like(last)), x.like(1)))

    return emit


def _rounding(name: str) -> Callable[[Val], Val]:
    return lambda x: x.f.apply(name, x) if x.dtype.kind == "f" else x


def round_to_int32(x: Val) -> Val:
    rounder = x.like(1.5 * 2**23)
    return (x + rounder).bits_as(I32) - rounder.bits_as(I32)


maximum = _extreme(lambda f, a, b: f.max(a, b))
minimum = _extreme(lambda f, a, b: f.min(a, b))

_ANY_TYPE: dict[str, Callable[..., Val]] = {
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": Val.equals,
    "maximum": maximum,
    "minimum": minimum,
    "where": lambda condition, a, b: a.f.select(condition, a, b),
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "invert": operator.invert,
}
_NUMBERS: dict[str, Callable[..., Val]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": _divide,
    "negative": operator.neg,
    "absolute": lambda x: x.f.apply("fabs", x) if x.dtype.kind == "f" else x.f.select(x < 0, -x, x),
    "floor": _rounding("floor"),
    "ceil": _rounding("ceil"),
    "rint": _rounding("rint"),
}
_INTEGERS: dict[str, Callable[..., Val]] = {
    "fmod": _fmod,
    "remainder": _remainder,
    "shift_left": _shift(operator.lshift),
    "shift_right": _shift(operator.rshift),
}
_FLOATS: dict[str, Callable[..., Val]] = {
    "sqrt": lambda x: x.f.apply("sqrt", x),
    "rescale": operator.mul,
    "fma": lambda a, b, c: a.f.fma(a, b, c),
}
_ELEMENTARY: dict[str, Callable[..., Val]] = {
    "exp": float_math.exp,
    "exp_nonpositive": float_math.quick_exp,
    "expm1": float_math.expm1,
    "log": float_math.log,
    "log1p": float_math.log1p,
    "tanh": float_math.tanh,
    "sigmoid": float_math.sigmoid,
    "sin": float_math.sin,
    "cos": float_math.cos,
}
_FLOAT32: dict[str, Callable[..., Val]] = {
    "erf": float_math.erf,
    "erfc": float_math.erfc,
    "round_to_int": round_to_int32,
    "fmod": _fmod,
    "power": rare_math.power,
    "tan": rare_math.tan,
    "sinh": rare_math.sinh,
    "cosh": rare_math.cosh,
    "asin": rare_math.asin,
    "acos": rare_math.acos,
    "atan": rare_math.atan,
    "asinh": rare_math.asinh,
    "acosh": rare_math.acosh,
    "atanh": rare_math.atanh,
}
_COSTLY = _ELEMENTARY | _FLOAT32
_EMITTERS = _ANY_TYPE | _NUMBERS | _INTEGERS | _FLOATS | _COSTLY


def native_dtypes(target: Target) -> frozenset[DType]:
    return frozenset(map(np.dtype, "?bBhHiIqQfd" + "e" * target.has_half))


def can_emit(expr: Expr) -> bool:
    """float16 is only stored, chosen and converted, by way of float32."""
    name, dtype = expr.primitive.name, (expr.arguments or [expr])[-1].dtype
    if expr.primitive == CAST:
        return (dtype, expr.dtype) != (F64, F16)  # which would be rounded twice
    if not expr.arguments or expr.primitive in (LOOKUP, REINTERPRET) or name == "where":
        return True
    if name in _NUMBERS or expr.primitive in REDUCTIONS:
        return dtype not in (BOOL, F16)
    if name in _INTEGERS and dtype.kind in "iu":
        return True
    if name in _FLOATS or name in _ELEMENTARY:
        return dtype.kind == "f" and dtype != F16
    return dtype != F16 if name in _ANY_TYPE else name in _FLOAT32 and dtype == F32


def cost(root: Expr) -> int:
    """About how many instructions one vector takes."""
    return sum(map(own_cost, walk([root])))


def own_cost(expr: Expr) -> int:
    return 16 if expr.primitive.name in _COSTLY else 1


def combine(reduction: Expr, so_far: Val, item: Val) -> Val:
    if reduction.primitive == reduce_fmax:
        return so_far.f.max(so_far, item)
    combiners = {
        reduce_sum: operator.add,
        reduce_prod: operator.mul,
        reduce_max: maximum,
        reduce_min: minimum,
    }
    result: Val = combiners[reduction.primitive](so_far, item)
    return result


def emit_expr(
    f: Function, root: Expr, known: dict[Expr, Val], load: Callable[[int, Val | None], Val]
) -> Val:
    """Adds to `known`. `load` takes an input's position and, for a lookup, its index.

    What is the same in all lanes stays a scalar.
    """
    for expr in walk([root], known):
        arguments = [known[argument] for argument in expr.arguments]
        if expr.primitive in (INPUT, LOOKUP):
            known[expr] = load(expr.payload, arguments[0] if arguments else None)
        elif expr.primitive == CONSTANT:
            known[expr] = f.constant(expr.value, expr.dtype)
        elif expr.primitive == CAST:
            is_half = F16 in (arguments[0].dtype, expr.dtype)
            known[expr] = (arguments[0].to(F32) if is_half else arguments[0]).to(expr.dtype)
        elif expr.primitive == REINTERPRET:
            known[expr] = arguments[0].bits_as(expr.dtype)
        else:
            known[expr] = _EMITTERS[expr.primitive.name](*arguments)
    return known[root]
