"""The distances between rows, for CDist and the kernels of support vector machines."""

from __future__ import annotations

import numpy as np

from ort_core.provider import Array, Kernel, Node, Unsupported
from ort_cpu.array.registry import INNER, ops

_DIFFERENCES_AT_ONCE = 1 << 18
_SHORT_ROW = 64


def _sums_of_squares(a: Array, b: Array) -> Array:
    if (a.ndim, b.ndim) != (2, 2) or a.shape[1] != b.shape[1]:
        raise ValueError(f"{list(a.shape)} and {list(b.shape)} are not rows of one length")
    y = np.empty((len(a), len(b)), a.dtype)
    step = max(_DIFFERENCES_AT_ONCE // max(b.size, 1), 1)
    for first in range(0, len(a), step):
        differences = a[first : first + step, None] - b
        y[first : first + step] = np.vecdot(differences, differences)
    return y


@ops.builder("SquaredDistances", domain=INNER)
def squared_distances(node: Node) -> Kernel:
    a, b = node.reads
    is_short = b.has_shape and isinstance(b.shape[-1], int) and b.shape[-1] <= _SHORT_ROW
    if a.dtype != b.dtype or not (a.dtype == np.float32 or (a.dtype == np.float64 and is_short)):
        raise Unsupported("its rows are neither float32 nor short, so a matrix product is quicker")
    return _sums_of_squares
