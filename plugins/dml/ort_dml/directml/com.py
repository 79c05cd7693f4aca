"""Calling COM objects, and building C structs, with ctypes alone."""

from __future__ import annotations

import ctypes
import sys
import uuid
import weakref
from collections.abc import Callable, Sequence
from ctypes import c_int32, c_uint32, c_void_p
from enum import IntEnum
from functools import cache
from typing import Any

from ort_core.provider import EPFail, RuntimeException

NULL = c_void_p()
_RELEASE = 2
_SEARCH_SYSTEM32 = 0x800
_OUT_OF_MEMORY = 0x8007000E
_MEANINGS = {
    0x80004002: "the interface is not supported",
    0x80070057: "a parameter is invalid",
    0x887A0004: "the adapter or the feature level is not supported",
    0x887A0005: "the device was removed",
    0x887A0006: "the device hung",
    0x887A0007: "the device was reset",
    _OUT_OF_MEMORY: "out of memory",
}


def load_library(name: str, path: str = "") -> Any:
    """A library of Windows itself, or the one at `path`."""
    if sys.platform != "win32":
        raise EPFail("DirectML may only be run on Windows; use the option backend=webgpu")
    try:
        return ctypes.WinDLL(path) if path else ctypes.WinDLL(name, winmode=_SEARCH_SYSTEM32)
    except OSError as error:
        raise EPFail(f"cannot load {path or name}: {error}") from error


def check(result: int, call: str) -> None:
    """Raise if the HRESULT says that `call` failed."""
    code = result & 0xFFFFFFFF
    if code >> 31:
        kind = RuntimeException if code == _OUT_OF_MEMORY else EPFail
        raise kind(f"{call} failed with 0x{code:08X} ({_MEANINGS.get(code, 'unknown')})")


def guid(text: str) -> Any:
    return (ctypes.c_ubyte * 16).from_buffer_copy(uuid.UUID(text).bytes_le)


def c_struct(*values: Any) -> Any:
    """A struct of the given ctypes values, aligned as a C compiler would."""
    made = _struct_type(tuple(map(type, values)))(*values)
    made.kept = values
    return made


def c_array(items: Sequence[Any]) -> Any:
    made = (type(items[0]) * len(items))(*items)
    made.kept = items
    return made


def pointer_to(value: Any) -> Any:
    """An untyped pointer that keeps `value` alive, as does any struct that it is stored in."""
    made: Any = c_void_p(ctypes.addressof(value))
    made.kept = value
    return made


@cache
def _struct_type(kinds: tuple[type, ...]) -> Any:
    members = [(f"member{index}", kind) for index, kind in enumerate(kinds)]
    return type("Struct", (ctypes.Structure,), {"_fields_": members})


class ComObject:
    """Owns one reference. A method is its position in the interface's table."""

    def __init__(self, address: int) -> None:
        self._address = address
        weakref.finalize(self, _invoke, address, _RELEASE, c_uint32).atexit = False

    @staticmethod
    def made_by(
        function: Callable[..., int], name: str, interface: str, *arguments: Any
    ) -> ComObject:
        """What a function gives whose last parameters are an interface id and a result."""
        made = c_void_p()
        check(function(*arguments, pointer_to(guid(interface)), pointer_to(made)), name)
        return ComObject(made.value or 0)

    @property
    def pointer(self) -> c_void_p:
        return c_void_p(self._address)

    def call(self, method: IntEnum, *arguments: Any, returns: Any = None) -> Any:
        """An int is passed as a UINT, and a struct or an array by its address."""
        return _invoke(self._address, method, returns, *map(_as_argument, arguments))

    def checked(self, method: IntEnum, *arguments: Any) -> None:
        check(self.call(method, *arguments, returns=c_int32), method.name)

    def create(self, method: IntEnum, interface: str, *arguments: Any) -> ComObject:
        def function(*given: Any) -> int:
            return int(self.call(method, *given, returns=c_int32))

        return ComObject.made_by(function, method.name, interface, *arguments)

    def struct_from(self, method: IntEnum, result: Any) -> Any:
        """A C++ method returns a struct, however small, through a hidden first argument."""
        self.call(method, result, returns=c_void_p)
        return result


def _as_argument(value: Any) -> Any:
    if isinstance(value, ComObject):
        return value.pointer
    if isinstance(value, ctypes.Structure | ctypes.Array):
        return pointer_to(value)
    return c_uint32(value) if isinstance(value, int) else value


def _invoke(address: int, slot: int, returns: Any, *arguments: Any) -> Any:
    table = ctypes.cast(address, ctypes.POINTER(ctypes.POINTER(c_void_p)))[0]
    return ctypes.CFUNCTYPE(returns, c_void_p, *map(type, arguments))(table[slot])(
        address, *arguments
    )
