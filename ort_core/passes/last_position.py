"""Computing an output for the last position of a sequence alone."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ort_core.graph.nodes import Graph, Node, Value
from ort_core.passes.builder import GraphBuilder, Policy

_MICROSOFT = "com.microsoft"
_ELEMENTWISE = """
    Add Cast Clip Div Erf Exp Gelu Max Min Mul Neg Pow Reciprocal Relu Sigmoid Softplus Sqrt Sub
    Swish Tanh Where BiasGelu FastGelu QuickGelu SkipLayerNormalization
    SkipSimplifiedLayerNormalization
"""
_ALONG_AXIS = "LayerNormalization RMSNormalization SimplifiedLayerNormalization Split"


def at_last_position(graph: Graph, output: Value, policy: Policy) -> Graph:
    """`output`, which is [batch, positions, any], becomes [batch, 1, any].

    The other positions are dropped as early as may be: in a decoder, after its last attention.
    """
    tail: dict[Node, None] = {}
    for node in reversed(graph.nodes):
        is_private = all(
            (value is output or not graph.is_output(value))
            and all(user in tail for user in graph.consumers(value))
            for value in node.outputs
        )
        if is_private and _is_positionwise(node):
            tail[node] = None
    g, narrowed = GraphBuilder(policy, output.name), dict[Value, Value]()

    def last(value: Value) -> Value:
        if value in narrowed or value.rank < 2 or value.shape[-2] == 1:
            return narrowed.get(value, value)
        return g.op("Gather", value, g.constant([-1], np.int64), axis=-2)

    for node in reversed(tail):
        rows = node.reads[:1] if node.op_type.startswith("MatMul") else node.reads
        results = g.add(node.substituted({value: last(value) for value in rows}))
        narrowed.update(zip(node.outputs, results, strict=True))
    added = g.finish((), [last(output)])
    outputs = [added.outputs[0] if value is output else value for value in graph.outputs]
    head = [node for node in graph.nodes if node not in tail]
    return replace(Graph.pruned((), outputs, [*head, *added.nodes]), inputs=graph.inputs)


def _is_positionwise(node: Node) -> bool:
    """Whether each position of its outputs depends on that position of its inputs alone."""
    is_typed = all(value.has_shape for value in (*node.reads, node.output))
    if (
        not is_typed
        or node.output.rank != 3
        or node.domain not in ("", _MICROSOFT)
        or node.function
    ):
        return False
    if node.op_type in ("MatMul", "MatMulNBits"):
        return node.input(0).rank == 3 and all(v.constant is not None for v in node.reads[1:])
    if node.op_type in _ALONG_AXIS.split():
        return node.attributes.get("axis", -1) in (-1, 2)
    if node.op_type == "ReduceMean" and node.input(0).rank == 3:
        axes = node.optional_input(1)
        return axes is not None and axes.constant is not None and axes.integers in ((-1,), (2,))
    return node.op_type in _ELEMENTWISE.split()
