"""Sessions for one step of a decoder, on providers that need fixed shapes."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ort_core.errors import InvalidGraph, Unsupported
from ort_core.graph.description import ModelDescription, NodeArg
from ort_core.graph.nodes import Graph, Value
from ort_core.graph.types import TensorType
from ort_core.passes.builder import Policy
from ort_core.passes.fixed_capacity import with_fixed_capacity
from ort_core.passes.simplify import simplify
from ort_core.session.fixed_step import FixedStep, NoFixedStep


def for_fixed_step(
    graph: Graph, description: ModelDescription, step: FixedStep, policy: Policy
) -> tuple[Graph, ModelDescription]:
    """`graph` is as it was loaded. passes/fixed_capacity.py describes the result."""
    defaults, names = description.defaults, {value.name for value in graph.inputs}
    try:
        if step.attention_mask not in names:
            raise Unsupported("it takes no mask, which would hide the padding of its caches")
        given = [
            Value.of(defaults[v.name], name=v.name) if v.name in defaults else _fixed(v, step)
            for v in graph.inputs
        ]
        inputs = tuple(value for value in given if value.constant is None)
        graph = replace(simplify(graph, given, policy), inputs=inputs)
        positions = next((value for value in inputs if value.name == step.position_ids), None)
        graph = with_fixed_capacity(graph, step.capacity, positions, policy)
    except (Unsupported, InvalidGraph) as error:
        raise NoFixedStep(f"it has no form with fixed shapes: {error}") from error
    outputs = {
        arg.name: value
        for arg, value in zip(description.outputs, graph.outputs, strict=True)
        if step.tokens == 1 or arg.name != step.logits
    }
    return Graph.pruned(inputs, outputs.values(), graph.nodes), replace(
        description,
        inputs=tuple(NodeArg(value.name, value.type) for value in inputs),
        outputs=tuple(NodeArg(name, value.type) for name, value in outputs.items()),
        defaults={},
    )


def _fixed(value: Value, step: FixedStep) -> Value:
    name, shape = value.name, tuple[int, ...]()
    if name in step.constants:
        return Value.of(np.full([1] * value.rank, step.constants[name], value.dtype), name=name)
    if name in (step.input_ids, step.position_ids):
        shape = 1, step.tokens
    elif name == step.attention_mask:
        shape = 1, step.capacity
    elif value.rank == 4 and not isinstance(value.shape[2], int):
        pairs = zip(value.shape[1::2], (step.heads, step.size), strict=True)
        heads, size = (dim if isinstance(dim, int) else default for dim, default in pairs)
        shape = 1, heads, step.capacity - step.tokens, size
    if len(shape) != value.rank or not all(shape):
        raise Unsupported(f"the config does not tell the shape of its input {name!r}")
    return Value(name, TensorType(value.dtype, shape))
