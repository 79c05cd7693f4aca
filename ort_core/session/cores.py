"""How many cores this process may really use."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath


def usable_cores(root: Path = Path("/")) -> int:
    """The cores in the affinity mask, or fewer if a control group allows less time than that.

    A quota is rounded down: threads that exceed it are all stopped until the next period.
    """
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, math.floor(min([allowed or 1, *_quotas(root)])))


def _quotas(root: Path) -> Iterator[float]:
    """The limit, in cores, of each control group that holds this process."""
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for line in memberships:
        _, controllers, group = line.split(":", 2)
        if not controllers:
            mount, files = "", ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount, files = "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        path = PurePosixPath(group.lstrip("/"))
        for level in (path, *path.parents):
            folder = root / "sys/fs/cgroup" / mount / level
            with suppress(OSError, ValueError):  # no such level here, or the quota is "max"
                text = " ".join((folder / name).read_text() for name in files)
                quota, period = map(int, text.split())
                if quota > 0:
                    yield quota / period
