"""Matrix products."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ort_core.provider import Array
from ort_core.provider.shapes import einsum_labels
from ort_cpu.array.precision import widened
from ort_cpu.array.registry import ops

_MANY = 1024
_BLOCK_DEPTH = 1536  # in any order, so many float32 terms sum to within 1e-4 of their magnitudes


def blocked_product(a: Array, b: Array, out: Array | None = None) -> Any:
    """`np.matmul`, which adds the blocks of a deep float32 sum in float64."""
    if a.shape[-1] <= _BLOCK_DEPTH or a.dtype != np.float32:
        return np.matmul(a, b, out=out)
    total: Any = np.float64(0)
    for start in range(0, a.shape[-1], _BLOCK_DEPTH):
        block = slice(start, start + _BLOCK_DEPTH)
        total += a[..., block] @ (b[..., block, :] if b.ndim > 1 else b[block])
    return np.positive(total, out=out, dtype=np.float32)


def _sums_are_exact(a: Array, b: Array) -> bool:
    """Whether float64 holds every partial sum of the product of these integers."""
    largest = (max(int(x.max()), -int(x.min())) for x in (a, b))
    return bool(math.prod(largest) * a.shape[-1] < 2**53)


@ops.kernel("MatMul")
@widened
def matmul(a: Array, b: Array) -> Any:
    if a.ndim == 0 or b.ndim == 0 or a.shape[-1] != b.shape[max(b.ndim - 2, 0)]:
        raise ValueError(f"the shapes {list(a.shape)} and {list(b.shape)} cannot be multiplied")
    if a.dtype.kind in "iu" and min(a.size, b.size) >= _MANY and _sums_are_exact(a, b):
        # NumPy has only a plain loop for integers. Through int64, large sums wrap as they should.
        return matmul(a.astype(np.float64), b.astype(np.float64)).astype(np.int64).astype(a.dtype)
    if a.ndim > 2 and b.ndim == 2:  # one large product is faster than many small ones
        rows = a.reshape(math.prod(a.shape[:-1]), a.shape[-1])
        return blocked_product(rows, b).reshape(*a.shape[:-1], b.shape[1])
    return blocked_product(a, b)


@ops.kernel("Gemm", since=7)
@widened
def gemm(
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
) -> Any:
    if b.ndim != 2:
        raise ValueError(f"B has rank {b.ndim}, and must be a matrix")
    y = matmul(a.mT if transA and a.ndim > 1 else a, b.T if transB else b)
    if alpha != 1:
        y = y * alpha
    if c is not None and beta != 0:
        y = y + np.broadcast_to(c if beta == 1 else c * beta, y.shape)
    return y.astype(a.dtype, copy=False)


@ops.kernel("Einsum")
@widened
def einsum(first: Array, *others: Array, equation: str) -> Any:
    equation, operands = equation.replace(" ", ""), (first, *others)
    if first.dtype == np.float32 and not others:  # NumPy adds one term after another
        return np.einsum(equation, first, dtype=np.float64)
    if first.dtype == np.float32 and _depth(equation, operands) > _BLOCK_DEPTH:
        operands = tuple(x.astype(np.float64) for x in operands)
    return np.einsum(equation, *operands, optimize=bool(others))


def _depth(equation: str, operands: tuple[Array, ...]) -> int:
    """How many terms an output has."""
    spellings, result = einsum_labels(equation, [x.ndim for x in operands])
    sizes = {
        label: size
        for labels, x in zip(spellings, operands, strict=True)
        for label, size in zip(labels, x.shape, strict=True)
        if size != 1 and label not in result
    }
    return math.prod(sizes.values())
