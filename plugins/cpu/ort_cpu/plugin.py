"""The cpu provider's hooks."""

from __future__ import annotations

import platform
import warnings
from collections.abc import Mapping
from functools import cache

from ort_core.provider import Device, OpRegistry, Partition, Program, Settings, hookimpl
from ort_core.provider.shapes import TooComplex
from ort_cpu.array_program import ArrayProgram
from ort_cpu.codegen.host import obstacle
from ort_cpu.codegen.loader import Unloadable
from ort_cpu.codegen.target import choose_target
from ort_cpu.context import (
    ort_cache_ignores_resources,
    ort_cache_key,
    ort_cache_targets,
    ort_load_cached,
    ort_load_context,
    ort_save_cached,
    ort_save_context,
)
from ort_cpu.options import CpuOptions
from ort_cpu.program import CpuProgram

__all__ = [
    "ort_cache_ignores_resources",
    "ort_cache_key",
    "ort_cache_targets",
    "ort_load_cached",
    "ort_load_context",
    "ort_save_cached",
    "ort_save_context",
]


@hookimpl
def ort_devices() -> list[Device]:
    return [Device(platform.machine(), "cpu")]


@hookimpl
def ort_create_provider(options: Mapping[str, str], settings: Settings) -> CpuOptions:
    parsed = CpuOptions.parse(options, settings)
    if (parsed.target or parsed.bfloat16) and not obstacle():
        choose_target(parsed.target, parsed.bfloat16, parsed.runs_here)  # may refuse them
    return parsed


@hookimpl
def ort_op_builders() -> OpRegistry:
    from ort_cpu.array.builders import ops  # a warm start may need none of them

    return ops


@hookimpl
def ort_compile(provider: CpuOptions, partition: Partition) -> Program:
    if not provider.codegen:
        return ArrayProgram(partition, "the option codegen is 0")
    if obstacle():
        return _without_code(partition, obstacle())
    try:
        return CpuProgram(partition)
    except TooComplex as refusal:
        return ArrayProgram(partition, str(refusal))
    except Unloadable as error:
        return _without_code(partition, str(error))


def _without_code(partition: Partition, reason: str) -> Program:
    _warn_once(reason)
    return ArrayProgram(partition, reason)


@cache
def _warn_once(reason: str) -> None:
    message = f"the cpu provider runs on NumPy, which is slower, because {reason}"
    warnings.warn(message, RuntimeWarning, stacklevel=1)
