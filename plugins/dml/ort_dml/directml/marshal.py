"""Turning any description into its C struct."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from ctypes import c_float, c_int32, c_uint32, c_uint64, c_void_p
from dataclasses import fields
from functools import partial
from typing import Any

import numpy as np

from ort_dml.directml import structs
from ort_dml.directml.com import NULL, c_array, c_struct, pointer_to
from ort_dml.operators import Operator
from ort_dml.tensors import Tensor

_BUFFER_TENSOR, _OWNED_BY_DML = 1, 1
_DATA_TYPES = {
    "float32": 1,
    "float16": 2,
    "uint32": 3,
    "uint8": 5,
    "int32": 6,
    "int8": 8,
    "int64": 11,
    "uint4": 12,
}


def operator_desc(operator: Operator, owns_constants: bool = False, is_fused: bool = False) -> Any:
    """A DML_OPERATOR_DESC. The tensors of a fused activation must be null."""
    members: list[Any] = []
    describe = partial(tensor_desc, owns_constants=owns_constants)
    for field in fields(operator):
        value, kind = getattr(operator, field.name), str(field.type).removesuffix(" | None")
        if value is None or (is_fused and kind == "Tensor"):
            members.append(NULL)
        elif kind == "Tensor":
            members.append(pointer_to(describe(value)))
        elif kind == "CountedTensors":
            members += _counted(describe, value)
        else:
            members += _ENCODERS[kind](value) if kind in _ENCODERS else [c_uint32(value)]
    return structs.TypedDesc(type=operator.code, desc=pointer_to(c_struct(*members)))


def signature(value: Any) -> Hashable:
    """It is equal for operators whose structs are equal, whatever buffers they use."""
    if isinstance(value, Operator):
        return value.code, *(signature(getattr(value, field.name)) for field in fields(value))
    if isinstance(value, Tensor):
        return value.dtype, value.sizes, value.strides, value.buffer.count
    return tuple(map(signature, value)) if isinstance(value, tuple) else repr(value)


def tensor_desc(tensor: Tensor, owns_constants: bool) -> Any:
    """A DML_TENSOR_DESC. Its size is its buffer's, since both ends of an edge must agree on it."""
    is_packed = tensor == Tensor.dense(tensor.buffer, tensor.sizes)
    # A stride of 0 would pass for broadcasting, which outputs must not have.
    strides = [s if size > 1 else 1 for size, s in zip(tensor.sizes, tensor.strides, strict=True)]
    buffer_desc = structs.BufferTensorDesc(
        data_type=_DATA_TYPES[tensor.dtype.name],
        flags=_OWNED_BY_DML * (owns_constants and tensor.is_constant),
        rank=tensor.rank,
        sizes=_array(c_uint32, tensor.sizes),
        strides=NULL if is_packed else _array(c_uint32, strides),
        total_size=(tensor.buffer.byte_count + 3) & ~3,
    )
    return structs.TypedDesc(type=_BUFFER_TENSOR, desc=pointer_to(buffer_desc))


def _array(encode: Callable[[Any], Any], values: Any) -> c_void_p:
    pointer: c_void_p = pointer_to(c_array([encode(value) for value in values]))
    return pointer


def _counted(encode: Callable[[Any], Any], values: Any) -> list[Any]:
    return [c_uint32(len(values)), _array(encode, values)]


def _typed_scalar(value: np.generic) -> list[Any]:
    bits = int.from_bytes(value.tobytes(), "little")
    return [c_uint32(_DATA_TYPES[value.dtype.name]), c_uint64(bits)]


# Any other field is a UINT, a BOOL or an enumeration.
_ENCODERS: dict[str, Callable[[Any], list[Any]]] = {
    "float": lambda value: [c_float(value)],
    "Unary": lambda activation: [pointer_to(operator_desc(activation, is_fused=True))],
    "TypedScalar": _typed_scalar,
    "UInts": lambda values: [_array(c_uint32, values)],
    "Ints": lambda values: [_array(c_int32, values)],
    "Floats": lambda values: [_array(c_float, values)],
    "CountedUInts": partial(_counted, c_uint32),
    "CountedFloats": partial(_counted, c_float),
    "CountedActivations": partial(_counted, partial(operator_desc, is_fused=True)),
}
