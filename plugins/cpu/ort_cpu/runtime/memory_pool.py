"""A session's working memory, which all its regions share and later runs use again.

Fresh pages cost more than most kernels that fill them.
"""

from __future__ import annotations

import sys
from _thread import get_native_id
from collections import deque
from sys import getrefcount
from typing import Any

import numpy as np

from ort_core.provider import Array, DType
from ort_cpu.runtime.memory import ALIGNMENT, aligned_bytes

RECYCLED_FROM = 1 << 16  # bytes of an output
_KEPT = 2  # for each output, so that one result can be held, or fed back, while the next is made
_FRUGAL_ARENA, _FRUGAL_OUTPUT = 24 << 20, 1 << 20


# Without the GIL a count is read in two parts, and is exact only in its object's own thread.
_thread_key = get_native_id if "free-threading" in sys.version else int
_Block = tuple[Array, int, int]  # an owner, its aligned start, and the key of its maker


def _references(block: _Block) -> int:
    """The owner is in no variable here, since Python 3.14 counts only some reads of one."""
    return getrefcount(block[0])


_UNUSED = _references((np.empty(0), 0, 0))


class MemoryPool:
    """Unless it `keeps_all`, what is large goes back to the system as soon as it has been used.

    No method takes a lock: a block belongs to the thread that has taken it from its queue.
    """

    def __init__(self, keeps_all: bool = True) -> None:
        self.largest_arena = sys.maxsize if keeps_all else _FRUGAL_ARENA
        self.largest_output = sys.maxsize if keeps_all else _FRUGAL_OUTPUT
        self.idle_arenas: list[Array] = []
        self.output_count = 0
        # Least recently used first, by their size's bit length.
        self._blocks: dict[int, deque[_Block]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return MemoryPool, ()

    def clear(self) -> None:
        self.idle_arenas.clear()
        self._blocks.clear()

    def arena(self, size: int) -> Array:
        """One for each run in progress. It comes back by way of `idle_arenas`."""
        try:
            if (arena := self.idle_arenas.pop()).size >= size:
                return arena
            del arena
        except IndexError:
            pass
        return aligned_bytes(size + size // 4)  # room to grow costs nothing until it is touched

    def output(self, shape: tuple[int, ...], dtype: DType, size: int) -> Array:
        """Every view of an array refers to the array that owns the memory, so that owner's
        reference count tells whether anyone still has one.
        """
        if (blocks := self._blocks.get(size.bit_length())) is None:
            blocks = self._blocks[size.bit_length()] = deque(maxlen=_KEPT * self.output_count)
        for _ in range(len(blocks)):
            try:
                block = blocks.popleft()
            except IndexError:
                break
            if _references(block) > _UNUSED or block[2] != _thread_key():
                blocks.append(block)
                continue
            owner, start, _ = block
            if owner.size - start < size:
                break  # a larger block takes its place
            blocks.append(block)  # the variable `owner` counts as a use
            return np.ndarray(shape, dtype, owner, start)
        owner = np.empty(size + size // 8 + ALIGNMENT, np.uint8)  # with room for a cache to grow
        start = -owner.ctypes.data % ALIGNMENT
        blocks.append((owner, start, _thread_key()))
        return np.ndarray(shape, dtype, owner, start)
