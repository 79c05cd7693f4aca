"""The types of values. A part that is not known is None."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ort_core.graph.dims import Shape

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]


@dataclass(frozen=True, slots=True)
class TensorType:
    """Runs as an ndarray. Strings have dtype object; narrow types come from ml_dtypes."""

    dtype: DType | None
    shape: Shape | None


@dataclass(frozen=True, slots=True)
class SequenceType:
    """Runs as a list."""

    element: ValueType


@dataclass(frozen=True, slots=True)
class OptionalType:
    """Runs as its element, or as None."""

    element: ValueType


@dataclass(frozen=True, slots=True)
class MapType:
    """Runs as a dict."""

    key: DType
    element: ValueType


ValueType: TypeAlias = TensorType | SequenceType | OptionalType | MapType | None

_ONNX_NAMES = {"float32": "float", "float64": "double", "object": "string"}


def type_name(of: ValueType) -> str:
    """The type as ONNX spells it, such as "seq(tensor(float))"."""
    match of:
        case TensorType(dtype) if dtype is not None:
            return f"tensor({element_name(dtype)})"
        case SequenceType(element):
            return f"seq({type_name(element)})"
        case OptionalType(element):
            return f"optional({type_name(element)})"
        case MapType(key, element):
            return f"map({element_name(key)},{type_name(element)})"
    return "unknown"


def element_name(dtype: DType) -> str:
    return _ONNX_NAMES.get(dtype.name, dtype.name.replace("_", ""))


def is_plain(dtype: DType) -> bool:
    """Whether it is one of NumPy's own numeric types."""
    return dtype.kind in "biuf" and dtype.isbuiltin != 2


def is_float(dtype: DType) -> bool:
    """True for NumPy's floats and for those of ml_dtypes, whose `kind` does not say so."""
    return dtype.kind == "f" or (dtype.kind not in "biuO" and "float" in dtype.name)


def dtype_from_code(code: int) -> DType:
    """The dtype for a TensorProto.DataType, as in Cast's attribute `to`."""
    if code in _PLAIN_DTYPES:
        return _PLAIN_DTYPES[code]
    from onnx.helper import tensor_dtype_to_np_dtype

    try:
        return tensor_dtype_to_np_dtype(code)
    except KeyError:
        raise ValueError(f"{code} is not an ONNX element type") from None


def dtype_code(dtype: DType) -> int:
    from onnx.helper import np_dtype_to_tensor_dtype

    return int(np_dtype_to_tensor_dtype(dtype))


# These need no import of onnx, which takes longer than a warm start.
_PLAIN_DTYPES: dict[int, DType] = dict(
    enumerate(
        map(np.dtype, ["f4", "u1", "i1", "u2", "i2", "i4", "i8", "O", "?", "f2", "f8", "u4", "u8"]),
        start=1,
    )
)
