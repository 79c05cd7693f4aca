"""Matrix products: of floats, and of the integers behind quantized floats."""

from __future__ import annotations

import numpy as np

from ort_core.errors import Unsupported
from ort_core.expressions.expr import Expr
from ort_core.graph.nodes import Value
from ort_core.graph.types import Array
from ort_core.loop_ir.dtypes import F32, I32
from ort_core.loop_ir.ops import BatchMatMul, Dense, IntegerDense
from ort_core.loop_ir.translation.integers import (
    as_signed,
    dequantized,
    float_weights,
    require_bytes,
    rescaled,
)
from ort_core.loop_ir.translation.translator import Translator, translations
from ort_core.passes.qdq import Quantized


def dense(t: Translator, a: Value, weights: Array) -> Value:
    return t.emit(Dense(weights), [a], F32, (*a.shape[:-1], weights.shape[1]))


@translations.register("MatMul")
def matmul(t: Translator, a: Value, b: Value) -> Value:
    return _product(t, a, b, False, False)


@translations.register("Gemm", since=7)
def gemm(
    t: Translator,
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
) -> Value:
    def finish(y: Expr, c: Expr | None) -> Expr:
        y = y if alpha == 1 else y * alpha
        return y if c is None or beta == 0 else y + (c if beta == 1 else c * beta)

    return t.loop(finish, _product(t, a, b, bool(transA), bool(transB)), c)


def _product(t: Translator, a: Value, b: Value, flip_a: bool, flip_b: bool) -> Value:
    if a.dtype != F32:
        raise Unsupported(f"it multiplies {a.dtype}")
    if b.rank == 2 and not flip_a:
        left, right = dequantized(t, a, None), dequantized(t, b, int(not flip_b))
        if left and right and right.integers.constant is not None:
            return _quantized(t, left, right, flip_b)
    a = t.transpose(a, (1, 0)) if flip_a else a
    if all(dim == 1 for dim in b.shape[:-2]) and (weights := float_weights(t, b)) is not None:
        matrix = weights.reshape(weights.shape[-2:] if b.rank > 1 else (-1, 1))
        return t.reshape(dense(t, a, matrix.T if flip_b else matrix), t.shape)
    b = t.transpose(b, (1, 0)) if flip_b else b
    rows = a if a.rank > 1 else t.reshape(a, (1, *a.shape))
    columns = b if b.rank > 1 else t.reshape(b, (*b.shape, 1))
    batch = t.shape[: max(a.rank, b.rank, 2) - 2]
    shape = (*batch, rows.shape[-2], columns.shape[-1])
    return t.reshape(t.emit(BatchMatMul(), [rows, columns], F32, shape), t.shape)


def _quantized(t: Translator, a: Quantized, b: Quantized, flip_b: bool) -> Value:
    weights = b.integers.array.T if flip_b else b.integers.array
    sums = integer_product(
        t, a.integers, t.constant(a.quantization.zero_point), weights, b.quantization.zero_point
    )
    return rescaled(t, sums, a, b, sums.rank - 1)


@translations.register("MatMulInteger")
def matmul_integer(
    t: Translator, a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Value:
    if b.rank != 2 or (a_zero and any(dim != 1 for dim in a_zero.shape)):
        raise Unsupported("B is not a matrix, or A has a zero point for each row")
    if b_zero and b_zero.shape not in ((), (1,), b.shape[1:]):
        raise Unsupported("B's zero points do not fit its columns")
    a_zero = t.reshape(a_zero, ()) if a_zero else t.constant(0, a.dtype)
    return integer_product(t, a, a_zero, b.array, b_zero.array if b_zero else np.zeros((), b.dtype))


def integer_product(t: Translator, a: Value, a_zero: Value, b: Array, b_zero: Array) -> Value:
    """The int32 sums of (a - a_zero) * (b - b_zero)."""
    require_bytes(a, a_zero)
    op = IntegerDense(*as_signed(b, b_zero))
    return t.emit(op, [a, a_zero], I32, (*a.shape[:-1], b.shape[1]))
