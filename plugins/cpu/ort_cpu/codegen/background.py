"""Running LLVM on other threads, while the caller goes on planning and packing weights."""

from __future__ import annotations

from _thread import LockType
from collections import deque
from contextlib import suppress
from functools import partial

from ort_core.provider import start_thread, system_lock
from ort_cpu.codegen.jit import Module

_MOST_THREADS = 8  # the caller writes functions too slowly to keep more busy
_SMALLEST_BATCH, _LARGEST_BATCH = 4, 16


class CompileQueue:
    """Its threads end when little is waiting. Whoever asks for object code meets any error.

    The caller keeps one of the `threads` for itself. So a backlog does not slow its writing, and is
    compiled in large batches, which cost least.
    """

    def __init__(self, threads: int) -> None:
        self._helpers = max(min(threads, _MOST_THREADS) - 1, 1)
        self._given: set[Module] = set()
        self._waiting: deque[Module] = deque()
        self._working: list[LockType] = []  # each is held until its thread ends
        self._fewest = _SMALLEST_BATCH

    def put(self, module: Module) -> None:
        if module.is_compiled or module in self._given:
            return
        self._given.add(module)
        self._waiting.append(module)
        if len(self._waiting) >= self._fewest:
            self._add_helper()

    def close(self) -> None:
        """Drops what is waiting. LLVM must be idle before a fork or Python's exit."""
        self._waiting.clear()
        for lock in self._working:
            with lock:
                pass

    def drain(self) -> None:
        """Compiles on this thread too, until nothing is waiting."""
        self._fewest = 1
        for _ in range(min(len(self._waiting) - 1, self._helpers)):
            self._add_helper()
        self._compile()

    def _add_helper(self) -> None:
        self._working = [lock for lock in self._working if lock.locked()]
        if len(self._working) < self._helpers:
            (lock := system_lock()).acquire()
            if start_thread(partial(self._help, lock)):
                self._working.append(lock)

    def _help(self, lock: LockType) -> None:
        try:
            with suppress(Exception):
                self._compile()
        finally:
            lock.release()

    def _compile(self) -> None:
        while len(self._waiting) >= self._fewest and (batch := self._take()):
            Module.compile_together(batch)

    def _take(self) -> list[Module]:
        """Fewer towards the end, so that the threads finish together."""
        batch: list[Module] = []
        share = len(self._waiting) // (2 * self._helpers + 2) + self._fewest
        with suppress(IndexError):
            for _ in range(min(share, _LARGEST_BATCH)):
                batch.append(self._waiting.popleft())
        return batch
