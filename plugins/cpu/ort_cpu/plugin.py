"""The cpu provider's hooks."""

from __future__ import annotations

import platform
from collections.abc import Mapping

from ort_core.provider import Device, OpRegistry, Settings, hookimpl
from ort_cpu.array import ops
from ort_cpu.options import CpuOptions


@hookimpl
def ort_devices() -> list[Device]:
    return [Device(platform.machine(), "cpu")]


@hookimpl
def ort_create_provider(options: Mapping[str, str], settings: Settings) -> CpuOptions:
    return CpuOptions.parse(options, settings)


@hookimpl
def ort_op_builders() -> OpRegistry:
    return ops
