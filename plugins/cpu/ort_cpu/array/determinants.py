"""Det."""

from __future__ import annotations

from itertools import combinations
from typing import Any

import numpy as np

from ort_core.provider import Array
from ort_cpu.array.precision import widened
from ort_cpu.array.registry import ops

_MAX_EXPANDED_SIDE = 4
_MIN_EXPANDED, _MATRICES_AT_ONCE = 256, 4096


@ops.kernel("Det")
@widened
def determinant(x: Array) -> Any:
    """LAPACK's fixed cost for a matrix is many times the arithmetic of a small one."""
    side = x.shape[-1]
    is_small = x.shape[-2:] == (side, side) and 0 < side <= _MAX_EXPANDED_SIDE
    if not is_small or x.dtype != np.float32 or x.size < _MIN_EXPANDED * side**2:
        return np.linalg.det(x)
    matrices = x.reshape(-1, side, side)
    y = np.empty(len(matrices), x.dtype)
    for start in range(0, len(y), _MATRICES_AT_ONCE):
        part = slice(start, start + _MATRICES_AT_ONCE)
        y[part] = _expanded(matrices[part].transpose(1, 2, 0).astype(np.float64, order="C"))
    return y.reshape(x.shape[:-2])


def _expanded(rows: Array) -> Array:
    """By minors, of [rows, columns, matrices]. The sums cancel, so they need the wider type."""
    minors: dict[tuple[int, ...], Array] = {(column,): x for column, x in enumerate(rows[-1])}
    for size, row in enumerate(rows[-2::-1], 2):
        for columns in combinations(range(len(rows)), size):
            total = minors[columns] = row[columns[0]] * minors[columns[1:]]
            for index in range(1, size):
                term = row[columns[index]] * minors[columns[:index] + columns[index + 1 :]]
                (np.subtract if index % 2 else np.add)(total, term, out=total)
    return minors[tuple(range(len(rows)))]
