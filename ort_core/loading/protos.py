"""Single nodes and types as protobuf, for asking onnx about them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ort_core.graph.dims import Dim
from ort_core.graph.nodes import Graph, Node
from ort_core.graph.types import (
    MapType,
    OptionalType,
    SequenceType,
    TensorType,
    ValueType,
    dtype_code,
)
from ort_core.loading.convert import Converter
from ort_core.loading.schemas import Schema, find_schema


def type_proto(of: ValueType, name: Callable[[Dim], str | None] = lambda _: None) -> onnx.TypeProto:
    """`name` gives the name under which a free dimension is written."""
    match of:
        case TensorType(dtype, shape) if dtype is not None:
            dims = None if shape is None else [d if isinstance(d, int) else name(d) for d in shape]
            return helper.make_tensor_type_proto(dtype_code(dtype), dims)
        case SequenceType(element):
            return helper.make_sequence_type_proto(type_proto(element, name))
        case OptionalType(element):
            return helper.make_optional_type_proto(type_proto(element, name))
        case MapType(key, element):
            return helper.make_map_type_proto(dtype_code(key), type_proto(element, name))
    return onnx.TypeProto()


def node_proto(node: Node, schema: Schema) -> onnx.NodeProto:
    """`node` with its inputs called i0, i1, ... and its outputs o0, o1, ..."""
    inputs = [f"i{index}" if value else "" for index, value in enumerate(node.inputs)]
    outputs = [f"o{index}" if value.name else "" for index, value in enumerate(node.outputs)]
    proto = helper.make_node(node.op_type, inputs, outputs, domain=node.domain)
    for name, value in node.attributes.items():
        if kind := schema.attribute_kinds.get(name):
            proto.attribute.append(helper.make_attribute(name, _encoded(value), attr_type=kind))
    return proto


def schema_function(node: Node) -> Graph | None:
    """The body by which ONNX defines the op, if it does."""
    if (schema := find_schema(node.domain, node.op_type, node.version)) is None:
        return None
    definition: Any = schema.definition
    if versions := definition.context_dependent_function_opset_versions:
        types = [
            type_proto(value.type if value else None).SerializeToString() for value in node.inputs
        ]
        content = definition.get_context_dependent_function_with_opset_version(
            max(versions), node_proto(node, schema).SerializeToString(), types
        )
    elif versions := definition.function_opset_versions:
        content = definition.get_function_with_opset_version(max(versions))
    if not versions or not content:
        return None
    opsets = {"": max(versions), node.domain: max(versions)}
    proto = onnx.FunctionProto.FromString(content)
    # A body that is made for this node still lists the outputs that the node omits.
    made = {name for inner in proto.node for name in inner.output}
    proto.output[:] = [name if name in made else proto.output[0] for name in proto.output]
    return Converter().function(proto, node.attributes, opsets)


def _encoded(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return numpy_helper.from_array(value)
    if isinstance(value, TensorType | SequenceType | OptionalType | MapType):
        return type_proto(value)
    return value
