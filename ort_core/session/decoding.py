"""Sessions for decoders, and the outputs that may overwrite their inputs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ort_core.graph.description import ModelDescription, NodeArg
from ort_core.graph.dims import symbol
from ort_core.graph.nodes import Graph, Node, Value
from ort_core.graph.types import TensorType
from ort_core.partitioning.plan import Plan
from ort_core.passes.builder import Policy
from ort_core.passes.cache_capacity import only_counts_mask, with_capacity
from ort_core.passes.last_position import at_last_position
from ort_core.session.settings import CACHED_TOKENS

# Each op's inputs and outputs that, by its definition, may share a buffer.
_IN_PLACE = {("", "TensorScatter"): {0: 0}, ("com.microsoft", "GroupQueryAttention"): {3: 1, 4: 2}}


def for_decoding(
    graph: Graph, description: ModelDescription, logits: str, policy: Policy
) -> tuple[Graph, ModelDescription]:
    """The logits are for the last token alone and, if that can be, the caches have a capacity.

    The session then has one more input, of the shape [0, tokens that the caches hold]. It is
    declared as [0, 0] if the model only counts the ones of its mask.
    """
    held = Value(CACHED_TOKENS, TensorType(np.dtype(bool), (0, symbol(CACHED_TOKENS))))
    if changed := with_capacity(graph, held, policy):
        shown = TensorType(held.dtype, (0, 0)) if only_counts_mask(changed, held) else held.type
        inputs = (*description.inputs, NodeArg(held.name, shown))
        graph, description = changed, replace(description, inputs=inputs)
    for arg, value in zip(description.outputs, graph.outputs, strict=True):
        if arg.name == logits and value.has_shape and value.rank == 3:
            return at_last_position(graph, value, policy), description
    return graph, description


def in_place_outputs(plan: Plan, description: ModelDescription) -> dict[str, str]:
    """The input that each such output may overwrite, since nothing else reads its elements."""
    graph, nodes = plan.graph, [node for part in plan.partitions for node in part.graph.nodes]
    inputs = {value: arg.name for value, arg in zip(graph.inputs, description.inputs, strict=True)}
    outputs = {v: arg.name for v, arg in zip(graph.outputs, description.outputs, strict=True)}
    uses = Counter([*graph.outputs, *(value for node in nodes for value in _elements_read(node))])
    return {
        outputs[node.outputs[target]]: inputs[past]
        for node in nodes
        for source, target in _IN_PLACE.get((node.domain, node.op_type), {}).items()
        if (past := node.optional_input(source)) and past in inputs and uses[past] == 1
        if target < len(node.outputs) and node.outputs[target] in outputs
    }


def _elements_read(node: Node) -> Sequence[Value]:
    return () if node.is_op("Shape", "Size") else node.reads
