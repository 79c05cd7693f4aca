"""Loading linked code into executable memory, which is freed with it."""

from __future__ import annotations

import ctypes
import mmap
import os
import sys
import weakref
from collections.abc import Callable
from ctypes import c_size_t, c_void_p
from functools import cache
from typing import Any, NamedTuple

ADDRESS_SIZE = 8
YIELD = "yield_core"
"""Generated code's name for the system's function that lets another thread run."""


class Unloadable(Exception):
    """This process cannot run the generated code."""


class FunctionSymbol(NamedTuple):
    name: str
    offset: int
    size: int


class Library:
    """Code that holds no address. `imports` has the offset at which each of the system's functions
    is to have its address written.
    """

    address: int
    """Where it lies once it is loaded, for as long as this object lives."""

    def __init__(self) -> None:
        self.image = bytearray()
        self.imports: dict[str, int] = {}
        self.symbols: list[FunctionSymbol] = []

    def __getstate__(self) -> tuple[Any, ...]:
        return self.image, self.imports, self.symbols

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.image, self.imports, self.symbols = state
        self.load()

    def address_of(self, number: int) -> int:
        """That of the function at this position among the `symbols`."""
        return self.address + self.symbols[number].offset

    def load(self) -> None:
        image = self.image.copy()
        for name, offset in self.imports.items():
            image[offset : offset + ADDRESS_SIZE] = _address_of(name).to_bytes(8, "little")
        try:
            self.address = _executable(bytes(image) or b"\0", self)
        except OSError as error:
            raise Unloadable(f"the system gives no executable memory ({error})") from error


def _free_with(owner: object, free: Callable[..., object], *arguments: object) -> None:
    weakref.finalize(owner, free, *arguments).atexit = False  # a worker may be in the code then


@cache
def _address_of(name: str) -> int:
    for library in _LIBRARIES:
        if function := getattr(library, _YIELD if name == YIELD else name, None):
            return ctypes.cast(function, c_void_p).value or 0
    raise Unloadable(f"the system has no function {name}")


if sys.platform == "win32":
    _kernel = ctypes.WinDLL("kernel32", use_last_error=True)
    _kernel.VirtualAlloc.restype = _kernel.GetCurrentProcess.restype = c_void_p
    _LIBRARIES, _YIELD = [ctypes.CDLL("ucrtbase"), _kernel, ctypes.CDLL("ntdll")], "SwitchToThread"
    _MEM_COMMIT_AND_RESERVE, _MEM_RELEASE = 0x3000, 0x8000
    _PAGE_READWRITE, _PAGE_EXECUTE_READ = 0x04, 0x20

    def _executable(code: bytes, owner: object) -> int:
        size, before = c_size_t(len(code)), ctypes.byref(ctypes.c_ulong())
        address: int = _kernel.VirtualAlloc(None, size, _MEM_COMMIT_AND_RESERVE, _PAGE_READWRITE)
        if not address:
            raise ctypes.WinError(ctypes.get_last_error())
        _free_with(
            owner, _kernel.VirtualFree, start := c_void_p(address), c_size_t(0), _MEM_RELEASE
        )
        ctypes.memmove(start, code, len(code))
        if not _kernel.VirtualProtect(start, size, _PAGE_EXECUTE_READ, before):
            raise ctypes.WinError(ctypes.get_last_error())
        _kernel.FlushInstructionCache(c_void_p(_kernel.GetCurrentProcess()), start, size)
        return address

else:
    _libc = ctypes.CDLL(None, use_errno=True)
    _LIBRARIES, _YIELD = [_libc], "sched_yield"
    _MAP_JIT = 0x800

    def _executable(code: bytes, owner: object) -> int:
        flags, access = mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_WRITE
        if sys.platform == "darwin":  # a hardened process is killed for running any other pages
            flags, access = flags | _MAP_JIT, access | mmap.PROT_EXEC
        pages = mmap.mmap(-1, len(code), flags, access)
        vars(owner)["pages"] = pages  # a finalizer would drop them at exit, under a spinning worker
        address = ctypes.addressof(ctypes.c_char.from_buffer(pages))
        start, size = c_void_p(address), c_size_t(len(code))
        if sys.platform == "darwin":
            _libc.pthread_jit_write_protect_np(False)
            pages.write(code)
            _libc.pthread_jit_write_protect_np(True)
            _libc.sys_icache_invalidate(start, size)
        else:
            pages.write(code)
            # On ARM64, Linux syncs the instruction cache as new pages become executable.
            if _libc.mprotect(start, size, mmap.PROT_READ | mmap.PROT_EXEC):
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return address
