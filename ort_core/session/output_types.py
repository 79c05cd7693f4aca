"""Filling in what a model leaves open about its outputs, where that can be inferred."""

from __future__ import annotations

from dataclasses import replace

from ort_core.graph.description import ModelDescription, NodeArg, shown
from ort_core.graph.dims import Dim, symbol
from ort_core.graph.nodes import Graph, Value
from ort_core.graph.types import TensorType


def with_inferred_outputs(description: ModelDescription, graph: Graph) -> ModelDescription:
    input_names = {dim for arg in description.inputs for dim in arg.shape if isinstance(dim, str)}

    def dimension(declared: Dim, inferred: Dim) -> Dim:
        if isinstance(declared, int):
            return declared
        is_named_better = shown(declared) is None and shown(inferred) in input_names
        return inferred if isinstance(inferred, int) or is_named_better else declared

    def completed(arg: NodeArg, value: Value) -> NodeArg:
        declared, inferred = arg.value_type or TensorType(None, None), value.type
        if not (isinstance(declared, TensorType) and isinstance(inferred, TensorType)):
            return arg
        shape = declared.shape
        if shape is None and inferred.shape is not None:
            shape = (symbol(""),) * len(inferred.shape)
        if shape and inferred.shape and len(shape) == len(inferred.shape):
            shape = tuple(map(dimension, shape, inferred.shape))
        dtype = inferred.dtype if declared.dtype is None else declared.dtype
        return NodeArg(arg.name, TensorType(dtype, shape))

    return replace(description, outputs=tuple(map(completed, description.outputs, graph.outputs)))
