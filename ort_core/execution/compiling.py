"""What loading and compiling need of their process, in a session's constructor or in a run."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from ort_core.threads import delaying_forks

_OBJECTS_BETWEEN_COLLECTIONS = 200_000
# Seconds. Windows would round less than a millisecond down to no wait.
_SWITCH_INTERVAL = 0.001 if sys.platform == "win32" else 0.0002


@contextmanager
def compiling() -> Iterator[None]:
    """Neither a fork on another thread nor the program's NumPy error state disturbs this block."""
    with delaying_forks(), np.errstate(all="ignore"), _collecting_seldom(), _switching_often():
        yield


@contextmanager
def _collecting_seldom() -> Iterator[None]:
    """Graphs are many small objects with few cycles, which Python would search again and again."""
    usual = gc.get_threshold()
    if is_raised := 0 < usual[0] < _OBJECTS_BETWEEN_COLLECTIONS:
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        if is_raised and gc.get_threshold()[0] == _OBJECTS_BETWEEN_COLLECTIONS:
            gc.set_threshold(usual[0])


@contextmanager
def _switching_often() -> Iterator[None]:
    """A thread that compiles or reads would wait 5 ms for the GIL after each piece of its work."""
    usual = sys.getswitchinterval()
    if is_lowered := usual > _SWITCH_INTERVAL:
        sys.setswitchinterval(_SWITCH_INTERVAL)
    lowered = sys.getswitchinterval()  # as Python has rounded it
    try:
        yield
    finally:
        if is_lowered and sys.getswitchinterval() == lowered:
            sys.setswitchinterval(usual)
