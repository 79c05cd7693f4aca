"""Rows of attention scores that are wholly masked.

On integers all masked scores saturate, so such a row gets equal shares. That is what the lowest
float gives. The other two ways to mask are respelled, so that they need no more than that.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from ort_core.graph.nodes import Graph, Node, Value
from ort_core.passes.builder import OPSET, GraphBuilder, Policy
from ort_core.passes.expansion import nodes_in_place_of
from ort_core.passes.simplify import specialize
from ort_core.quantize.masks import SWALLOWING, after_products, masked_values, softmax_after
from ort_core.quantize.op_kinds import RESHAPES, operands, rescaling

_JOINTS = ("Add", "Sub", "Where")


def with_plain_blind_rows(graph: Graph, fed: Mapping[Value, float], policy: Policy) -> Graph:
    """`fed` has the depths of the inputs that may be masks."""
    sums = _MaskedSums(graph, masked_values(graph, fed), after_products(graph))
    at_worst = replace(sums, depths=masked_values(graph, dict.fromkeys(fed, math.inf)))
    nodes: list[Node] = []
    for node in graph.nodes:
        g = GraphBuilder(replace(policy, settled=True), node.name)
        result = _recentred(g, sums, node) or _without_nan(g, at_worst, node)
        nodes += nodes_in_place_of(node, g, [result]) if result else [node]
    if tuple(nodes) == graph.nodes:
        return graph
    return specialize(replace(graph, nodes=tuple(nodes)), graph.inputs, policy.fold)


@dataclass(frozen=True)
class _MaskedSums:
    """Takes masked scores apart, through the sums, selections and factors that join them."""

    graph: Graph
    depths: Mapping[Value, float]
    late: Collection[Value]

    def masks(self, value: Value) -> list[Value]:
        if joint := self._joint(value):
            return [mask for term in operands(joint) for mask in self.masks(term)]
        return [value] if value in self.depths else []

    def is_deep(self, value: Value) -> bool:
        return self.depths.get(value, 0) >= SWALLOWING

    def part(self, g: GraphBuilder, value: Value, keeps: Callable[[Value], bool]) -> Value | None:
        """`value` with zeros for the terms that are not kept, or None if that is all of them."""
        joint = self._joint(value)
        is_one_mask = value not in self.late and len({*map(self.is_deep, self.masks(value))}) < 2
        if joint and not is_one_mask:
            return self.joined(g, joint, keeps)
        return value if keeps(value) else None

    def joined(self, g: GraphBuilder, joint: Node, keeps: Callable[[Value], bool]) -> Value | None:
        if joint.is_op("Mul"):
            scaled = self.part(g, joint.input(0), keeps)
            return scaled and g.op("Mul", scaled, joint.input(1))
        a, b = (self.part(g, term, keeps) for term in operands(joint))
        if (joint.is_op("Add") and not a) or not (b or (a and joint.is_op("Where"))):
            return a or b
        zero = g.constant(0, np.float32)
        return g.op(joint.op_type, *joint.reads[:-2], a or zero, b or zero)

    def _joint(self, value: Value) -> Node | None:
        node = self.graph.producer(value) if value in self.depths else None
        is_joint = node and (node.is_op(*_JOINTS) or (node.is_op("Mul") and rescaling(node)))
        return node if is_joint else None


def _recentred(g: GraphBuilder, sums: _MaskedSums, node: Node) -> Value | None:
    """Under masks such as -10,000 the scores survive, so they count only where their row differs.

    A row that a deep mask hides too stays down.
    """
    masks = sums.masks(node.output) if node.is_op(*_JOINTS) else []
    if all(map(sums.is_deep, masks)) or any(mask in sums.late for mask in masks):
        return None
    if (node.is_op("Where") and len(masks) == 1) or not _has_its_rows(sums.graph, node.output):
        return None
    scores = sums.joined(g, node, lambda value: value not in sums.depths)
    mask, deep = (sums.joined(g, node, keeps) for keeps in (sums.depths.__contains__, sums.is_deep))
    if not (scores and mask and all(x.has_shape and x.rank for x in (mask, deep) if x)):
        return None
    last = g.constant([-1], np.int64)
    rest = g.op("Sub", mask, g.op("ReduceMax", mask, last))
    rest = g.op("Add", rest, g.op("ReduceMax", deep, last)) if deep else rest
    return g.replace(node, "Add", (scores, rest), {}, OPSET)[0]


def _has_its_rows(graph: Graph, value: Value) -> bool:
    """Whether a Softmax works along the last axis of `value`."""
    if not (value.has_shape and (found := softmax_after(graph, value, (*RESHAPES, "Mul")))):
        return False
    x, axis = found[0].input(0), found[0].attributes["axis"]
    return x.has_shape and axis % x.rank == x.rank - 1 and x.shape[-1] == value.shape[-1]


def _without_nan(g: GraphBuilder, sums: _MaskedSums, node: Node) -> Value | None:
    """Exporters find a row of infinities by its NaN, which integers lack. Its mask tells too."""
    graph, depths = sums.graph, sums.depths
    test = graph.producer(node.input(0)) if node.is_op("Where") else None
    softmax = graph.producer(node.input(2)) if test and test.is_op("IsNaN") else None
    if not (test and softmax and softmax.is_op("Softmax") and test.input(0) is softmax.output):
        return None
    if depths.get(scores := softmax.input(0)) != math.inf:
        return softmax.output if node.output.type == softmax.output.type else None
    if not scores.has_shape:
        return None
    mask = sums.part(g, scores, depths.__contains__)
    axis = softmax.attributes["axis"] % scores.rank - scores.rank
    mask = mask if mask and mask.has_shape and mask.rank >= -axis else scores
    peaks = g.op("ReduceMax", mask, g.constant([axis], np.int64))
    is_blind = g.op("Equal", peaks, g.constant(-math.inf, np.float32))
    return g.replace(node, "Where", (is_blind, *node.inputs[1:]), {}, node.version)[0]
