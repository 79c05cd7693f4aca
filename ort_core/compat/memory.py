"""How onnxruntime describes memory. Here every value is in the host's, so these are records."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ort_core.errors import require_host


class OrtAllocatorType(enum.IntEnum):
    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(enum.IntEnum):
    CPU_INPUT = -2
    CPU_OUTPUT = CPU = -1
    DEFAULT = 0


class OrtDeviceMemoryType(enum.IntEnum):
    DEFAULT = 0
    HOST_ACCESSIBLE = 5


class OrtMemoryInfoDeviceType(enum.IntEnum):
    CPU = 0
    GPU = 1
    FPGA = 2
    NPU = 3


class OrtDeviceVendorId(enum.IntEnum):
    NONE = 0
    AMD = 0x1002
    NVIDIA = 0x10DE
    ARM = 0x13B5
    MICROSOFT = 0x1414
    HUAWEI = 0x19E5
    QUALCOMM = 0x5143
    INTEL = 0x8086


@dataclass(frozen=True)
class OrtMemoryInfo:
    name: str
    allocator_type: OrtAllocatorType
    device_id: int
    mem_type: OrtMemType
    device_mem_type: OrtDeviceMemoryType = OrtDeviceMemoryType.DEFAULT
    device_vendor_id: int = 0

    @staticmethod
    def create_v2(
        name: str,
        device_type: OrtMemoryInfoDeviceType,
        vendor_id: int,
        device_id: int,
        mem_type: OrtDeviceMemoryType,
        alignment: int,
        allocator_type: OrtAllocatorType,
    ) -> OrtMemoryInfo:
        return OrtMemoryInfo(
            name, allocator_type, device_id, OrtMemType.DEFAULT, mem_type, vendor_id
        )


HOST_MEMORY = OrtMemoryInfo("Cpu", OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, OrtMemType.DEFAULT)


@dataclass(frozen=True)
class OrtDevice:
    """Only the host can be named."""

    _id: int
    _vendor_id: int

    @staticmethod
    def make(ort_device_name: str, device_id: int, vendor_id: int = -1) -> OrtDevice:
        require_host(ort_device_name)
        return OrtDevice(device_id, max(vendor_id, 0))

    def device_id(self) -> int:
        return self._id

    def device_type(self) -> int:
        return OrtMemoryInfoDeviceType.CPU

    def device_vendor_id(self) -> int:
        return self._vendor_id

    def device_mem_type(self) -> int:
        return OrtDeviceMemoryType.DEFAULT


class OrtArenaCfg:
    """It has no effect. It is made from the first four fields, or from a dict of any."""

    max_mem = 0
    arena_extend_strategy = initial_chunk_size_bytes = max_dead_bytes_per_chunk = -1
    initial_growth_chunk_size_bytes = max_power_of_two_extend_bytes = -1

    def __init__(self, first: int | Mapping[str, int], *others: int) -> None:
        names = ["max_mem", "arena_extend_strategy"]
        names += ["initial_chunk_size_bytes", "max_dead_bytes_per_chunk"]
        given = first if isinstance(first, Mapping) else zip(names, (first, *others), strict=True)
        vars(self).update(given)


def create_and_register_allocator(*_arguments: Any) -> None:
    """It has no effect: each session plans its own memory."""


create_and_register_allocator_v2 = create_and_register_allocator
