"""Reading parts of files into new arrays, on several threads."""

from __future__ import annotations

import io
from collections.abc import Callable
from contextlib import AbstractContextManager
from mmap import PAGESIZE
from typing import BinaryIO, TypeAlias, cast

import numpy as np

from ort_core.errors import InvalidGraph
from ort_core.graph.types import Array
from ort_core.threads import in_parallel, system_lock

_Opener: TypeAlias = Callable[[], AbstractContextManager[BinaryIO]]

_ALIGNMENT = 64
_WORTH_THREADS = 8 << 20  # bytes


class Reads:
    """The threads read in turns. What they share is getting new pages, which takes longer."""

    def __init__(self) -> None:
        self._waiting: list[tuple[_Opener, int, Array]] = []
        self._turn = system_lock()

    def add(self, opened: _Opener, offset: int, length: int) -> Array:
        """Bytes that `finish` fills."""
        spare = np.empty(length + _ALIGNMENT, np.uint8)
        data = spare[-spare.ctypes.data % _ALIGNMENT :][:length]
        self._waiting.append((opened, offset, data))
        return data

    def finish(self) -> None:
        waiting, self._waiting = self._waiting, []
        if sum(len(data) for _, _, data in waiting) >= _WORTH_THREADS:
            in_parallel(self._fill, waiting)
        else:
            for read in waiting:
                self._fill(read)

    def _fill(self, read: tuple[_Opener, int, Array]) -> None:
        opened, offset, data = read
        data[::PAGESIZE] = 0
        with self._turn, opened() as stream:
            stream.seek(offset)
            if cast(io.BufferedIOBase, stream).readinto(data.data) != len(data):
                raise InvalidGraph("a file was truncated while it was being read")
