"""The default thread count, on machines that are described rather than real."""

import ctypes
import math
import os
import struct
from types import SimpleNamespace

import pytest

from ort_core.session.cores import linux, usable_cores, windows


def linux_cores(root, files, allowed=range(16)):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return max(1, math.floor(min(linux.limits(frozenset(allowed), root))))


def test_this_machine_has_some():
    assert 1 <= usable_cores() <= os.cpu_count()


V1 = "4:memory:/x\n2:cpu,cpuacct:/docker/abc\n"


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        (None, {}, 16),
        ("0::/\n", {"cpu.max": "max 100000\n"}, 16),
        ("0::/\n", {"cpu.max": "250000 100000\n"}, 2),
        ("0::/\n", {"cpu.max": "20000 100000\n"}, 1),
        ("0::/\n", {"cpu.max": "6400000 100000\n"}, 16),
        ("0::/pod/app\n", {"pod/cpu.max": "300000 100000", "pod/app/cpu.max": "max 100000"}, 3),
        (V1, {"cpu/cpu.cfs_quota_us": "400000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 4),
        (V1, {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 16),
    ],
)
def test_container_limits_bound_the_cores(tmp_path, membership, files, cores):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    files |= {"proc/self/cgroup": membership} if membership else {}
    assert linux_cores(tmp_path, files) == cores


def per_cpu(name, texts):
    return {f"sys/devices/system/cpu/cpu{n}/{name}": f"{text}\n" for n, text in enumerate(texts)}


SMT = per_cpu("topology/thread_siblings_list", [f"{n % 8},{n % 8 + 8}" for n in range(16)])
ALDER_LAKE = {"sys/devices/cpu_atom/cpus": "8-15\n"} | per_cpu(
    "topology/thread_siblings_list", [*(f"{n & ~1}-{n | 1}" for n in range(8)), *range(8, 16)]
)
BIG_LITTLE = per_cpu("cpu_capacity", [400] * 4 + [870] * 3 + [1024])


@pytest.mark.parametrize(
    ("files", "allowed", "cores"),
    [
        (SMT, range(16), 8),
        (SMT, [0, 1, 8], 2),
        (ALDER_LAKE, range(16), 4),
        (ALDER_LAKE, range(8, 14), 6),
        (BIG_LITTLE, range(8), 4),
        (BIG_LITTLE, range(3), 3),
    ],
)
def test_linux_counts_physical_performance_cores(tmp_path, files, allowed, cores):
    assert linux_cores(tmp_path, files, allowed) == cores


def kernel32(cpus, mask=None, job=(0, 0)):
    """`cpus` has each logical processor's core and efficiency class."""
    records = b"".join(
        struct.pack("<IIIHBBBBB13x", 32, 0, 256 + number, 0, number, core, 0, 0, kind)
        for number, (core, kind) in enumerate(cpus)
    )

    def cpu_sets(buffer, size, length, _process, _flags):
        length._obj.value = len(records)
        return buffer is not None and ctypes.memmove(buffer, records, len(records))

    def affinity(_process, own, system):
        system._obj.value = 2 ** len(cpus) - 1
        own._obj.value = mask or system._obj.value

    def job_information(_job, _kind, control, _size, _length):
        control[:] = job

    return SimpleNamespace(
        GetSystemCpuSetInformation=cpu_sets,
        GetProcessAffinityMask=affinity,
        QueryInformationJobObject=job_information,
    )


HYBRID = [(n & ~1, 1) for n in range(12)] + [(n, 0) for n in range(12, 20)]
ALIKE = [(n, 0) for n in range(12)]


@pytest.mark.parametrize(
    ("system", "cores"),
    [
        (kernel32(ALIKE), 12),
        (kernel32(HYBRID), 6),
        (kernel32(HYBRID, mask=0b111), 2),
        (kernel32(HYBRID, mask=0b111 << 12), 3),
        (kernel32(ALIKE, job=(0x1 | 0x4, 2500)), 3),
        (kernel32(ALIKE, job=(0x1 | 0x10, 5000 << 16 | 100)), 6),
        (kernel32(ALIKE, job=(0x1 | 0x2, 5)), 12),  # a weight is no limit
    ],
)
def test_windows_counts_performance_cores_within_its_affinity_and_job(system, cores):
    assert min(windows.limits(system)) == cores
