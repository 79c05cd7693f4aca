"""Worker threads. They spin in generated code for a short while, and then sleep in Python."""

from __future__ import annotations

import ctypes
import os
from _thread import LockType
from functools import cache, partial

import numpy as np

from ort_core.provider import start_thread, system_lock
from ort_cpu.codegen.loader import Library
from ort_cpu.runtime.layout import BUSY, LINE, SIZE, TICKETS
from ort_cpu.runtime.memory import aligned_bytes

_PATIENCE = 60_000  # pauses: one to three milliseconds
_SERVE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)


class ThreadPool:
    """The workers of all sessions with one thread count. One run at a time has them."""

    def __init__(self, threads: int, spinning: bool) -> None:
        self.state = aligned_bytes(8 * (TICKETS + threads * LINE)).view(np.int64)
        self._threads, self._patience = threads, _PATIENCE if spinning else 0
        self.absent: list[LockType | int] = []  # a sleeper's lock, or a new worker's number
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self.state[:] = 0
        self.state[SIZE] = self._threads
        self.absent[:] = range(self._threads - 1, 0, -1)

    def wake(self, library: Library, function: int) -> None:
        """A new worker runs that function. If none can start, the rest do its share."""
        while self.absent:
            try:
                worker = self.absent.pop()
            except IndexError:  # another run woke it
                return
            if not isinstance(worker, int):
                worker.release()
            elif not start_thread(partial(self._work, library, function, worker)):
                self.absent.insert(0, worker)
                return

    def _work(self, library: Library, function: int, number: int) -> None:
        serve, alarm = _SERVE(library.address_of(function)), system_lock()
        alarm.acquire()
        while True:
            serve(self.state.ctypes.data, number, self._patience)
            if not self.state[BUSY]:
                self.absent.append(alarm)
                alarm.acquire()


@cache
def shared_pool(threads: int, spinning: bool) -> ThreadPool:
    return ThreadPool(threads, spinning)
