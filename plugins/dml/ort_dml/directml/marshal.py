"""Turning any description into its C struct."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from ctypes import c_float, c_int32, c_uint32, c_uint64, c_void_p
from dataclasses import fields
from typing import Any

import numpy as np

from ort_dml.directml import structs
from ort_dml.directml.com import NULL, c_array, c_struct, pointer_to
from ort_dml.operators import Operator
from ort_dml.tensors import Tensor

_BUFFER_TENSOR = 1
_DATA_TYPES = {
    "float32": 1,
    "float16": 2,
    "uint32": 3,
    "uint8": 5,
    "int32": 6,
    "int8": 8,
    "int64": 11,
}


def operator_desc(operator: Operator, is_fused: bool = False) -> Any:
    """A DML_OPERATOR_DESC. The tensors of a fused activation must be null."""
    members: list[Any] = []
    for field in fields(operator):
        value = getattr(operator, field.name)
        if value is None or (is_fused and isinstance(value, Tensor)):
            members.append(NULL)
        else:
            kind = str(field.type).removesuffix(" | None")
            members += _ENCODERS[kind](value) if kind in _ENCODERS else [c_uint32(value)]
    return structs.TypedDesc(type=operator.code, desc=pointer_to(c_struct(*members)))


def signature(value: Any) -> Hashable:
    """It is equal for operators whose structs are equal, whatever buffers they use."""
    if isinstance(value, Operator):
        return value.code, *(signature(getattr(value, field.name)) for field in fields(value))
    if isinstance(value, Tensor):
        return value.dtype, value.sizes, value.strides
    return tuple(map(signature, value)) if isinstance(value, tuple) else repr(value)


def tensor_desc(tensor: Tensor) -> Any:
    """A DML_TENSOR_DESC. Its size reaches to the last element, in whole words."""
    assert tensor.offset == 0 and min(tensor.strides) >= 0
    last = sum(
        (size - 1) * stride for size, stride in zip(tensor.sizes, tensor.strides, strict=True)
    )
    is_packed = tensor == Tensor.dense(tensor.buffer, tensor.sizes)
    # A stride of 0 would pass for broadcasting, which outputs must not have.
    strides = [s if size > 1 else 1 for size, s in zip(tensor.sizes, tensor.strides, strict=True)]
    buffer_desc = structs.BufferTensorDesc(
        data_type=_DATA_TYPES[tensor.dtype.name],
        rank=tensor.rank,
        sizes=_array(c_uint32, tensor.sizes),
        strides=NULL if is_packed else _array(c_uint32, strides),
        total_size=((last + 1) * tensor.dtype.itemsize + 3) & ~3,
    )
    return structs.TypedDesc(type=_BUFFER_TENSOR, desc=pointer_to(buffer_desc))


def _array(encode: Callable[[Any], Any], values: Any) -> c_void_p:
    pointer: c_void_p = pointer_to(c_array([encode(value) for value in values]))
    return pointer


def _typed_scalar(value: np.generic) -> list[Any]:
    bits = int.from_bytes(value.tobytes(), "little")
    return [c_uint32(_DATA_TYPES[value.dtype.name]), c_uint64(bits)]


# Any other field is a UINT, a BOOL or an enumeration.
_ENCODERS: dict[str, Callable[[Any], list[Any]]] = {
    "float": lambda value: [c_float(value)],
    "Tensor": lambda tensor: [pointer_to(tensor_desc(tensor))],
    "Unary": lambda activation: [pointer_to(operator_desc(activation, is_fused=True))],
    "TypedScalar": _typed_scalar,
    "UInts": lambda values: [_array(c_uint32, values)],
    "Ints": lambda values: [_array(c_int32, values)],
    "Floats": lambda values: [_array(c_float, values)],
    "CountedUInts": lambda values: [c_uint32(len(values)), _array(c_uint32, values)],
    "CountedFloats": lambda values: [c_uint32(len(values)), _array(c_float, values)],
    "CountedTensors": lambda tensors: [c_uint32(len(tensors)), _array(tensor_desc, tensors)],
}
