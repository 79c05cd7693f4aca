"""Types from onnx's own inference, for ops that have no symbolic rule."""

from __future__ import annotations

import onnx
from onnx import numpy_helper

from ort_core.graph.dims import Dim
from ort_core.graph.types import ValueType
from ort_core.loading.protos import node_proto, type_proto
from ort_core.loading.schemas import find_schema
from ort_core.loading.tensors import value_type
from ort_core.shapes.contents import MAX_ELEMENTS
from ort_core.shapes.inference import Inference

_FAILURES = (
    onnx.shape_inference.InferenceError,
    onnx.checker.ValidationError,
    ValueError,
    TypeError,
    IndexError,
    RuntimeError,
)


def infer_with_onnx(infer: Inference) -> list[ValueType] | None:
    """None where onnx cannot tell. That is no error: real models break its rules."""
    node = infer.node
    schema = find_schema(node.domain, node.op_type, node.version)
    if schema is None or any(value.type is None for value in node.reads):
        return None
    names: dict[Dim, str] = {}
    inputs = {f"i{index}": value for index, value in enumerate(node.inputs) if value}
    try:
        found = onnx.shape_inference.infer_node_outputs(
            schema.definition,
            node_proto(node, schema),
            {
                name: type_proto(value.type, lambda dim: names.setdefault(dim, f"d{len(names)}"))
                for name, value in inputs.items()
            },
            {
                name: numpy_helper.from_array(value.constant, name)
                for name, value in inputs.items()
                if value.constant is not None and value.constant.size <= MAX_ELEMENTS
            },
        )
    except _FAILURES:
        return None
    dims = {name: dim for dim, name in names.items()}
    return [
        value_type(found[key], lambda name: dims.get(name) or infer.fresh())
        if key in found
        else None
        for key in (f"o{index}" for index in range(len(node.outputs)))
    ]
