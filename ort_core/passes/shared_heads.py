"""Attention in which several query heads share a key head, without repeating the cache.

The queries of such a group become more rows of one head. Shapes must be fixed, and each query must
see some key.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from ort_core.errors import Unsupported
from ort_core.graph.nodes import Graph, Node, Value
from ort_core.passes.builder import GraphBuilder, Policy
from ort_core.passes.decompositions.shorthand import integers, reshaped
from ort_core.passes.decompositions.table import INNER
from ort_core.passes.idioms.attention import attention_ending_in

_ATTENTION = "DotProductAttention"


def with_groups_as_rows(graph: Graph, policy: Policy) -> Graph:
    g, values = GraphBuilder(policy), dict[Value, Value]()
    for node in graph.nodes:
        found = _grouped_attention(graph, node)
        if found and found.input(0).shape[1] != found.input(1).shape[1]:
            inner, given = g.child(node.name), found.substituted(values)
            parts = inner.finish(given.reads, [_as_rows(inner, given)])
            values[node.output] = g.inline(parts, given.reads)[0]
        else:
            values.update(zip(node.outputs, g.add(node.substituted(values)), strict=True))
    return g.finish(graph.inputs, [values.get(value, value) for value in graph.outputs])


def _grouped_attention(graph: Graph, node: Node) -> Node | None:
    """A query, a key, a value and a bias. The key and the value may have an axis of 1 more."""
    if node.is_op(_ATTENTION, domain=INNER):
        return node if len(node.inputs) == 4 else None
    with suppress(Unsupported):
        if unit := attention_ending_in(graph, node):
            form, operands = unit.node.attributes, unit.node.inputs[:4]
            if form["grouped"] and "fill" not in form and len([*filter(None, operands)]) == 4:
                kept = {"scale": form["scale"], "softmax_precision": form.get("stash_type", 0)}
                return replace(unit.node, inputs=operands, attributes=kept)
    return None


def _as_rows(g: GraphBuilder, node: Node) -> Value:
    query, key, value, bias = node.reads
    (batch, heads, length, _), shared = query.fixed_shape, key.fixed_shape[1]
    group, bias_heads = heads // shared, (1, 1, 1, *bias.fixed_shape)[-3]
    bias = g.op("Expand", bias, integers(g, 1, 1, length, 1))
    if bias_heads > 1:
        bias = reshaped(g, bias, bias.fixed_shape[0], shared, group * length, -1)
    elif length > 1:
        bias = g.op("Concat", *[bias] * group, axis=2)
    operands = [reshaped(g, x, batch, shared, -1, x.fixed_shape[-1]) for x in (query, key, value)]
    template = replace(node, domain=INNER)
    (rows,) = g.replace(template, _ATTENTION, [*operands, bias], node.attributes, 1)
    return reshaped(g, rows, *node.output.fixed_shape)
