"""Finding and loading Qualcomm's libraries, and calling them with errors that give the cause."""

from __future__ import annotations

import ctypes
import os
import platform
import re
import sys
import sysconfig
import weakref
from collections.abc import Callable, Mapping
from ctypes import POINTER, byref, c_char_p, c_uint32, c_uint64, c_void_p
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ort_core.provider import EPFail
from ort_qnn.binding import abi
from ort_qnn.binding.log import log

OLDEST_SDK = (2, 47)  # the HTP device config has another layout before it
_THIS_PROCESS, _ARM64_MACHINE = c_void_p(-1), 0xAA64  # as Windows names them

# By the thousands of a status code.
_FAMILIES = {
    1: "a general error",
    3: "an op is not valid for this back end",
    4: "the back end reports an error",
    5: "the context is not usable",
    6: "the graph cannot be built or run",
    7: "a tensor is not valid",
    12: "profiling failed",
    13: "the power settings were not accepted",
    14: "the device is not available as configured",
    30: "the context binary is malformed",
}


class QnnError(EPFail):
    """A function of the library failed."""

    def __init__(self, message: str, code: int = 0) -> None:
        super().__init__(message)
        self.code = code


def library_name(stem: str) -> str:
    return f"{stem}.dll" if sys.platform == "win32" else f"lib{stem}.so"


def find_library(name: str) -> Path:
    """A library of the onnxruntime-qnn wheel, which is not imported."""
    spec = find_spec("onnxruntime_qnn")
    if spec is None or not spec.submodule_search_locations:
        raise EPFail(
            "Qualcomm's libraries are missing: install the package onnxruntime-qnn, "
            "or give the option backend_path"
        )
    root = Path(spec.submodule_search_locations[0])
    folders = [root]
    if sysconfig.get_platform() == "win-amd64":
        folders.append(root / "libs" / ("arm64ec" if is_snapdragon_capable() else "amd64"))
    for folder in folders:
        if (folder / name).is_file():
            return folder / name
    raise EPFail(f"{root} has no {name}: give one from Qualcomm's SDK as the option backend_path")


def wheel_sdk_version() -> str:
    """The SDK that the wheel says it has. No library is loaded to find out."""
    text = find_library("build_and_package_info.py").read_text("utf-8")
    return "".join(re.findall(r"qnn_version\W+([\d.]+)", text)) or "unknown"


def is_snapdragon_capable() -> bool:
    """False on x86 machines, where the HTP library emulates the NPU."""
    if sys.platform != "win32":
        return platform.machine().lower() in ("aarch64", "arm64")
    # On an ARM PC, x64 Python 3.11 says that the machine is AMD64.
    emulated, native = ctypes.c_ushort(), ctypes.c_ushort()
    ctypes.windll.kernel32.IsWow64Process2(_THIS_PROCESS, byref(emulated), byref(native))
    return native.value == _ARM64_MACHINE


def _show_to_the_dsp(folder: Path) -> None:
    """On Linux the DSP looks for its own libraries, the Skels, along this path alone."""
    if sys.platform == "linux" and is_snapdragon_capable():
        folders = list(filter(None, os.environ.get("ADSP_LIBRARY_PATH", "").split(";")))
        os.environ["ADSP_LIBRARY_PATH"] = ";".join(dict.fromkeys([*folders, str(folder)]))


def load_interface(path: Path, symbol: str, kind: Any) -> Any:
    try:
        # Loaded globally, its symbols would crash a later import of onnxruntime.
        get_providers = getattr(ctypes.CDLL(str(path), ctypes.RTLD_LOCAL), symbol)
    except OSError as error:
        raise EPFail(f"cannot load {path}: {error}") from None
    except AttributeError:
        raise EPFail(f"{path} is not a QNN library of this kind: it has no {symbol}") from None
    providers, count = POINTER(POINTER(kind))(), c_uint32()
    if get_providers(byref(providers), byref(count)) or not count.value:
        raise EPFail(f"{path} offers no QNN interface")
    return providers[0].contents


class Functions:
    """A library's function table."""

    def __init__(self, table: Any, slots: Mapping[str, tuple[int, tuple[Any, ...]]]) -> None:
        self._process = os.getpid()
        self.functions = {
            name: ctypes.CFUNCTYPE(c_uint64, *arguments)(table[slot])
            for name, (slot, arguments) in slots.items()
            if table[slot]
        }

    def call(self, name: str, *arguments: Any) -> None:
        if name not in self.functions:
            raise QnnError(f"this QNN library has no {name}", abi.NOT_SUPPORTED)
        self.checked(name, self.functions[name], *arguments)

    def checked(self, name: str, function: Any, *arguments: Any) -> None:
        self.check_process()
        logged = log.count
        if status := function(*arguments):
            code = status & 0xFFFF
            reason = "; ".join(log.errors_since(logged)) or self._describe(status)
            raise QnnError(f"{reason} ({name}, error {code})", code)

    def check_process(self) -> None:
        """Call this before taking a lock, too: a forked child may find it taken for good."""
        if os.getpid() != self._process:
            raise EPFail(
                "QNN cannot be used in a process that was forked after it was loaded, since its "
                "threads are not copied. Start processes with the 'spawn' method"
            )

    def create(self, name: str, *arguments: Any) -> c_void_p:
        """Call a function whose last argument receives a handle."""
        handle = c_void_p()
        self.call(name, *arguments, byref(handle))
        return handle

    def release_with(self, owner: object, function: Any, *arguments: Any) -> Callable[[], None]:
        """Free something when `owner` is dropped or the result is called, but not in a fork."""

        def release() -> None:
            if os.getpid() == self._process:
                function(*arguments)

        finalizer = weakref.finalize(owner, release)
        finalizer.atexit = False
        return finalizer

    def _describe(self, status: int) -> str:
        text, explain = c_char_p(), self.functions.get("errorGetMessage")
        if explain and not explain(status, byref(text)) and text.value:
            return text.value.decode(errors="replace")
        return _FAMILIES.get((status & 0xFFFF) // 1000, "the library gives no reason")


class BackendLibrary(Functions):
    """`kind` is "htp", "gpu" or "cpu". `build` is the SDK's build, such as "v2.51.0.2609"."""

    def __init__(self, path: Path) -> None:
        _show_to_the_dsp(path.parent)
        interface = load_interface(path, "QnnInterface_getProviders", abi.Interface)
        if interface.core_version[0] != 2:
            found = ".".join(map(str, interface.core_version))
            raise EPFail(f"{path} has version {found} of QNN's API, and version 2 is needed")
        if interface.backend_id not in abi.BACKEND_KINDS:
            raise EPFail(f"{path} is not one of QNN's HTP, GPU and CPU back ends")
        super().__init__(interface.functions, abi.FUNCTIONS)
        self.path, self.kind = path, abi.BACKEND_KINDS[interface.backend_id]
        build = c_char_p()
        self.call("backendGetBuildId", byref(build))
        self.build = (build.value or b"").decode()
        if sdk_version(self.build) < OLDEST_SDK:
            oldest = ".".join(map(str, OLDEST_SDK))
            raise EPFail(f"{path} is from SDK {self.build}, and {oldest} or later is needed")


def sdk_version(build: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", build)[:2]))


@cache
def system_library(folder: Path) -> Functions:
    path = folder / library_name("QnnSystem")
    interface = load_interface(path, "QnnSystemInterface_getProviders", abi.SystemInterface)
    return Functions(interface.functions, abi.SYSTEM_FUNCTIONS)
