"""Runs that go on while the caller does something else."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from typing import Any, TypeAlias

from ort_core.session.cores import usable_cores

Callback: TypeAlias = Callable[[list[Any], Any, str], object]


def run_in_background(
    run: Callable[[], list[Any]], callback: Callback | None, user_data: Any
) -> Future[list[Any]]:
    """If no thread can start, the run is over when this returns."""
    future: Future[list[Any]] = Future()
    waiting = [run]  # the pool keeps a job even if it cannot start a thread for it

    def run_and_report() -> None:
        try:
            claimed = waiting.pop()
        except IndexError:
            return
        if not future.set_running_or_notify_cancel():
            return
        try:
            outputs = claimed()
        except Exception as error:
            _report(callback, [], user_data, str(error))
            future.set_exception(error)
        else:
            _report(callback, outputs, user_data, "")
            future.set_result(outputs)

    try:
        _workers(os.getpid()).submit(run_and_report)
    except RuntimeError:
        run_and_report()
    return future


def _report(callback: Callback | None, *arguments: Any) -> None:
    try:
        if callback is not None:
            callback(*arguments)
    except Exception as error:
        # Nobody may ever look at the future, so this is shown as any thread's failure would be.
        details = type(error), error, error.__traceback__, threading.current_thread()
        threading.excepthook(threading.ExceptHookArgs(details))


@lru_cache(maxsize=1)
def _workers(_process_id: int) -> ThreadPoolExecutor:
    """A forked child has none of its parent's threads, so it gets a pool of its own."""
    return ThreadPoolExecutor(usable_cores(), "ort-run")
