"""Tables in place of what an expression computes from one quantized value to another.

Between its roundings, a quantized activation takes dozens of instructions, for only 256 cases.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from ort_core.provider import Array, Expr
from ort_core.provider import expr as e
from ort_core.provider.loops import LOOKUP, round_to_int
from ort_cpu.codegen import primitives
from ort_cpu.codegen.byte_tables import has_shuffles
from ort_cpu.codegen.values import F32, I8, U8
from ort_cpu.lowering.builder import RegionBuilder
from ort_cpu.lowering.views import View

_WORTH_A_TABLE = 20  # instructions
_KERNELS: dict[str, Callable[..., Any]] = {
    "cast": np.asarray,
    "fma": lambda a, b, c: a.astype(float) * b + c,
    "rescale": np.multiply,
    "round_to_int": np.rint,
    "erfc": np.vectorize(math.erfc),
}


def tabulated(region: RegionBuilder, expr: Expr, inputs: int) -> tuple[Expr, list[View]]:
    """The new expression, and the tables that follow its `inputs`. It looks them up by uint8."""
    if not has_shuffles(region.target):
        return expr, []
    expr, tables = _tabulated(expr, inputs)
    return expr, [replace(region.constant(table), shape=(), strides=()) for table in tables]


@dataclass(frozen=True)
class _Cases:
    """An expression's `values` for each level of `source`. A constant has no source.

    If it is quantized itself, its levels start at `lowest`.
    """

    source: Expr | None
    values: Array
    lowest: int | None = None


@lru_cache(maxsize=256)
def _tabulated(root: Expr, inputs: int) -> tuple[Expr, list[Array]]:
    cases, needed, sources = _all_cases(root), {root}, dict[Expr, Expr | None]()
    for expr in reversed(e.walk([root])):
        if expr in needed:
            sources[expr] = source = _shortcut(expr, cases)
            needed.update(expr.arguments if source is None else [source])
    tables, done = list[Array](), dict[Expr, Expr]()
    for expr, source in reversed(sources.items()):
        if source is None:
            arguments = tuple(done[part] for part in expr.arguments)
            done[expr] = e.make_expr(expr.primitive, arguments, expr.dtype, expr.payload)
        elif _are_equal(cases[expr], cases[source]):
            done[expr] = done[source]
        else:
            index, lowest = _as_byte(done[source], cases[source].lowest or 0), cases[expr].lowest
            byte = e.make_expr(LOOKUP, (index,), U8, inputs + len(tables))
            done[expr] = byte.astype(expr.dtype) + lowest if lowest else byte.astype(expr.dtype)
            tables.append((cases[expr].values.astype(int) - (lowest or 0)).astype(U8))
    return done[root], tables


def _shortcut(expr: Expr, cases: Mapping[Expr, _Cases]) -> Expr | None:
    """The quantized value by which `expr` is best looked up, if any."""
    own = cases.get(expr)
    if own is None or own.lowest is None or own.source is None or own.source is expr:
        return None
    between = (part for part in e.walk([expr], {own.source}) if cases[part].source)
    is_costly = sum(map(primitives.own_cost, between)) >= _WORTH_A_TABLE
    return own.source if is_costly or _are_equal(own, cases[own.source]) else None


def _are_equal(a: _Cases, b: _Cases) -> bool:
    return a.values.dtype == b.values.dtype and np.array_equal(a.values, b.values)


def _as_byte(quantized: Expr, lowest: int) -> Expr:
    whole = round_to_int(quantized.arguments[0]) if quantized.dtype == F32 else quantized
    return (whole - lowest).astype(U8)


@np.errstate(all="ignore")
def _all_cases(root: Expr) -> dict[Expr, _Cases]:
    """For the parts that depend on one quantized value, or on nothing."""
    cases: dict[Expr, _Cases] = {}
    for expr in e.walk([root]):
        known = _evaluated(expr, cases)
        if levels := _levels(expr, cases):
            every = np.minimum(levels[0] + np.arange(256), levels[-1]).astype(expr.dtype)
            known = replace(known or _Cases(expr, every), lowest=levels[0])
        if known:
            cases[expr] = known
    return cases


def _evaluated(expr: Expr, cases: Mapping[Expr, _Cases]) -> _Cases | None:
    if (number := expr.value) is not None:
        return _Cases(None, number)
    if not expr.arguments or not all(part in cases for part in expr.arguments):
        return None
    sources = {cases[part].source for part in expr.arguments} - {None}
    kernel = _KERNELS.get(expr.primitive.name, expr.primitive.numpy)
    if len(sources) > 1 or not callable(kernel):
        return None
    values = np.asarray(kernel(*(cases[part].values for part in expr.arguments)))
    return _Cases(next(iter(sources), None), values.astype(expr.dtype))


def _levels(expr: Expr, cases: Mapping[Expr, _Cases]) -> range | None:
    """Those of a byte, or of a float32 that is clamped and rounded as QuantizeLinear does it."""
    if expr.dtype in (U8, I8):
        return range(np.iinfo(expr.dtype).min, np.iinfo(expr.dtype).max + 1)
    match expr:
        case Expr(e.rint, (Expr(e.WHERE, (_, Expr(e.WHERE, (_, x, low)) as raised, high)),)):
            is_clamp = raised is e.where(x > low, x, low)
            is_clamp &= expr is e.rint(e.where(raised < high, raised, high))
            are_fixed = all(end in cases and not cases[end].source for end in (low, high))
            if is_clamp and are_fixed and expr.dtype == F32:
                first, last = (np.rint(cases[end].values) for end in (low, high))
                if -256 <= first <= last < min(first + 256, 256):
                    return range(int(first), int(last) + 1)
    return None
