"""Rows of attention scores that are wholly masked.

On integers all masked scores saturate, so such a row gets equal shares. That is what the lowest
float gives. The other two ways to mask are respelled, so that they need no more than that.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from ort_core.graph.nodes import Graph, Node, Value
from ort_core.passes.builder import GraphBuilder, Policy
from ort_core.passes.expansion import nodes_in_place_of
from ort_core.passes.simplify import specialize
from ort_core.quantize.masks import SWALLOWING, after_products, masked_values, softmax_after
from ort_core.quantize.op_kinds import RESHAPES, is_real, rescaling


def with_plain_blind_rows(graph: Graph, fed: Mapping[Value, float], policy: Policy) -> Graph:
    """`fed` has the depths of the inputs that may be masks."""
    depths, late = masked_values(graph, fed), after_products(graph)
    at_worst = masked_values(graph, dict.fromkeys(fed, math.inf))
    nodes: list[Node] = []
    for node in graph.nodes:
        g = GraphBuilder(replace(policy, settled=True), node.name)
        result = _recentred(g, graph, node, depths, late)
        result = result or _without_nan(g, graph, node, at_worst, late)
        nodes += nodes_in_place_of(node, g, [result]) if result else [node]
    if tuple(nodes) == graph.nodes:
        return graph
    return specialize(replace(graph, nodes=tuple(nodes)), graph.inputs, policy.fold)


def _recentred(
    g: GraphBuilder, graph: Graph, add: Node, depths: Mapping[Value, float], late: Collection[Value]
) -> Value | None:
    """Under a mask such as -10,000 the scores survive, so it counts only where its row differs."""
    masks = [value for value in add.reads if value in depths]
    if not (add.is_op("Add") and len(masks) == 1 and depths[mask := masks[0]] < SWALLOWING):
        return None
    if mask in late or not (mask.has_shape and mask.rank and _has_its_rows(graph, add.output)):
        return None
    rest = g.op("Sub", mask, g.op("ReduceMax", mask, g.constant([-1], np.int64)))
    return g.replace(add, "Add", add.substituted({mask: rest}).inputs, {}, add.version)[0]


def _has_its_rows(graph: Graph, value: Value) -> bool:
    """Whether a Softmax works along the last axis of `value`."""
    if not (value.has_shape and (found := softmax_after(graph, value, (*RESHAPES, "Mul")))):
        return False
    x, axis = found[0].input(0), found[0].attributes["axis"]
    return x.has_shape and axis % x.rank == x.rank - 1 and x.shape[-1] == value.shape[-1]


def _without_nan(
    g: GraphBuilder,
    graph: Graph,
    node: Node,
    depths: Mapping[Value, float],
    late: Collection[Value],
) -> Value | None:
    """Exporters find a row of infinities by its NaN, which integers lack. Its mask tells too."""
    test = graph.producer(node.input(0)) if node.is_op("Where") else None
    softmax = graph.producer(node.input(2)) if test and test.is_op("IsNaN") else None
    if not (test and softmax and softmax.is_op("Softmax") and test.input(0) is softmax.output):
        return None
    if depths.get(scores := softmax.input(0)) != math.inf:
        return softmax.output if node.output.type == softmax.output.type else None
    if not scores.has_shape:
        return None

    def mask_in(value: Value) -> Value:
        """`value` with zeros for the scores, as far as they can be told apart."""
        if value not in depths:
            return g.constant(0, np.float32) if is_real(value) else value
        if value not in late or not (maker := graph.producer(value)):
            return value
        masked = [each for each in maker.reads if each in depths]
        if len(masked) == 1 and (maker.is_op("Add") or (maker.is_op("Mul") and rescaling(maker))):
            return mask_in(masked[0])
        is_plain = maker.is_op("Add", "Where")
        return g.op(maker.op_type, *map(mask_in, maker.reads)) if is_plain else value

    mask, axis = mask_in(scores), softmax.attributes["axis"] % scores.rank - scores.rank
    mask = mask if mask.has_shape and mask.rank >= -axis else scores
    peaks = g.op("ReduceMax", mask, g.constant([axis], np.int64))
    is_blind = g.op("Equal", peaks, g.constant(-math.inf, np.float32))
    return g.replace(node, "Where", (is_blind, *node.inputs[1:]), {}, node.version)[0]
