"""Exchanging the inputs and the types of an expression."""

from __future__ import annotations

from collections.abc import Sequence

from ort_core.expressions.expr import CAST, INPUT, Expr, constant, make_expr, variable, walk
from ort_core.graph.nodes import Value
from ort_core.loop_ir.dtypes import F32, F64
from ort_core.loop_ir.primitives import LOOKUP


def positions_read(expr: Expr) -> list[int]:
    return list(dict.fromkeys(e.payload for e in walk([expr]) if e.primitive in (INPUT, LOOKUP)))


def renumbered(expr: Expr, inputs: Sequence[Value]) -> tuple[Expr, list[Value]]:
    """`expr` and just the inputs that it reads."""
    used = positions_read(expr)
    if used == list(range(len(used))):
        return expr, list(inputs[: len(used)])
    moved = {old: variable(new, inputs[old].dtype) for new, old in enumerate(used)}
    return with_inputs(expr, moved), [inputs[old] for old in used]


def with_inputs(root: Expr, inputs: dict[int, Expr]) -> Expr:
    """`root` with its inputs exchanged. The table of a lookup can only become another input."""
    done: dict[Expr, Expr] = {}
    for expr in walk([root]):
        if expr.primitive == INPUT:
            done[expr] = inputs[expr.payload]
        else:
            payload = inputs[expr.payload].payload if expr.primitive == LOOKUP else expr.payload
            arguments = tuple(done[part] for part in expr.arguments)
            done[expr] = make_expr(expr.primitive, arguments, expr.dtype, payload)
    return done[root]


def in_float32(root: Expr) -> Expr:
    """`root`, whose inputs are not float64, with float32 wherever it has that type."""
    done: dict[Expr, Expr] = {}
    for expr in walk([root]):
        dtype = F32 if expr.dtype == F64 else expr.dtype
        arguments = tuple(done[part] for part in expr.arguments)
        if expr.value is not None:
            done[expr] = constant(expr.value, dtype)
        elif expr.primitive == CAST:
            done[expr] = arguments[0].astype(dtype)
        else:
            done[expr] = make_expr(expr.primitive, arguments, dtype, expr.payload)
    return done[root]
