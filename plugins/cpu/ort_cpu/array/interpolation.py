"""The filters that resizing and sampling share."""

from __future__ import annotations

from typing import Any

import numpy as np

from ort_core.provider import Array, DType
from ort_cpu.array.quantization import saturated


def filter_taps(
    positions: Array, mode: str, cubic_coefficient: float = -0.75, shrink: float = 1.0
) -> tuple[Array, Array]:
    """The indices around each position and their weights, along a new first axis.

    The indices may lie outside the input. A `shrink` below 1 widens the filter, against aliasing.
    """
    if mode not in ("linear", "cubic"):
        raise ValueError(f"the mode is {mode!r}, not nearest, linear or cubic")
    reach = int(np.ceil((1 if mode == "linear" else 2) / shrink))
    offsets = np.arange(1 - reach, 1 + reach).reshape(-1, *[1] * positions.ndim)
    base = np.floor(positions)
    distance = np.abs(offsets.astype(positions.dtype) - (positions - base)) * shrink
    indices = base.astype(np.int64) + offsets
    if mode == "linear":
        return indices, np.maximum(1 - distance, 0)
    a = cubic_coefficient
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return indices, np.select([distance <= 1, distance < 2], [near, far])


def as_floats(x: Array) -> Array:
    return x.astype(
        np.float64 if x.itemsize > 2 and x.dtype != np.float32 else np.float32, copy=False
    )


def as_type(y: Any, dtype: DType) -> Array:
    """Interpolated values, in the type of the input."""
    return saturated(y, None, dtype) if dtype.kind in "iu" else np.asarray(y, dtype)
