"""Decoding tensors, attributes and types from protobuf."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, numpy_helper

from ort_core.errors import InvalidGraph
from ort_core.graph.dims import Dim, symbol
from ort_core.graph.types import (
    Array,
    MapType,
    OptionalType,
    SequenceType,
    TensorType,
    ValueType,
    dtype_from_code,
)


class TensorReader:
    """Reads dense tensors that a message holds itself, as those of ONNX's own schemas do."""

    def dense(self, tensor: onnx.TensorProto) -> Array:
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            raise InvalidGraph(f"tensor {tensor.name!r} cannot keep its data in another file here")
        if tensor.HasField("raw_data") and tensor.data_type != onnx.TensorProto.STRING:
            return from_bytes(tensor, np.frombuffer(tensor.raw_data, np.uint8))
        return _decoded(tensor)

    def initializers(self, tensors: Sequence[onnx.TensorProto]) -> dict[str, Array]:
        return {tensor.name: self.dense(tensor) for tensor in tensors}

    def sparse(self, sparse: onnx.SparseTensorProto) -> Array:
        raise InvalidGraph(f"tensor {sparse.values.name!r} cannot be sparse here")


INLINE = TensorReader()


def text(field: str | bytes) -> str:
    """Protobuf hands over a string field as bytes if it is not UTF-8."""
    return field if isinstance(field, str) else field.decode(errors="backslashreplace")


def raw_size(tensor: onnx.TensorProto) -> int:
    """How many bytes the tensor's type and shape need."""
    if min(dims := tuple(tensor.dims), default=0) < 0:
        raise _misfit(tensor, "a dimension is negative")
    return -(-math.prod(dims) * _bits(tensor.data_type) // 8)


def shares_bytes(tensor: onnx.TensorProto) -> bool:
    """Whether `from_bytes` gives a view, and so looks at none of them."""
    return _bits(tensor.data_type) >= 8 and tensor.data_type != onnx.TensorProto.BOOL


def from_bytes(tensor: onnx.TensorProto, data: Array) -> Array:
    """The tensor whose bytes are `data`. It shares them, unless its elements are narrower."""
    if len(data) != (size := raw_size(tensor)):
        raise _misfit(tensor, f"it has {len(data):,} bytes, not {size:,}")
    dtype = dtype_from_code(tensor.data_type)
    if _bits(tensor.data_type) < 8:
        packed = onnx.TensorProto(
            name=text(tensor.name), data_type=tensor.data_type, dims=tensor.dims
        )
        packed.raw_data = data.tobytes()
        return _decoded(packed)
    if dtype.kind == "O":
        raise _misfit(tensor, "strings cannot be raw bytes")
    return (data != 0 if dtype.kind == "b" else data.view(dtype)).reshape(tuple(tensor.dims))


@cache
def _bits(code: int) -> int:
    dtype = dtype_from_code(code)
    narrow = re.match(r"(?:u?int|float)([246])(?!\d)", dtype.name)
    return int(narrow[1]) if narrow else 8 * dtype.itemsize


def _decoded(tensor: onnx.TensorProto) -> Array:
    raw_size(tensor)
    try:
        return numpy_helper.to_array(tensor)
    except (ValueError, TypeError, OverflowError) as error:
        raise _misfit(tensor, str(error)) from error


def _misfit(tensor: onnx.TensorProto, cause: str) -> InvalidGraph:
    return InvalidGraph(
        f"the data of tensor {tensor.name!r} does not fit its type "
        f"{dtype_from_code(tensor.data_type)} and shape {list(tensor.dims)}: {cause}"
    )


def plain_attribute(attribute: AttributeProto, read: TensorReader = INLINE) -> Any:
    """Any attribute but a graph. Lists become tuples, and strings that are not text stay bytes."""
    match attribute.type:
        case AttributeProto.INT:
            return attribute.i
        case AttributeProto.INTS:
            return tuple(attribute.ints)
        case AttributeProto.FLOAT:
            return attribute.f
        case AttributeProto.FLOATS:
            return tuple(attribute.floats)
        case AttributeProto.STRING:
            return _string(attribute.s)
        case AttributeProto.STRINGS:
            return tuple(map(_string, attribute.strings))
        case AttributeProto.TENSOR:
            return read.dense(attribute.t)
        case AttributeProto.TENSORS:
            return tuple(map(read.dense, attribute.tensors))
        case AttributeProto.SPARSE_TENSOR:
            return read.sparse(attribute.sparse_tensor)
        case AttributeProto.TYPE_PROTO:
            return value_type(attribute.tp)
    kind = AttributeProto.AttributeType.Name(attribute.type)
    raise InvalidGraph(f"the attribute {attribute.name!r} has the type {kind}, which no op takes")


def _string(content: bytes) -> str | bytes:
    try:
        return content.decode()
    except UnicodeDecodeError:
        return content


def value_type(proto: onnx.TypeProto, free: Callable[[str], Dim] = symbol) -> ValueType:
    """`free` makes a dimension from its name, which may be empty, wherever no size is given."""
    match proto.WhichOneof("value"):
        case "tensor_type":
            tensor = proto.tensor_type
            dtype = dtype_from_code(tensor.elem_type) if tensor.elem_type else None
            shape = tuple(
                dim.dim_value
                if dim.HasField("dim_value") and dim.dim_value >= 0
                else free(text(dim.dim_param))
                for dim in tensor.shape.dim
            )
            return TensorType(dtype, shape if tensor.HasField("shape") else None)
        case "sequence_type":
            return SequenceType(value_type(proto.sequence_type.elem_type, free))
        case "optional_type":
            return OptionalType(value_type(proto.optional_type.elem_type, free))
        case "map_type":
            key = dtype_from_code(proto.map_type.key_type)
            return MapType(key, value_type(proto.map_type.value_type, free))
    return None
