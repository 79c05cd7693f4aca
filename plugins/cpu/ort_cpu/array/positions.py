"""Ops that turn positions into numbers: rotary embeddings and affine grids."""

from __future__ import annotations

import numpy as np

from ort_core.provider import Array
from ort_cpu.array.indexing import checked
from ort_cpu.array.layout import allocate, integers
from ort_cpu.array.precision import widened
from ort_cpu.array.registry import ops


@ops.kernel("RotaryEmbedding")
@widened
def rotary_embedding(
    x: Array,
    cos: Array,
    sin: Array,
    positions: Array | None = None,
    *,
    interleaved: int,
    rotary_embedding_dim: int,
    num_heads: int = 0,
) -> Array:
    if x.ndim != 4 and (x.ndim != 3 or num_heads < 1):
        raise ValueError("the input needs rank 4, or rank 3 and num_heads")
    y = x.copy()
    tokens = (
        y.swapaxes(1, 2)
        if x.ndim == 4
        else y.reshape(*x.shape[:2], num_heads, x.shape[2] // num_heads)
    )
    half = (rotary_embedding_dim or tokens.shape[3]) // 2
    if positions is not None:
        cos, sin = (table[checked(positions, len(table))] for table in (cos, sin))
    if cos.ndim != 3 or min(cos.shape[2], sin.shape[-1]) < half or 2 * half > tokens.shape[3]:
        raise ValueError(f"tables of shape {list(cos.shape)} do not turn {half} pairs of each head")
    cos, sin, turning = cos[:, :, None, :half], sin[:, :, None, :half], tokens[..., : 2 * half]
    a, b = (turning[..., ::2], turning[..., 1::2]) if interleaved else np.split(turning, 2, -1)
    a[...], b[...] = a * cos - b * sin, b * cos + a * sin
    return y


@ops.kernel("AffineGrid")
@widened
def affine_grid(theta: Array, size: Array, *, align_corners: int) -> Array:
    batch, _, *sizes = integers(size)
    if theta.shape != (batch, len(sizes), len(sizes) + 1):
        raise ValueError(
            f"theta of shape {list(theta.shape)} does not fit the size {size.tolist()}"
        )
    y = allocate([batch, *sizes, len(sizes)], theta.dtype)
    columns = np.moveaxis(theta, 2, 0).reshape(len(sizes) + 1, batch, *[1] * len(sizes), len(sizes))
    y[...] = columns[-1]
    for axis, length in enumerate(sizes):
        steps = np.arange(length, dtype=theta.dtype).reshape(-1, *[1] * (len(sizes) - axis))
        shares = 2 * steps / max(length - 1, 1) if align_corners else (2 * steps + 1) / length
        y += (shares - 1) * columns[len(sizes) - 1 - axis]
    return y
