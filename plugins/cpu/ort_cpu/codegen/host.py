"""What this process runs on, and whether it can run generated code."""

from __future__ import annotations

import ctypes
import sys
from functools import cache
from importlib import import_module
from typing import Any

from ort_cpu.codegen.loader import Library, Unloadable

_ARCHITECTURES = {"x86_64": "x86_64", "aarch64": "aarch64", "arm64": "aarch64"}
_PF_ARM_V82_DP_INSTRUCTIONS_AVAILABLE = 43


@cache
def obstacle() -> str:
    """Why generated code cannot run here, or "" if it can."""
    try:
        host_architecture()
        Library().load()
    except Unloadable as error:
        return str(error)
    return ""


def host_architecture() -> str:
    """That of the process, which an ARM PC may be emulating."""
    name = _llvm().get_process_triple().partition("-")[0]
    if name not in _ARCHITECTURES:
        raise Unloadable(f"no code is generated for {name}")
    return _ARCHITECTURES[name]


def host_features() -> set[str]:
    """By LLVM's names."""
    if host_architecture() == "x86_64":
        return {name for name, present in _llvm().get_host_cpu_features().items() if present}
    return {"dotprod"} if _has_dot_product() else set()


def _has_dot_product() -> bool:
    """LLVM does not report it everywhere, and NumPy asks only Linux."""
    if sys.platform == "win32":
        has_feature = ctypes.WinDLL("kernel32").IsProcessorFeaturePresent
        return bool(has_feature(_PF_ARM_V82_DP_INSTRUCTIONS_AVAILABLE))
    if sys.platform == "darwin":
        return True  # every Mac with an ARM CPU has it
    return bool(import_module("numpy._core._multiarray_umath").__cpu_features__.get("ASIMDDP"))


def _llvm() -> Any:
    try:
        return import_module("llvmlite.binding")
    except (ImportError, OSError) as error:
        raise Unloadable(f"llvmlite cannot be imported ({error})") from error
