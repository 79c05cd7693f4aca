"""Rounding the operands of products to bfloat16, for sessions that ask for it.

Both become the bits of such values, as uint16, if the depth is whole pairs.
"""

from __future__ import annotations

from dataclasses import replace

from ort_core.provider import Expr, Value
from ort_core.provider import expr as e
from ort_core.provider.loops import Convolution, Dense, Rewriter, reinterpret
from ort_cpu.codegen.values import F32, U16, U32


def _rounded(bits: Expr) -> Expr:
    """The upper half of a float32's bits, rounded to even. NaN stays NaN."""
    nearest = (bits + 0x7FFF + (bits / 0x10000 & 1)) / 0x10000
    return e.where(bits & 0x7FFFFFFF > 0x7F800000, 0x7FC0, nearest).astype(U16)


def round_operands(b: Rewriter, op: Dense | Convolution, x: Value, *_: Value) -> Value | None:
    if op.weights is None or x.dtype != F32 or (isinstance(op, Convolution) and op.are_padded):
        return None
    if op.weights.shape[isinstance(op, Convolution)] % 2:
        return None
    weights = e.Evaluator(_rounded(e.variable(0, U32)))(op.weights.view(U32))
    bits = b.loop(lambda x: _rounded(reinterpret(x, U32)), x)
    return b.emit(replace(op, weights=weights), [bits], F32, b.shape)
