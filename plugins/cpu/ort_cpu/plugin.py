"""The cpu provider's hooks."""

from __future__ import annotations

import platform
import warnings
from collections.abc import Mapping
from functools import cache, partial

from ort_core.provider import (
    Device,
    Formula,
    Kernel,
    OpRegistry,
    Partition,
    Program,
    Settings,
    hookimpl,
)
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
    from ort_cpu.array import ops  # a warm start may need none of them

    return ops


@hookimpl
def ort_compile(provider: CpuOptions, partition: Partition) -> Program:
    if not provider.codegen:
        return ArrayProgram(partition)
    if obstacle():
        return _without_code(partition, obstacle())
    pairs = zip(partition.units, partition.built, strict=True)
    foreign = {unit.node.op_type for unit, kernel in pairs if not _is_own(kernel)}
    try:
        return CpuProgram(partition.graph, partition.context, foreign)
    except TooComplex as refusal:
        return ArrayProgram(partition, f"array tier, because {refusal}")
    except Unloadable as error:
        return _without_code(partition, str(error))


def _without_code(partition: Partition, reason: str) -> Program:
    _warn_once(reason)
    return ArrayProgram(partition, f"array tier, because {reason}")


@cache
def _warn_once(reason: str) -> None:
    message = f"the cpu provider runs on NumPy, which is slower, because {reason}"
    warnings.warn(message, RuntimeWarning, stacklevel=1)


def _is_own(kernel: Kernel) -> bool:
    """Whether generated code may stand in for it. An extension's kernel is run as it is."""
    function = kernel.func if isinstance(kernel, partial) else kernel
    return isinstance(kernel, Formula) or getattr(function, "__module__", "").startswith("ort_cpu.")
