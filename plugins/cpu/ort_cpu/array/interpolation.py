"""The types in which resizing and sampling compute."""

from __future__ import annotations

from typing import Any

import numpy as np

from ort_core.provider import Array, DType
from ort_cpu.array.quantization import saturated


def as_floats(x: Array) -> Array:
    return x.astype(
        np.float64 if x.itemsize > 2 and x.dtype != np.float32 else np.float32, copy=False
    )


def as_type(y: Any, dtype: DType) -> Array:
    """Interpolated values, in the type of the input."""
    return saturated(y, None, dtype) if dtype.kind in "iu" else np.asarray(y, dtype)
