"""The cores and the quota of a Windows process, from its CPU sets, its affinity and its job."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from ctypes import byref, c_size_t, c_uint32, c_void_p
from struct import Struct
from typing import Any, NamedTuple

_THIS_PROCESS = c_void_p(-1)
_CPU_SET = Struct("<I8xHBB2xB")  # the start of SYSTEM_CPU_SET_INFORMATION
_CPU_RATE_CONTROL = 15  # a class of a job's information
_ENABLE, _HARD_CAP, _MIN_MAX_RATE = 0x1, 0x4, 0x10
_WHOLE_MACHINE = 10_000


class _CpuSet(NamedTuple):
    size: int
    group: int
    processor: int
    core: int
    efficiency_class: int  # higher is faster


def limits(kernel32: Any) -> list[float]:
    if not (everything := list(_cpu_sets(kernel32))):
        return []
    own, system = c_size_t(), c_size_t()
    kernel32.GetProcessAffinityMask(_THIS_PROCESS, byref(own), byref(system))
    allowed = everything
    if own.value != system.value:  # a narrowed mask, by a job too, holds it to one group
        masked = [cpu for cpu in everything if own.value >> cpu.processor & 1]
        allowed = [cpu for cpu in masked if cpu.group == masked[0].group] or everything
    slowest = min(cpu.efficiency_class for cpu in allowed)
    fast = [cpu for cpu in allowed if cpu.efficiency_class > slowest] or allowed
    return [len({(cpu.group, cpu.core) for cpu in fast}), _job_share(kernel32) * len(everything)]


def _cpu_sets(kernel32: Any) -> Iterator[_CpuSet]:
    length, offset = c_uint32(), 0
    kernel32.GetSystemCpuSetInformation(None, 0, byref(length), _THIS_PROCESS, 0)
    records = ctypes.create_string_buffer(length.value)
    if kernel32.GetSystemCpuSetInformation(records, length, byref(length), _THIS_PROCESS, 0):
        while offset < length.value:
            yield (cpu := _CpuSet._make(_CPU_SET.unpack_from(records, offset)))
            offset += cpu.size


def _job_share(kernel32: Any) -> float:
    """The part of all processors' time that the process's job may take."""
    control = (c_uint32 * 2)()
    kernel32.QueryInformationJobObject(
        None, _CPU_RATE_CONTROL, control, ctypes.sizeof(control), None
    )
    flags, rate = control
    if not (flags & _ENABLE and flags & (_HARD_CAP | _MIN_MAX_RATE)):
        return 1
    return int(rate >> 16 if flags & _MIN_MAX_RATE else rate) / _WHOLE_MACHINE
