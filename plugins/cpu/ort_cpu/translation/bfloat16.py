"""Rounding the operands of products to bfloat16, for sessions that ask for it."""

from __future__ import annotations

from ort_core.provider import Array, Expr, Value
from ort_core.provider import expr as e
from ort_cpu.codegen.primitives import reinterpret
from ort_cpu.codegen.values import F32, U16, U32
from ort_cpu.translation.translator import Translator


def _rounded(bits: Expr) -> Expr:
    """The upper half of a float32's bits, rounded to even. NaN stays NaN."""
    nearest = (bits + 0x7FFF + (bits / 0x10000 & 1)) / 0x10000
    return e.where(bits & 0x7FFFFFFF > 0x7F800000, 0x7FC0, nearest).astype(U16)


def narrowed(t: Translator, x: Value, weights: Array, depth: int) -> tuple[Value, Array]:
    """Both as the bits of bfloat16 values, if that is wanted and the depth is whole pairs."""
    if not t.target.rounds_products or x.dtype != F32 or depth % 2:
        return x, weights
    round_weights = e.Evaluator(_rounded(e.variable(0, U32)))
    return t.loop(lambda x: _rounded(reinterpret(x, U32)), x), round_weights(weights.view(U32))
