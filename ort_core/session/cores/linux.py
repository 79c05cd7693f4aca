"""The cores and the quotas of a Linux process, from sysfs and its control groups."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

_PERFORMANCE = 0.75  # of the best core's capacity


def limits(allowed: frozenset[int], root: Path = Path("/")) -> list[float]:
    return [_performance_cores(allowed, root / "sys/devices"), *_quotas(root)]


@cache
def _performance_cores(allowed: frozenset[int], devices: Path) -> int:
    atoms = _cpu_list(_text(devices / "cpu_atom/cpus"))  # Intel's efficiency cores
    capacities: dict[str, int] = {}
    for number in allowed - atoms or allowed:
        cpu = devices / f"system/cpu/cpu{number}"
        core = _text(cpu / "topology/thread_siblings_list") or str(number)
        capacities[core] = int(_text(cpu / "cpu_capacity") or 0)
    least = _PERFORMANCE * max(capacities.values())
    return sum(capacity >= least for capacity in capacities.values())


def _cpu_list(text: str) -> set[int]:
    """Such as "0-3,8"."""
    ranges = (part.split("-") for part in text.split(",") if part)
    return {cpu for ends in ranges for cpu in range(int(ends[0]), int(ends[-1]) + 1)}


def _quotas(root: Path) -> Iterator[float]:
    """The limit, in cores, of each control group that holds this process."""
    for line in _text(root / "proc/self/cgroup").splitlines():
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
            with suppress(ValueError):  # no such level here, or the quota is "max"
                quota, period = map(int, " ".join(_text(folder / name) for name in files).split())
                if quota > 0:
                    yield quota / period


def _text(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
