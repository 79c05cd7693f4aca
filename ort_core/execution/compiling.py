"""What loading and compiling need of their process, in a session's constructor or in a run."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from ort_core.threads import delaying_forks


@contextmanager
def compiling() -> Iterator[None]:
    """Neither a fork on another thread nor the program's NumPy error state disturbs this block."""
    with delaying_forks(), np.errstate(all="ignore"):
        yield
