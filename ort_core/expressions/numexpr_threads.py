"""Calling numexpr on a given number of threads. It ends the process if it cannot start one."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from typing import Any

from ort_core.graph.types import Array
from ort_core.threads import can_start_threads, delaying_forks, system_lock

_turn = system_lock()  # numexpr has one pool for the process
_pool_process = 0  # after a fork, it starts its pool again


def evaluate(source: str, operands: Mapping[str, Any], threads: int) -> Array | None:
    """None if the system would not give numexpr its threads."""
    global _pool_process
    with delaying_forks(), _turn:
        if "numexpr" not in sys.modules and not _has_room(os.cpu_count() or 1):
            return None
        import numexpr

        threads = min(threads, numexpr.MAX_THREADS)
        if (numexpr.get_num_threads(), _pool_process) != (threads, os.getpid()):
            if threads > 1 and not _has_room(threads):
                return None
            numexpr.set_num_threads(threads)
            _pool_process = os.getpid()
        result: Array = numexpr.evaluate(source, operands, {}, optimization="moderate")
        return result


def _has_room(threads: int) -> bool:
    return can_start_threads(2 * threads)  # those of the trial may not have ended yet
