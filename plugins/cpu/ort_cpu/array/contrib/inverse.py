"""The inverse of a matrix, which PyTorch's exporter emits."""

from __future__ import annotations

import numpy as np

from ort_core.provider import Array
from ort_cpu.array.registry import MICROSOFT, ops


@ops.kernel("Inverse", domain=MICROSOFT)
def inverse(x: Array) -> Array:
    return np.linalg.inv(x.astype(np.float64)).astype(x.dtype)
