"""Running LLVM on other threads, while the caller goes on planning and packing weights."""

from __future__ import annotations

from _thread import LockType
from collections import deque
from contextlib import suppress
from functools import partial

from ort_core.provider import start_thread, system_lock
from ort_cpu.codegen.jit import Module

_MOST_THREADS = 8  # the caller writes functions too slowly to keep more busy
_LARGEST_BATCH = 8


class CompileQueue:
    """Its threads end when nothing is waiting. Whoever asks for object code meets any error."""

    def __init__(self, threads: int) -> None:
        self._most = min(threads, _MOST_THREADS)
        self._given: set[Module] = set()
        self._waiting: deque[Module] = deque()
        self._working: list[LockType] = []  # each is held until its thread ends

    def put(self, module: Module) -> None:
        if module.is_compiled or module in self._given:
            return
        self._given.add(module)
        self._waiting.append(module)
        self._working = [lock for lock in self._working if lock.locked()]
        if len(self._working) < self._most:
            (lock := system_lock()).acquire()
            if start_thread(partial(self._work, lock)):
                self._working.append(lock)

    def close(self) -> None:
        """Drops what is waiting. LLVM must be idle before a fork or Python's exit."""
        self._waiting.clear()
        for lock in self._working:
            with lock:
                pass

    def drain(self) -> None:
        """Compiles on this thread until nothing is waiting."""
        while batch := self._take():
            Module.compile_together(batch)

    def _take(self) -> list[Module]:
        """Fewer towards the end, so that the threads finish together."""
        batch: list[Module] = []
        with suppress(IndexError):
            for _ in range(min(len(self._waiting) // (2 * self._most) + 1, _LARGEST_BATCH)):
                batch.append(self._waiting.popleft())
        return batch

    def _work(self, lock: LockType) -> None:
        try:
            with suppress(Exception):
                self.drain()
        finally:
            lock.release()
