"""Writes that go on in the background, in turns. The process finishes them before it exits.

They give way to the process's other threads: a run takes twice as long if one loses its core.
"""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from time import perf_counter, process_time, thread_time

from ort_core.threads import delaying_forks, start_thread, system_lock

_PIECE = 2 << 20  # bytes
_PAUSE = 0.05  # seconds: three ticks of the processor times on Windows
_BETWEEN_LOOKS = 0.003  # seconds
_PATIENCE = 10  # seconds, after which a process that is always busy gets its entry too
_BUSY = 0.25  # of a core

_waiting: deque[tuple[Callable[[], None], str]] = deque()  # the first may have begun
_turn = system_lock()
_is_exiting = False
_awaiting: list[None] = []  # an item for each thread that waits for the writes
_pacer: ContextVar[_Pacer | None] = ContextVar("pacer", default=None)


def write_later(write: Callable[[], None], name: str = "") -> None:
    """If no thread can start, it is done at once. `write` must not raise."""
    _waiting.append((write, name))
    if _is_exiting or not start_thread(_write_in_background):
        finish_writes()


def paced(chunks: Iterable[bytes | memoryview]) -> Iterator[memoryview]:
    """Their bytes. In the background they are held back while other threads are busy."""
    pacer = _pacer.get()
    for chunk in chunks:
        for start in range(0, len(chunk), _PIECE):
            while pacer and not _awaiting and pacer.should_pause():
                _pause()
            yield memoryview(chunk)[start : start + _PIECE]


class _Pacer:
    def __init__(self) -> None:
        self._since, self._used = perf_counter(), _used_by_others()
        self._deadline = self._since + _PATIENCE

    def should_pause(self) -> bool:
        """Whether the others have been busy since the last look."""
        if not self._since + _BETWEEN_LOOKS <= (now := perf_counter()) < self._deadline:
            return False
        used = _used_by_others()
        is_busy = used - self._used > _BUSY * (now - self._since)
        self._since, self._used = now, used
        return is_busy


def _pause() -> None:
    with (alarm := system_lock()):  # gevent may have patched `time.sleep`
        alarm.acquire(timeout=_PAUSE)


def _used_by_others() -> float:
    return process_time() - thread_time()


def finish_writes() -> None:
    _awaiting.append(None)
    try:
        _write_all()
    finally:
        _awaiting.pop()


def _write_in_background() -> None:
    _pacer.set(_Pacer())
    _write_all()


def _write_all() -> None:
    with _turn:
        while _waiting:
            with delaying_forks():  # a child would hold the unfinished file, and flush its buffer
                try:
                    _waiting[0][0]()
                finally:
                    _waiting.popleft()


def wait_for(name: str) -> None:
    if any(name == waiting for _, waiting in _waiting.copy()):
        finish_writes()


def _at_exit() -> None:
    global _is_exiting
    _is_exiting = True
    finish_writes()


def _leave_to_the_parent() -> None:
    global _turn
    _turn = system_lock()
    _waiting.clear()
    _awaiting.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(  # a fork waits for the write that has begun
        before=lambda: _awaiting.append(None),
        after_in_parent=_awaiting.pop,
        after_in_child=_leave_to_the_parent,
    )
try:
    # Unlike `atexit`, this is also honoured by the workers of multiprocessing.
    threading._register_atexit(_at_exit)  # type: ignore[attr-defined]
except RuntimeError:
    _is_exiting = True
