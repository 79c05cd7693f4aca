"""Generated code as a built-in function, which costs a quarter of what a call through ctypes does.

It uses only CPython's stable ABI.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any, TypeAlias, cast

import numpy as np

from ort_cpu.runtime.layout import Method

RunSteps: TypeAlias = Callable[[tuple[Any, ...], int], int]

_METH_FASTCALL = 0x80
_NAME = ctypes.create_string_buffer(b"run_steps")
_new_function = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))
_API = [
    ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value
    for name in Method._fields
    if name.startswith("Py")
]


def builtin(entry: int, runner: int) -> RunSteps:
    """From the addresses of an `Entry` and a `Runner`. Its `self` keeps its definition alive."""
    method = np.array([ctypes.addressof(_NAME), entry, _METH_FASTCALL, 0, runner, *_API], np.int64)
    return cast(RunSteps, _new_function(method.ctypes.data, method, None))
