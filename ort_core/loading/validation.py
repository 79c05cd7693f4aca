"""Checking a node against its schema: less than `onnx.checker`, which real models fail."""

from __future__ import annotations

import onnx

from ort_core.errors import InvalidGraph
from ort_core.loading.schemas import Schema
from ort_core.loading.tensors import text

_KIND = onnx.AttributeProto.AttributeType.Name
_CONTRIB_FLOATS = ("alpha", "beta", "epsilon", "mask_filter_value", "scale", "softcap")
_CONTRIB_GRAPHS = ("decoder", "encoder", "init_decoder")
# Runtimes disagree on whether any other value than 0 and 1 sets these.
_FLAGS = (
    "interleaved",
    "is_causal",
    "keepdims",
    "largest",
    "noop_with_empty_axes",
    "periodic",
    "sorted",
)


def check_node(proto: onnx.NodeProto, schema: Schema, node: str) -> None:
    """The counts of inputs and outputs, and the attributes' names and types."""
    definition = schema.definition
    inputs, outputs = len(proto.input), len(proto.output)
    if not definition.min_input <= inputs <= definition.max_input:
        bound = definition.min_input if inputs < definition.min_input else definition.max_input
        raise InvalidGraph(
            f"{node} has {inputs} inputs, and version {schema.version} takes {bound}"
        )
    if not definition.min_output <= outputs <= definition.max_output:
        raise InvalidGraph(f"{node} cannot have {outputs} outputs")
    for index in schema.required_inputs:
        if not proto.input[index]:
            raise InvalidGraph(f"{node} lacks its input {definition.inputs[index].name}")
    names = set()
    for attribute in proto.attribute[:]:
        names.add(name := text(attribute.name))
        kind = schema.attribute_kinds.get(name)
        if kind is None and not (name.startswith("__") or definition.name == "LayerNormalization"):
            raise InvalidGraph(
                f"{node} has the attribute {name!r}, unknown in version {schema.version}"
            )
        if kind not in (None, attribute.type):
            raise InvalidGraph(
                f"the attribute {name!r} of {node} is {_KIND(attribute.type)}, not {_KIND(kind)}"
            )
    for name in sorted(schema.required_attributes - names):
        raise InvalidGraph(f"{node} lacks the attribute {name!r}")


def check_flags(proto: onnx.NodeProto, node: str) -> None:
    for attribute in proto.attribute[:]:
        if (name := attribute.name) in _FLAGS and attribute.i not in (0, 1):
            raise InvalidGraph(f"the attribute {name!r} of {node} is {attribute.i}, not 0 or 1")


def check_contrib_node(proto: onnx.NodeProto, node: str) -> None:
    """onnx has no schemas for onnxruntime's ops. These are the slips that no shape rule sees."""
    for attribute in proto.attribute[:]:
        name, kind = attribute.name, attribute.type
        is_stray_graph = kind == onnx.AttributeProto.GRAPH and name not in _CONTRIB_GRAPHS
        is_float = name in _CONTRIB_FLOATS and (proto.op_type, name) != ("Crop", "scale")
        if is_stray_graph or (is_float and kind != onnx.AttributeProto.FLOAT):
            raise InvalidGraph(f"the attribute {name!r} of {node} cannot be {_KIND(kind)}")
