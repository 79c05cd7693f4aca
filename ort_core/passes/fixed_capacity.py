"""A decoder as a graph of fixed shapes, which attends to a cache that its caller keeps.

The mask has `capacity` columns, of which the last `tokens` are the new tokens. The pasts are the
other columns, and are padded at their start. So all distances between tokens are the true ones, as
sliding windows need. Each present has only the new tokens.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ort_core.errors import Unsupported
from ort_core.graph.nodes import Graph, Node, Value
from ort_core.graph.types import ValueType
from ort_core.passes.builder import GraphBuilder, Policy
from ort_core.passes.cache_capacity import caches_of, update_of, with_concats
from ort_core.passes.shared_heads import with_groups_as_rows

_Constants = dict[tuple[ValueType, bytes], Value]
_BIAS = 10  # among the inputs of GroupQueryAttention


def with_fixed_capacity(
    graph: Graph, capacity: int, positions: Value | None, policy: Policy
) -> Graph:
    """`graph` already has the fixed shapes. `positions` is the input that gives them, if any."""
    graph = with_concats(graph, policy)
    if positions:
        graph = _with_slots_in_masks(graph, capacity, positions, policy)
    updates = {_checked_update(graph, past, positions is not None) for past in caches_of(graph)}
    g, values, new_tokens = GraphBuilder(policy), dict[Value, Value](), dict[Value, Value]()
    constants: _Constants = {}
    for node in graph.nodes:
        given = node.substituted(values)
        if node in updates and not node.is_op("Concat"):
            results = _attention(g, given, constants)
        else:
            results = [*g.add(given)]
        values.update(zip(node.outputs, results, strict=False))
        if node in updates and node.is_op("Concat"):
            new_tokens[node.output] = given.input(1)
    known: Mapping[Value, Value] = values | new_tokens
    outputs = [known.get(value, value) for value in graph.outputs]
    return with_groups_as_rows(g.finish(graph.inputs, outputs), policy)


def _with_slots_in_masks(graph: Graph, capacity: int, positions: Value, policy: Policy) -> Graph:
    """Some masks compare the tokens' positions with the numbers of the columns. Those must see the
    tokens' own columns instead, which are the last.
    """
    columns = np.arange(capacity - positions.fixed_shape[1], capacity, dtype=positions.dtype)
    g, values = GraphBuilder(policy), dict[Value, Value]()
    as_columns = {positions: g.constant(columns[None])}
    for node in graph.nodes:
        variables = [value for value in node.reads if value.constant is None]
        if any(value in as_columns for value in variables):
            is_mask = node.output.has_shape and node.output.shape[-1:] == (capacity,)
            is_mask = is_mask and node.output.dtype.kind in "biu"
            if is_mask or all(value in as_columns for value in variables):
                results = g.add(node.substituted(values | as_columns))
                (values if is_mask else as_columns).update(zip(node.outputs, results, strict=True))
            if is_mask:
                continue
        values.update(zip(node.outputs, g.add(node.substituted(values)), strict=True))
    return g.finish(graph.inputs, [values.get(value, value) for value in graph.outputs])


def _checked_update(graph: Graph, past: Value, has_positions: bool) -> Node:
    if (node := update_of(graph, past)) is None:
        raise Unsupported(f"neither Concat nor GroupQueryAttention extends its cache {past.name!r}")
    if node.is_op("Concat") and not has_positions:
        raise Unsupported("it takes no positions, and so may count the padding of its caches")
    if node.optional_input(_BIAS):
        raise Unsupported(f"{node} has a bias for each token of its cache")
    return node


def _attention(g: GraphBuilder, node: Node, constants: _Constants) -> list[Value]:
    """Its products keep its name, so that `explain()` says where they run.

    The layers share the `constants` that it adds, and so compute their mask once.
    """
    inner = g.child(node.name)
    padded = replace(node, attributes={**node.attributes, "past_is_left_padded": 1})
    parts = inner.finish(node.reads, inner.expand(padded) or ())
    read = {value for part in parts.nodes for value in part.reads}
    added = [value for value in read.difference(node.reads) if value.constant is not None]
    shared = {v: constants.setdefault((v.type, v.array.tobytes()), v) for v in added}
    nodes = [part.substituted(shared) for part in parts.nodes]
    nodes = [replace(n, name=node.name) if n.op_type == "DotProductAttention" else n for n in nodes]
    return g.inline(replace(parts, nodes=tuple(nodes)), node.reads)
