"""Expressions as machine code, and the primitives that only generated code has."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ort_core.provider import DType, Expr
from ort_core.provider.expr import CAST, CONSTANT, INPUT, Primitive, make_expr, walk
from ort_cpu.codegen import float_math
from ort_cpu.codegen.function import Function
from ort_cpu.codegen.target import Target
from ort_cpu.codegen.values import BOOL, F16, F32, I32, I64, Val


def _native(name: str) -> Primitive:
    return Primitive(name, NotImplemented)


# Reductions, over the axes that the loop which holds them reduces. `peak` may pass over a NaN.
total, highest, lowest, peak = map(_native, ("total", "highest", "lowest", "peak"))
REDUCTIONS = (total, highest, lowest, peak)
decay = _native("decay")  # exp of what is at most 0
erfc, fma = _native("erfc"), _native("fma")
rescale = _native("rescale")  # the last product of a quantized op, which may be multiplied out
_COUNT, LOOKUP, ROUND = _native("count"), _native("lookup"), _native("round_to_int")


def count(dtype: DType) -> Expr:
    """How many elements each reduction takes."""
    return make_expr(_COUNT, (), I64).astype(dtype)


def lookup(table: Expr, index: Expr) -> Expr:
    """An element of the input `table`, moved along its lookup axis. A bad index fails the run."""
    return make_expr(LOOKUP, (index.astype(I64),), table.dtype, table.payload)


def round_to_int(x: Expr) -> Expr:
    """The nearest int32, halves to even, of a float32 that is below 2**22 in size."""
    return make_expr(ROUND, (x,), I32)


COUNT = count(I64)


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
    return value.text[0] != "%" and "ff8" not in value.text


def _divide(a: Val, b: Val) -> Val:
    """Integer division never traps: by 0 it gives 0, and by -1 it wraps."""
    if a.dtype.kind == "f":
        return a / b
    f, by_zero = a.f, b.equals(0)
    by_minus_one = b.equals(-1) if a.dtype.kind == "i" else by_zero
    quotient = a / f.select(by_zero | by_minus_one, 1, b)
    return f.select(by_zero, 0, f.select(by_minus_one, -a, quotient))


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
_FLOATS: dict[str, Callable[..., Val]] = {
    "sqrt": lambda x: x.f.apply("sqrt", x),
    "rescale": operator.mul,
    "fma": lambda a, b, c: a.f.fma(a, b, c),
}
_FLOAT32: dict[str, Callable[..., Val]] = {
    "exp": float_math.exp,
    "decay": float_math.quick_exp,
    "expm1": float_math.expm1,
    "log": float_math.log,
    "log1p": float_math.log1p,
    "erf": float_math.erf,
    "erfc": float_math.erfc,
    "tanh": float_math.tanh,
    "sigmoid": float_math.sigmoid,
    "sin": float_math.sin,
    "cos": float_math.cos,
    "round_to_int": round_to_int32,
}
_EMITTERS = _ANY_TYPE | _NUMBERS | _FLOATS | _FLOAT32


def is_native_dtype(dtype: DType, target: Target) -> bool:
    is_plain = dtype.isbuiltin == 1 and dtype.kind in "biuf" and dtype.itemsize <= 8
    return is_plain and (dtype != F16 or target.has_half)


def can_emit(root: Expr, target: Target) -> bool:
    """float16 is only stored, chosen and converted to and from float32."""
    for expr in walk([root]):
        name, dtype = expr.primitive.name, (expr.arguments or [expr])[-1].dtype
        if not is_native_dtype(expr.dtype, target):
            return False
        if expr.primitive == CAST:
            is_known = F16 not in (dtype, expr.dtype) or F32 in (dtype, expr.dtype)
        elif not expr.arguments or expr.primitive == LOOKUP or name == "where":
            is_known = True
        elif name in _NUMBERS or expr.primitive in REDUCTIONS:
            is_known = dtype not in (BOOL, F16)
        elif name in _FLOATS:
            is_known = dtype.kind == "f" and dtype != F16
        else:
            is_known = dtype != F16 if name in _ANY_TYPE else name in _FLOAT32 and dtype == F32
        if not is_known:
            return False
    return True


def cost(root: Expr) -> int:
    """About how many instructions one vector takes."""
    return sum(16 if expr.primitive.name in _FLOAT32 else 1 for expr in walk([root]))


def identity(reduction: Expr) -> Any:
    if reduction.primitive == total:
        return 0
    if reduction.dtype.kind == "f":
        return np.inf if reduction.primitive == lowest else -np.inf
    limits = np.iinfo(reduction.dtype)
    return limits.max if reduction.primitive == lowest else limits.min


def combine(reduction: Expr, so_far: Val, item: Val) -> Val:
    if reduction.primitive == peak:
        return so_far.f.max(so_far, item)
    combiner = {total: operator.add, highest: maximum, lowest: minimum}[reduction.primitive]
    result: Val = combiner(so_far, item)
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
            known[expr] = arguments[0].to(expr.dtype)
        else:
            known[expr] = _EMITTERS[expr.primitive.name](*arguments)
    return known[root]
