"""Memory for large outputs, used again once the caller has dropped them.

Fresh pages cost more than most kernels that fill them.
"""

from __future__ import annotations

import sys

import numpy as np

from ort_core.provider import Array, DType
from ort_cpu.runtime.memory import ALIGNMENT

RECYCLED_FROM = 1 << 15  # bytes
_KEPT = 2  # so that one result can be held, or fed back, while the next is computed


class OutputMemory:
    """The memory of one output. Every view of an array refers to the array that owns the memory,
    so that owner's reference count tells whether the caller still has any.
    """

    def __init__(self) -> None:
        self._blocks: list[tuple[Array, int]] = [(np.empty(0, np.uint8), 0)]
        self._unused_count = self._references()[0][2]

    def _references(self) -> list[tuple[Array, int, int]]:
        """Holding the result counts as a use, so no two threads can find one block unused."""
        return [(owner, start, sys.getrefcount(owner)) for owner, start in self._blocks]

    def take(self, shape: tuple[int, ...], dtype: DType, size: int) -> Array:
        for owner, start, count in self._references():
            if count == self._unused_count and size <= owner.size - start <= 4 * size:
                return np.ndarray(shape, dtype, owner, start)
        owner = np.empty(size + size // 8 + ALIGNMENT, np.uint8)  # with room for a cache to grow
        start = -owner.ctypes.data % ALIGNMENT
        self._blocks = [(owner, start), *self._blocks[: _KEPT - 1]]
        return np.ndarray(shape, dtype, owner, start)
