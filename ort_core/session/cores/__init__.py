"""How many threads a session uses by default.

Workers spin, so one on a core's second hardware thread or on an efficiency core slows the rest.
psutil knows neither the classes of cores nor the limits of a job, so each system is asked directly.
"""

from __future__ import annotations

import ctypes
import math
import os
import sys


def usable_cores() -> int:
    """The physical performance cores that the process may use, or fewer if it has a quota of time.

    A quota is rounded down: threads that exceed it are all stopped until the next period.
    """
    limits: list[float] = [os.cpu_count() or 1]
    if sys.platform == "linux":
        from ort_core.session.cores import linux

        limits = linux.limits(frozenset(os.sched_getaffinity(0)))
    elif sys.platform == "win32":
        from ort_core.session.cores import windows

        limits += windows.limits(ctypes.WinDLL("kernel32"))
    elif sys.platform == "darwin":
        count, size = ctypes.c_int(), ctypes.c_size_t(ctypes.sizeof(ctypes.c_int))
        name, out = b"hw.perflevel0.physicalcpu", (ctypes.byref(count), ctypes.byref(size))
        if not ctypes.CDLL(None).sysctlbyname(name, *out, None, ctypes.c_size_t(0)):
            limits.append(count.value)
    return max(1, math.floor(min(limits)))
