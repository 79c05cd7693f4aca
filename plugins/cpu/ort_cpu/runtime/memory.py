"""Aligned memory for arenas and weights."""

from __future__ import annotations

from collections.abc import Callable, Hashable

import numpy as np

from ort_core.provider import Array, DType

ALIGNMENT = 128
SLACK = 256  # bytes after an arena's last buffer, which a kernel may read and ignore
_HUGE_PAGE = 2 << 20
_MOST_SPARE = 256 << 20


def aligned_bytes(size: int) -> Array:
    """NumPy asks for huge pages from 4 MB on, and they serve only what is aligned to them."""
    alignment = _HUGE_PAGE if size >= _HUGE_PAGE else ALIGNMENT
    memory = np.empty(size + alignment + (-size) % alignment, np.uint8)
    start = -memory.ctypes.data % alignment
    return memory[start : start + size]


class WeightStore:
    """Lays weights end to end in order of use, so that prefetching runs on into the next."""

    def __init__(self) -> None:
        self._free = aligned_bytes(0)
        self._total = 0
        self._made: dict[Hashable, tuple[Array, Array]] = {}

    def once(self, source: Array, form: Hashable, make: Callable[[], Array]) -> Array:
        """`source` in some packed form. Layers that share their weights share this too."""
        key = source.ctypes.data, source.shape, source.strides, source.dtype, form
        if key not in self._made:
            self._made[key] = source, make()  # keeping the source keeps its address unique
        return self._made[key][1]

    def reserve(self, size: int) -> Array:
        """The memory that the next `size` bytes will take."""
        self._free = aligned_bytes(size + min(size, _MOST_SPARE))
        return self._free[:size]

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Array:
        size = int(np.prod(shape)) * dtype.itemsize
        taken = size + -size % ALIGNMENT
        if taken > self._free.size:
            self._free = aligned_bytes(max(taken, min(4 * self._total, _MOST_SPARE), 1 << 14))
        self._total += taken
        array, self._free = self._free[:size].view(dtype).reshape(shape), self._free[taken:]
        return array

    def copy(self, data: Array) -> Array:
        array = self.empty(data.shape, data.dtype)
        array[...] = data
        return array
