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
    def run_and_report() -> list[Any]:
        try:
            outputs = run()
        except Exception as error:
            _report(callback, [], user_data, str(error))
            raise
        _report(callback, outputs, user_data, "")
        return outputs

    return _workers(os.getpid()).submit(run_and_report)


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
