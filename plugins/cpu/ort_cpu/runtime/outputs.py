"""Memory for large outputs, used again once the caller has dropped them.

Fresh pages cost more than most kernels that fill them.
"""

from __future__ import annotations

from sys import getrefcount

import numpy as np

from ort_core.provider import Array, DType
from ort_cpu.runtime.memory import ALIGNMENT

RECYCLED_FROM = 1 << 16  # bytes
_KEPT = 2  # so that one result can be held, or fed back, while the next is computed


def _unused_count() -> int:
    """What `take` counts for a block that nobody uses, which depends on Python's version."""
    blocks = [(np.empty(0), 0, 0)]
    for owner, _, _ in blocks:
        count = getrefcount(owner)
    return count


_UNUSED = _unused_count()


class OutputMemory:
    """The memory of one output. Every view of an array refers to the array that owns the memory,
    so that owner's reference count tells whether the caller still has any.
    """

    def __init__(self) -> None:
        self._blocks: list[tuple[Array, int, int]] = []  # an owner, its aligned start and its room

    def take(self, shape: tuple[int, ...], dtype: DType, size: int) -> Array:
        # The variable `owner` counts as a use, so no two threads can find one block unused.
        for owner, start, room in self._blocks:
            if getrefcount(owner) == _UNUSED and size <= room <= 4 * size:
                return np.ndarray(shape, dtype, owner, start)
        owner = np.empty(size + size // 8 + ALIGNMENT, np.uint8)  # with room for a cache to grow
        start = -owner.ctypes.data % ALIGNMENT
        self._blocks = [(owner, start, owner.size - start), *self._blocks[: _KEPT - 1]]
        return np.ndarray(shape, dtype, owner, start)
