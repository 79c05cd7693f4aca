"""Decoding tensors, attributes and types from protobuf."""

from __future__ import annotations

import math
from collections.abc import Callable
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

TensorReader = Callable[[onnx.TensorProto], Array]


def inline_tensor(tensor: onnx.TensorProto) -> Array:
    """The data of a tensor that is stored in the model itself."""
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        raise InvalidGraph(f"tensor {tensor.name!r} cannot keep its data in another file here")
    try:
        if min(tensor.dims, default=0) < 0:
            raise ValueError("a dimension is negative")
        return numpy_helper.to_array(tensor)
    except (ValueError, TypeError, KeyError, OverflowError) as error:
        raise InvalidGraph(
            f"the data of tensor {tensor.name!r} does not fit its type {tensor.data_type} "
            f"and shape {list(tensor.dims)}: {error}"
        ) from error


def sparse_tensor(sparse: onnx.SparseTensorProto, read: TensorReader) -> Array:
    values, indices = read(sparse.values), read(sparse.indices)
    if indices.ndim == 2:
        indices = np.ravel_multi_index(tuple(indices.T), tuple(sparse.dims))
    dense = np.zeros(math.prod(sparse.dims), values.dtype)
    dense[indices] = values
    return dense.reshape(sparse.dims)


def plain_attribute(attribute: AttributeProto, read: TensorReader = inline_tensor) -> Any:
    """Any attribute but a graph. Lists become tuples, and strings that are not text stay bytes."""
    value = onnx.helper.get_attribute_value(attribute)
    if attribute.type in (AttributeProto.INTS, AttributeProto.FLOATS):
        return tuple(value)

    def decode(item: Any) -> Any:
        match item:
            case bytes():
                try:
                    return item.decode()
                except UnicodeDecodeError:
                    return item
            case onnx.TensorProto():
                return read(item)
            case onnx.SparseTensorProto():
                return sparse_tensor(item, read)
            case onnx.TypeProto():
                return value_type(item)
        return item

    return tuple(map(decode, value)) if isinstance(value, list) else decode(value)


def value_type(proto: onnx.TypeProto, free: Callable[[str], Dim] = symbol) -> ValueType:
    """`free` makes a dimension from its name, which may be empty, wherever no size is given."""
    match proto.WhichOneof("value"):
        case "tensor_type":
            tensor = proto.tensor_type
            dtype = dtype_from_code(tensor.elem_type) if tensor.elem_type else None
            shape = tuple(
                dim.dim_value
                if dim.HasField("dim_value") and dim.dim_value >= 0
                else free(dim.dim_param)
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
