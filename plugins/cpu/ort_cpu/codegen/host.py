"""What this process runs on, and whether it can run generated code."""

from __future__ import annotations

import ctypes
import sys
from functools import cache
from importlib import import_module
from typing import Any

from ort_cpu.codegen.loader import Library, Unloadable

_ARCHITECTURES = {"x86_64": "x86_64", "aarch64": "aarch64", "arm64": "aarch64"}
_WINDOWS_FEATURES = {"dotprod": 43, "i8mm": 66}  # PF_ARM_V82_DP_ and _I8MM_INSTRUCTIONS_AVAILABLE
_LINUX_FEATURES = {"dotprod": (16, 20), "i8mm": (26, 13)}  # a bit of AT_HWCAP or of AT_HWCAP2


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
    return _arm_features()


def _arm_features() -> set[str]:
    """LLVM does not report them everywhere."""
    if sys.platform == "win32":
        has_feature = ctypes.WinDLL("kernel32").IsProcessorFeaturePresent
        return {name for name, number in _WINDOWS_FEATURES.items() if has_feature(number)}
    if sys.platform == "linux":
        flags = ctypes.CDLL(None).getauxval
        return {name for name, (word, bit) in _LINUX_FEATURES.items() if flags(word) >> bit & 1}
    return {"dotprod"} if sys.platform == "darwin" else set()  # every Mac with an ARM CPU has it


def _llvm() -> Any:
    try:
        return import_module("llvmlite.binding")
    except (ImportError, OSError) as error:
        raise Unloadable(f"llvmlite cannot be imported ({error})") from error
