"""Ops that make a tensor from a few numbers."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ort_core.provider import Array, dtype_from_code
from ort_cpu.array.layout import allocate, integers
from ort_cpu.array.precision import widened
from ort_cpu.array.registry import ops

_RANGE_BLOCK = 1 << 13


@ops.kernel("ConstantOfShape")
def constant_of_shape(shape: Array, *, value: Array | None = None) -> Array:
    fill = np.zeros((), np.float32) if value is None else value.reshape(())
    result = allocate(integers(shape), fill.dtype)
    result[...] = fill
    return result


@ops.kernel("Range")
@widened
def range_(start: Array, limit: Array, delta: Array) -> Any:
    first, last, step = start.item(), limit.item(), delta.item()
    if step == 0:
        raise ValueError("its step is 0")
    count = (
        math.ceil((last - first) / step) if start.dtype.kind == "f" else -((first - last) // step)
    )
    result = allocate([max(count, 0)], start.dtype)
    if count <= _RANGE_BLOCK:
        return np.add(np.arange(len(result)) * step, first, out=result, casting="unsafe")
    # A sum of two short ranges is vectorised, as `np.arange` is not.
    offsets, whole = np.arange(_RANGE_BLOCK) * step, count - count % _RANGE_BLOCK
    bases = np.arange(0, count + 1, _RANGE_BLOCK)[:, None] * step + first
    np.add(bases[:-1], offsets, out=result[:whole].reshape(-1, _RANGE_BLOCK), casting="unsafe")
    result[whole:] = bases[-1] + offsets[: count - whole]
    return result


@ops.kernel("EyeLike")
def eye_like(x: Array, *, k: int, dtype: int = 0) -> Array:
    rows, columns = x.shape
    return np.eye(rows, columns, k).astype(dtype_from_code(dtype) if dtype else x.dtype)


@ops.kernel("OneHot")
def one_hot(indices: Array, depth: Array, values: Array, *, axis: int) -> Array:
    count, positions = int(depth.item()), np.expand_dims(indices.astype(np.int64), axis)
    if count < 0:
        raise ValueError(f"the depth is {count}")
    classes = np.moveaxis(np.arange(count).reshape(count, *[1] * indices.ndim), 0, axis)
    is_on = np.where(positions < 0, positions + count, positions) == classes
    return np.asarray(values.take(is_on.view(np.uint8)))
