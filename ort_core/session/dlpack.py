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


class _Tensor(ctypes.Structure):
    """The start of a DLTensor, with which a DLManagedTensor starts too."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("rank", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
    )


class _Versioned(ctypes.Structure):
    """The start of a DLManagedTensorVersioned."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_TENSOR_IN_CAPSULE = {b"dltensor": 0, b"dltensor_versioned": _Versioned.tensor.offset}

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
    _tensor(capsule).type_code = _CODES[array.dtype]
    return capsule


def from_capsule(capsule: Any) -> Array:
    tensor = _tensor(capsule)
    if (dtype := _TYPES.get(tensor.type_code)) is not None:
        tensor.type_code = _UNSIGNED
    array: Array = np.from_dlpack(_Exporter(capsule))
    return array if dtype is None else array.view(dtype)


def _tensor(capsule: Any) -> _Tensor:
    if (name := _name_of(capsule)) not in _TENSOR_IN_CAPSULE:
        raise ValueError("the capsule holds no DLPack tensor, or has been used already")
    return _Tensor.from_address(_pointer_of(capsule, name) + _TENSOR_IN_CAPSULE[name])


@dataclass
class _Exporter:
    """NumPy takes no bare capsule."""

    capsule: Any

    def __dlpack__(self, **_: Any) -> Any:
        return self.capsule
