"""Merging equal nodes, such as the masks that each attention layer's translation makes."""

from __future__ import annotations

from typing import Any

import numpy as np

from ort_core.graph.nodes import Graph, Node, Value
from ort_core.loop_ir.instructions import LoopOp, is_a


def merge_duplicates(graph: Graph) -> Graph:
    """A loop that only widens integers stays with its consumer, where it costs next to nothing."""
    first: dict[Any, Node] = {}
    same: dict[Value, Value] = {}
    nodes = []
    for original in graph.nodes:
        node = (
            original.substituted(same) if not same.keys().isdisjoint(original.reads) else original
        )
        if (
            is_a(node, LoopOp)
            and node.op.merges_if_equal
            and not (graph.is_output(node.output) or _widens(node))
        ):
            inputs = tuple(map(_identity, node.reads))
            key = node.op, inputs, node.output.type
            if (earlier := first.setdefault(key, node)) is not node:
                same[node.output] = earlier.output
                continue
        nodes.append(node)
    return Graph(graph.inputs, graph.outputs, tuple(nodes))


def _identity(value: Value) -> Any:
    data = value.constant
    return (
        (value.type, data.tobytes()) if isinstance(data, np.ndarray) and data.size <= 4 else value
    )


def _widens(node: Node) -> bool:
    return node.output.dtype.itemsize > 1 and any(
        v.dtype.kind in "iu" and v.dtype.itemsize == 1 and v.rank for v in node.reads
    )
