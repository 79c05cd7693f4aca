"""Conversions between element types."""

from __future__ import annotations

from functools import partial

import numpy as np

from ort_core.provider import Array, DType, Kernel, Node, dtype_from_code, is_float
from ort_core.provider.elementwise import formula_of, is_plain
from ort_cpu.array.numerals import parsed, printed
from ort_cpu.array.precision import type_limits
from ort_cpu.array.registry import ops


@ops.builder("Cast", since=6)
def cast(node: Node, *, to: int, saturate: int = 1, round_mode: str = "up") -> Kernel:
    return formula_of(node) or partial(
        convert, dtype=dtype_from_code(to), saturate=saturate, round_mode=round_mode
    )


@ops.builder("CastLike")
def cast_like(node: Node, *, saturate: int = 1, round_mode: str = "up") -> Kernel:
    return formula_of(node) or partial(_convert_like, saturate=saturate, round_mode=round_mode)


@ops.kernel("BitCast")
def bit_cast(x: Array, *, to: int) -> Array:
    dtype = dtype_from_code(to)
    if dtype.itemsize != x.dtype.itemsize:
        raise ValueError(f"{x.dtype} and {dtype} differ in width")
    return x.view(dtype)


def _convert_like(x: Array, like: Array, *, saturate: int, round_mode: str) -> Array:
    return convert(x, like.dtype, saturate, round_mode)


def convert(x: Array, dtype: DType, saturate: int = 1, round_mode: str = "up") -> Array:
    """Cast, for any two types."""
    if x.dtype.kind in "OU":
        if dtype.kind == "O":
            return x
        x = parsed(x, dtype)
    elif not is_plain(x.dtype):
        x = x.astype(np.float32 if is_float(x.dtype) else np.int8)
    if dtype.kind == "O":
        return printed(x)
    if is_plain(dtype) or dtype.name == "bfloat16":
        return x.astype(dtype, copy=False)
    if not is_float(dtype):
        return x.astype(dtype)
    x = x if x.dtype == np.float64 else x.astype(np.float32)
    if dtype.name == "float8_e8m0fnu":
        return _power_of_two(x, dtype, saturate, round_mode)
    if saturate:
        largest = float(type_limits(dtype).max)
        x = np.clip(x, -largest, largest)
    return np.asarray(x).astype(dtype)


def _power_of_two(x: Array, dtype: DType, saturate: int, round_mode: str) -> Array:
    """float8e8m0 is an exponent alone, with a bias of 127. The code 255 is NaN."""
    fraction, exponent = np.frexp(np.abs(x))
    rounds_up = {"up": fraction > 0.5, "nearest": fraction >= 0.75, "down": False}[round_mode]
    code = np.select([x == 0, np.isinf(x)], [-1, 255], exponent + 126 + rounds_up)
    code = np.clip(code, 0, 254) if saturate else np.where((code < 0) | (code > 254), 255, code)
    return np.where(np.isnan(x), 255, code).astype(np.uint8).view(dtype)
