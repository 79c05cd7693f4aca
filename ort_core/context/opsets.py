"""Fitting nodes that each have their own version into the one opset that an ONNX file imports."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from ort_core.errors import Unsupported
from ort_core.graph.nodes import Node
from ort_core.loading.schemas import find_schema

# The versions at which an op's meaning changed, though its attributes would still be accepted.
_CHANGED_AT = {
    **dict.fromkeys(("Softmax", "LogSoftmax", "Hardmax"), 13),
    "DFT": 20,
    "GridSample": 20,
    "GroupNormalization": 21,
    "OneHot": 11,
    "RoiAlign": 16,
    "Scan": 9,
}
_UNSPOKEN_MODES = ("simple", "tf_half_pixel_for_nn")  # of Resize, from before version 13


def nested(nodes: Iterable[Node]) -> Iterator[Node]:
    """The nodes that are written for `nodes`: with those of bodies, and functions inlined."""
    for node in nodes:
        yield from nested(node.function.nodes) if node.function else [node]
        for body in () if node.function else node.bodies.values():
            yield from nested(body.nodes)


def common_opsets(nodes: Iterable[Node]) -> dict[str, int]:
    opsets = {"": 16}  # the first in which Identity takes every type
    for node in nested(nodes):
        opsets[node.domain] = max(opsets.get(node.domain, 1), node.version)
    return opsets


def lifted(node: Node, opsets: Mapping[str, int]) -> Node:
    """`node` as it is spelt in `opsets`. Raises `Unsupported` if it would mean something else."""
    opset = opsets[node.domain]
    if (schema := find_schema(node.domain, node.op_type, opset)) is None:
        return node
    modes = [node.attributes.get(key) for key in ("nearest_mode", "coordinate_transformation_mode")]
    if any(mode in _UNSPOKEN_MODES for mode in modes) or (
        schema.version != node.version
        and (
            schema.definition.deprecated
            or node.version < _CHANGED_AT.get(node.op_type, 0) <= opset
            or not schema.required_attributes <= set(node.attributes) <= {*schema.attribute_kinds}
            or not schema.definition.min_input <= len(node.inputs) <= schema.definition.max_input
            or len(node.outputs) > schema.definition.max_output
        )
    ):
        raise Unsupported(f"{node} is of version {node.version}, and has no form in opset {opset}")
    if node.is_op("Split") and node.version < 18 <= opset and node.optional_input(1) is None:
        node = replace(node, attributes={**node.attributes, "num_outputs": len(node.outputs)})
    return replace(node, version=schema.version)
