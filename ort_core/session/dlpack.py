"""DLPack for the types that NumPy does not carry, such as bfloat16.

NumPy exchanges the bits as unsigned integers, and the type's code in the capsule is rewritten.
"""

from __future__ import annotations

import ctypes
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from ort_core.graph.types import Array

_UNSIGNED = 1
_TYPES = {
    4: np.dtype(ml_dtypes.bfloat16),
    10: np.dtype(ml_dtypes.float8_e4m3fn),
    11: np.dtype(ml_dtypes.float8_e4m3fnuz),
    12: np.dtype(ml_dtypes.float8_e5m2),
    13: np.dtype(ml_dtypes.float8_e5m2fnuz),
    14: np.dtype(ml_dtypes.float8_e8m0fnu),
}
_CODES = {dtype: code for code, dtype in _TYPES.items()}

_POINTER = ctypes.sizeof(ctypes.c_void_p)
_CODE_IN_TENSOR = _POINTER + 12  # after the data, the device and the rank
# A versioned capsule has its version, two pointers and its flags before the tensor.
_TENSOR_IN_CAPSULE = {b"dltensor": 0, b"dltensor_versioned": 16 + 2 * _POINTER}

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def to_capsule(array: Array, **options: Any) -> Any:
    if array.dtype not in _CODES:
        return array.__dlpack__(**options)
    capsule = array.view(f"u{array.itemsize}").__dlpack__(**options)
    _type_code(capsule).value = _CODES[array.dtype]
    return capsule


def from_capsule(capsule: Any) -> Array:
    code = _type_code(capsule)
    if (dtype := _TYPES.get(code.value)) is not None:
        code.value = _UNSIGNED
    array: Array = np.from_dlpack(_Exporter(capsule))
    return array if dtype is None else array.view(dtype)


def _type_code(capsule: Any) -> ctypes.c_uint8:
    if (name := _name_of(capsule)) not in _TENSOR_IN_CAPSULE:
        raise ValueError("the capsule holds no DLPack tensor, or has been used already")
    tensor = _pointer_of(capsule, name) + _TENSOR_IN_CAPSULE[name]
    return ctypes.c_uint8.from_address(tensor + _CODE_IN_TENSOR)


@dataclass
class _Exporter:
    """NumPy takes no bare capsule."""

    capsule: Any

    def __dlpack__(self, **_: Any) -> Any:
        return self.capsule
