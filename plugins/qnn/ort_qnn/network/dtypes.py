"""How ONNX's element types are held on the device."""

from __future__ import annotations

from functools import cache

import numpy as np

from ort_core.provider import DType
from ort_core.provider.qdq import Quantization

FLOAT32, INT32, BOOL = np.dtype(np.float32), np.dtype(np.int32), np.dtype(bool)


def device_dtype(dtype: DType) -> DType:
    """The HTP has no 64-bit arithmetic, so int64 exists only at a network's edge."""
    return INT32 if dtype == np.int64 else dtype


@cache
def whole_numbers(dtype: DType) -> Quantization | None:
    """The HTP has narrow integers only as quantized values, so they are given a scale of 1."""
    if dtype.kind not in "iu" or dtype.itemsize > 2:
        return None
    return Quantization(np.ones((), np.float32), np.zeros((), dtype))
