"""Writes that go on in the background, in turns. The process finishes them before it exits."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable

from ort_core.threads import delaying_forks, start_thread, system_lock

_waiting: deque[tuple[Callable[[], None], str]] = deque()  # the first may have begun
_turn = system_lock()
_is_exiting = False


def write_later(write: Callable[[], None], name: str = "") -> None:
    """If no thread can start, it is done at once. `write` must not raise."""
    _waiting.append((write, name))
    if _is_exiting or not start_thread(finish_writes):
        finish_writes()


def finish_writes() -> None:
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


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_to_the_parent)
try:
    # Unlike `atexit`, this is also honoured by the workers of multiprocessing.
    threading._register_atexit(_at_exit)  # type: ignore[attr-defined]
except RuntimeError:
    _is_exiting = True
