"""Matrix products: of floats, and of the integers behind quantized floats."""

from __future__ import annotations

import math
from functools import reduce

import numpy as np

from ort_core.provider import Array, Expr, Unsupported, Value
from ort_core.provider.expr import add
from ort_cpu.codegen.primitives import total
from ort_cpu.codegen.values import F32, I32
from ort_cpu.translation.bfloat16 import narrowed
from ort_cpu.translation.integers import (
    Dequantized,
    as_signed,
    as_unsigned,
    dequantized,
    float_weights,
    rescaled,
)
from ort_cpu.translation.translator import Translator, translations

_MAX_DEPTH, _PART_DEPTH = 2048, 1024  # a deeper panel of float32 overflows the second-level cache
_MOST_PARTS = 32  # each is a step of its own, and their sums are added in float32


def dense(t: Translator, a: Value, weights: Array) -> Value:
    """`a` times a constant matrix: float32 by float32, or uint8 by int8 to int32."""
    if a.dtype == F32 and len(weights) > _MAX_DEPTH:
        count = min(math.ceil(len(weights) / _PART_DEPTH), _MOST_PARTS)
        size = math.ceil(len(weights) / count / 32) * 32
        parts = ((start, weights[start : start + size]) for start in range(0, len(weights), size))
        sums = (_dense(t, t.slice(a, a.rank - 1, start, len(part)), part) for start, part in parts)
        return reduce(lambda so_far, more: t.loop(add, so_far, more), sums)
    return _dense(t, a, weights)


def _dense(t: Translator, a: Value, weights: Array) -> Value:
    dtype = F32 if a.dtype == F32 else I32
    a, weights = narrowed(t, a, weights, len(weights))
    return t.fusible("Dense", [a], dtype, (*a.shape[:-1], weights.shape[1]), weights=weights)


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
    return t.reshape(t.fusible("MatMul", [rows, columns], F32, shape), t.shape)


def _quantized(t: Translator, a: Dequantized, b: Dequantized, flip_b: bool) -> Value:
    weights = b.integers.array.T if flip_b else b.integers.array
    sums = integer_product(t, a.integers, t.constant(a.zero_point), weights, b.zero_point)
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
    a, a_zero = as_unsigned(t, a), as_unsigned(t, a_zero)
    weights, weight_zero = as_signed(b, b_zero)
    column_sums = weights.sum(0, dtype=I32) - len(weights) * weight_zero
    sums = less_zero_point(t, dense(t, a, weights), a_zero, t.constant(column_sums, I32))
    if not weight_zero.any():
        return sums
    row_sums = t.loop(lambda a: total(a.astype(I32)), a, axes=[a.rank - 1], reduces=True)
    return t.loop(lambda y, r, z: y - r * z, sums, row_sums, t.constant(weight_zero.reshape(-1)))


def less_zero_point(t: Translator, sums: Value, zero_point: Value, weight_sums: Value) -> Value:
    if zero_point.constant is None:
        offsets = t.loop(lambda w, z: w * z.astype(I32), weight_sums, zero_point)
    elif zero_point.constant == 0:
        return sums
    else:
        offsets = t.constant(weight_sums.array * zero_point.constant.astype(I32))
    return t.loop(lambda y, offset: y - offset, sums, offsets)
