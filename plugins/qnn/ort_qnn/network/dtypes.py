"""How ONNX's element types are held on the device."""

from __future__ import annotations

from dataclasses import replace
from functools import cache

import numpy as np

from ort_core.provider import Array, DType
from ort_core.provider.qdq import Quantization

FLOAT32, INT32, BOOL = np.dtype(np.float32), np.dtype(np.int32), np.dtype(bool)
LARGEST, SMALLEST_NORMAL = 65504.0, 2.0**-14  # of the HTP's floats, which have 16 bits
SMALLEST = 2.0**-24
TINY = SMALLEST_NORMAL / 8  # below it they keep fewer than 8 bits
SATURATED = LARGEST - 32  # some ops stop at the largest float
MASKED = 61440.0
"""Stands for the numbers beyond that range in a mask. A score added to it leaves it finite."""
LOWEST_SCORE = 4096 - MASKED  # below it a score is masked

_ON_DEVICE: dict[str, DType] = {
    "int64": INT32,
    "int8": np.dtype(np.uint8),
    "int16": np.dtype(np.uint16),
}


def device_dtype(dtype: DType) -> DType:
    """The HTP has no 64-bit arithmetic, and gets signed narrow integers wrong in rank 5. So
    variables have those types only at a network's edge.
    """
    return _ON_DEVICE.get(dtype.name, dtype)


@cache
def whole_numbers(dtype: DType) -> Quantization | None:
    """The HTP has narrow integers only as quantized values, so they are given a scale of 1."""
    if dtype.kind not in "iu" or dtype.itemsize > 2:
        return None
    return stored_as(Quantization(np.ones((), FLOAT32), np.zeros((), dtype)), device_dtype(dtype))


def stored_as(encoding: Quantization, dtype: DType) -> Quantization:
    """The same steps, counted by integers of the same size and perhaps another sign."""
    if dtype == encoding.dtype:
        return encoding
    shift = np.iinfo(dtype).min - np.iinfo(encoding.dtype).min
    zero_point = np.asarray(encoding.zero_point.astype(INT32) + shift).astype(dtype)
    return replace(encoding, zero_point=zero_point)


def reach(encoding: Quantization) -> float:
    """The largest magnitude that it can stand for."""
    limits, zero_point = np.iinfo(encoding.dtype), int(encoding.zero_point)
    return max(limits.max - zero_point, zero_point - limits.min) * float(encoding.scale)


def is_beyond_16_bits(floats: Array, largest: float = LARGEST) -> bool:
    """Whether any is too large, or is NaN."""
    return not (floats.min(initial=0) >= -largest and floats.max(initial=0) <= largest)


def is_below_16_bits(floats: Array) -> bool:
    """Whether even the largest would keep fewer than 8 of its bits."""
    peak = max(-floats.min(initial=0), floats.max(initial=0))
    return floats.dtype == FLOAT32 and bool(0 < peak < TINY)


def as_mask(floats: Array) -> Array:
    """With a number that still masks in place of each that is finite and too large."""
    too_large = np.isfinite(floats) & (abs(floats) > LARGEST)
    return np.where(too_large, np.copysign(MASKED, floats), floats).astype(floats.dtype)
