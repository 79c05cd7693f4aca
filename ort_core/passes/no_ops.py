"""Nodes that hand their input on unchanged."""

from __future__ import annotations

from ort_core.graph.nodes import Node, Value
from ort_core.graph.types import ValueType
from ort_core.shapes.inference import is_known

_SAME_IF_TYPE_IS = ("Cast", "CastLike", "Reshape", "Flatten", "Tile", "Squeeze")


def passed_through(node: Node, result: ValueType) -> Value | None:
    """The input that equals the node's only output, which has the type `result`."""
    x = node.optional_input(0)
    if x is None or node.domain or node.function:
        return None
    if node.op_type == "Identity":
        return x
    if node.op_type == "Mul" and _is_one(x):
        x = node.input(1)
        return x if x.has_shape and x.type == result else None
    if not x.has_shape or x.type != result:
        return None
    match node.op_type:
        case "Mul" | "Div":
            is_same = _is_one(node.input(1))
        case "Expand":
            is_same = is_known(node.input(1))  # any other target has to be checked in a run
        case "Concat":
            is_same = len(node.inputs) == 1
        case "Slice":
            is_same = node.optional_input(4) is None or _is_one(node.input(4), any_size=True)
        case "Transpose":
            is_same = node.attributes.get("perm") == tuple(range(x.rank))
        case op_type:
            is_same = op_type in _SAME_IF_TYPE_IS and not _may_saturate(node, x)
    return x if is_same else None


def _is_one(value: Value, any_size: bool = False) -> bool:
    data = value.constant
    return data is not None and (any_size or data.size == 1) and bool((data == 1).all())


def _may_saturate(node: Node, x: Value) -> bool:
    return node.op_type.startswith("Cast") and x.has_dtype and "float8" in x.dtype.name
