"""Threads and locks that hold up under gevent and across a fork."""

from __future__ import annotations

import _thread
import logging  # noqa: F401  its fork handler takes a lock that imports need, so ours must run first
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from importlib.util import module_from_spec
from typing import Any, TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_FORK_PATIENCE = 60  # seconds, in case what a fork waits for is itself waiting for that fork


def _unpatched_thread_module() -> Any:
    """gevent and eventlet turn the threads of the imported one into greenlets."""
    assert _thread.__spec__ and _thread.__spec__.loader
    module = module_from_spec(_thread.__spec__)
    _thread.__spec__.loader.exec_module(module)
    return module


_system = _unpatched_thread_module()
system_lock: Callable[[], _thread.LockType] = _system.allocate_lock
"""A lock that blocks the system's thread, for use between those of `start_thread`."""


def start_thread(work: Callable[[], object]) -> bool:
    """Run `work` on a thread of the system, if one can start. Python does not wait for it."""
    try:
        _system.start_new_thread(work, ())
    except RuntimeError:  # a limit on processes, or Python is exiting
        return False
    return True


def run_together(work: Callable[[], object], threads: int) -> None:
    """Run `work` on this thread and, if they can start, on others. An error of any is raised."""
    errors: list[Exception] = []
    ends: list[_thread.LockType] = []

    def run(end: _thread.LockType) -> None:
        try:
            work()
        except Exception as error:
            errors.append(error)
        finally:
            end.release()

    try:
        for _ in range(threads - 1):
            (end := system_lock()).acquire()
            if start_thread(partial(run, end)):
                ends.append(end)
        work()
    finally:
        for end in ends:
            end.acquire()
    if errors:
        raise errors[0]


def in_parallel(function: Callable[[_Item], _Result], items: Sequence[_Item]) -> list[_Result]:
    """`map`, for a function that releases the GIL. The caller works too, alone if need be."""
    waiting, results = deque(enumerate(items)), dict[int, _Result]()

    def work() -> None:
        try:
            while True:
                try:
                    number, item = waiting.popleft()
                except IndexError:
                    return
                results[number] = function(item)
        finally:
            waiting.clear()  # after an error the others stop too

    run_together(work, min(len(items), os.cpu_count() or 1))
    return [results[number] for number in range(len(items))]


def can_start_threads(count: int) -> bool:
    """Whether that many more can be alive at once."""
    gate = system_lock()

    def wait() -> None:
        with gate:
            pass

    with gate:
        return all(start_thread(wait) for _ in range(count))


_entrance = _system.RLock()
_delays: dict[_thread.LockType, int] = {}  # each is held, by the thread with that number


@contextmanager
def delaying_forks() -> Iterator[None]:
    """A fork on another thread waits for this block, so that its child inherits none of the locks
    and half-made imports of loading or compiling.
    """
    delay, thread = system_lock(), _system.get_ident()
    is_nested = thread in _delays.copy().values()
    with delay:
        try:
            with nullcontext() if is_nested else _entrance:
                _delays[delay] = thread
            yield
        finally:
            _delays.pop(delay, None)


def _before_fork() -> None:
    _entrance.acquire()
    for delay, thread in _delays.copy().items():
        if thread != _system.get_ident() and delay.acquire(timeout=_FORK_PATIENCE):
            delay.release()


def _in_child() -> None:
    _delays.clear()
    _entrance.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_entrance.release, after_in_child=_in_child
    )
