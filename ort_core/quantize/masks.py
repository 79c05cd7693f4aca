"""Attention masks: huge negative numbers on their way to a Softmax.

They are found from the graph, since calibration feeds without padding would never show one.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from ort_core.graph.nodes import Graph, Node, Value
from ort_core.quantize.op_kinds import RESHAPES, SELECTIONS, is_real, rescaling, scalar

HUGE = 1e3
_MASK = 1e4  # which still masks, and fits 16-bit floats
_CARRIERS = (*SELECTIONS, "Add", "Cast", "Concat", "Max", "Min", "Mul", "Sub", "Trilu", "Where")


def masked_values(graph: Graph, huge_inputs: Collection[str]) -> set[Value]:
    """The values, constants included, that may hold a mask."""
    scores: set[Value] = set()

    def only_feeds_softmax(value: Value) -> bool:
        return (
            is_real(value)
            and not graph.is_output(value)
            and all(
                node.is_op("Softmax", "Shape")
                or _tests_mask(node)
                or (node.is_op(*_CARRIERS) and scores.issuperset(node.outputs))
                for node in graph.consumers(value)
            )
        )

    for node in reversed(graph.nodes):
        scores.update(filter(only_feeds_softmax, node.outputs))
    masked = {v for v in graph.inputs if v.name in huge_inputs and only_feeds_softmax(v)}
    for node in graph.nodes:
        if node.is_op(*_CARRIERS) and node.output in scores:
            masked.update(filter(_is_huge, node.reads))
            if not masked.isdisjoint(node.reads):
                masked.update(node.outputs)
    return masked


def with_finite_masks(graph: Graph) -> Graph:
    masked = masked_values(graph, ())
    smaller = {
        value: Value.of(value.array.clip(-_MASK, _MASK), name=value.name)
        for value in masked
        if value.constant is not None
    }

    def rewritten(node: Node) -> Node:
        if node.is_op("Equal") and _tests_mask(node) and node.inputs[0] in masked:
            bound = Value.of(-HUGE, np.float32)
            return replace(node, op_type="Less", inputs=(node.input(0), bound), version=13)
        return node.substituted(smaller) if node.output in masked else node

    return replace(graph, nodes=tuple(map(rewritten, graph.nodes)))


def applies_mask(graph: Graph, node: Node) -> bool:
    """Whether the node is the last to add or select before a Softmax."""
    return node.is_op("Add", "Where") and softmax_after(graph, node.output) is not None


def softmax_after(graph: Graph, value: Value) -> tuple[Node, float] | None:
    """The Softmax that alone reads `value`, but for reshapes and a factor, and that factor."""
    factor = 1.0
    while node := sole_reader(graph, value):
        if node.is_op("Softmax"):
            return node, factor
        if not (node.is_op(*RESHAPES, "Mul", "Transpose") and (step := rescaling(node))):
            break
        value, factor = node.output, factor * step
    return None


def sole_reader(graph: Graph, value: Value) -> Node | None:
    """The one node that sees the numbers of `value`."""
    readers = [node for node in graph.consumers(value) if not node.is_op("Shape")]
    return readers[0] if len(readers) == 1 and not graph.is_output(value) else None


def _tests_mask(node: Node) -> bool:
    """As exporters do, to give zeros for a row that is wholly masked."""
    return node.is_op("Equal", "Less") and (scalar(node.input(1)) or 0) <= -HUGE


def _is_huge(value: Value) -> bool:
    return is_real(value) and value.constant is not None and bool(np.any(abs(value.array) >= HUGE))
