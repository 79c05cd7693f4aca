"""Attention masks: huge negative numbers on their way to a Softmax.

They are found from the graph, since calibration feeds without padding would never show one.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ort_core.graph.nodes import Graph, Node, Value
from ort_core.quantize.op_kinds import (
    PRODUCTS,
    RESHAPES,
    SELECTIONS,
    is_real,
    operands,
    rescaling,
    scalar,
)

HUGE = 1e3
SWALLOWING = 2.0**26  # a score that is added to it is lost
_DEEPEST = 1e12  # in calibration, where sums of masks must stay finite
_WRITTEN, _FLOOR = 3e4, -2e4  # so that the sum of two fits 16-bit floats
_CARRIERS = (*SELECTIONS, "Add", "Cast", "Concat", "Max", "Min", "Mul", "Sub", "Trilu", "Where")


def fed_masks(
    graph: Graph, extremes: Sequence[Mapping[int, tuple[float, float]]]
) -> dict[Value, float]:
    """The depths of the inputs that look like masks in these feeds, if only by being all zeros."""
    found = {}
    for position, value in enumerate(graph.inputs):
        seen = [bound for feed in extremes for bound in feed.get(position, ())]
        if seen and (min(seen) <= -HUGE or not any(seen)):
            found[value] = -min(seen) or _DEEPEST
    return found


def masked_values(graph: Graph, fed: Mapping[Value, float]) -> dict[Value, float]:
    """The values, constants included, that may hold a mask, and its depth: its first magnitude."""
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
    depths = {value: depth for value, depth in fed.items() if only_feeds_softmax(value)}
    for node in graph.nodes:
        if node.is_op(*_CARRIERS) and node.output in scores:
            depths |= {v: float(np.nanmax(abs(v.array))) for v in filter(_is_huge, node.reads)}
            if depth := max(depths.get(value, 0) for value in node.reads):
                depths |= dict.fromkeys(node.outputs, depth)
    return depths


def with_finite_masks(graph: Graph) -> Graph:
    depths = masked_values(graph, {})

    def rewritten(node: Node) -> Node:
        is_test = node.is_op("Equal") and _tests_mask(node)
        if is_test and depths.get(node.input(0), 0) >= -node.input(1).array.item():
            bound = Value.of(-HUGE, np.float32)
            return replace(node, op_type="Less", inputs=(node.input(0), bound), version=13)
        return _clipped(node, depths, _DEEPEST)

    return replace(graph, nodes=tuple(map(rewritten, graph.nodes)))


def with_small_masks(
    node: Node, depths: Mapping[Value, float], scores: Collection[Value]
) -> list[Node]:
    """A float node for a device of 16-bit floats. A floor swallows the scores, as the mask did.

    A sum of masks alone has a lower one, so that it still takes the `scores` below theirs.
    """
    small = _clipped(node, depths, _WRITTEN)
    if not (node.is_op("Add") and depths.get(node.output, 0) >= SWALLOWING):
        return [small]
    is_mask = node.output not in scores and all(value in depths for value in node.reads)
    total = Value(f"{node.output.name}/sum", node.output.type)
    floor = Value.of(-_WRITTEN if is_mask else _FLOOR, np.float32)
    floored = Node("Max", (total, floor), node.outputs, name=f"{node.name}/Max", version=13)
    return [replace(small, outputs=(total,)), floored]


def _clipped(node: Node, masked: Collection[Value], depth: float) -> Node:
    if node.output not in masked:
        return node
    masks = (value for value in node.reads if value in masked and value.constant is not None)
    return node.substituted({v: Value.of(v.array.clip(-depth, depth), name=v.name) for v in masks})


def after_products(graph: Graph) -> set[Value]:
    """The floats that follow from a product, as scores do and masks do not."""
    late: set[Value] = set()
    for node in graph.nodes:
        if node.is_op(*PRODUCTS) or not late.isdisjoint(operands(node)):
            late.update(filter(is_real, node.outputs))
    return late


def applies_mask(graph: Graph, node: Node) -> bool:
    """Whether the node is the last to add or select before a Softmax."""
    return node.is_op("Add", "Where") and softmax_after(graph, node.output) is not None


def softmax_after(
    graph: Graph, value: Value, past: Sequence[str] = (*RESHAPES, "Mul", "Transpose")
) -> tuple[Node, float] | None:
    """The Softmax that alone reads `value`, but for reshapes and a factor, and that factor."""
    factor = 1.0
    while node := sole_reader(graph, value):
        if node.is_op("Softmax"):
            return node, factor
        if not (node.is_op(*past) and (step := rescaling(node))):
            break
        value, factor = node.output, factor * step
    return None


def sole_reader(graph: Graph, value: Value) -> Node | None:
    """The one node that sees the numbers of `value`."""
    readers = [node for node in graph.consumers(value) if not node.is_op("Shape")]
    return readers[0] if len(readers) == 1 and not graph.is_output(value) else None


def tested_values(graph: Graph) -> Iterator[Value]:
    """Those in which the model looks for a mask, so that it must stay huge there."""
    for node in filter(_tests_mask, graph.nodes):
        yield (value := node.input(0))
        while (maker := graph.producer(value)) and maker.is_op(*SELECTIONS):
            yield (value := maker.input(0))


def _tests_mask(node: Node) -> bool:
    """As exporters do, to give zeros for a row that is wholly masked."""
    return node.is_op("Equal", "Less") and (scalar(node.input(1)) or 0) <= -HUGE


def _is_huge(value: Value) -> bool:
    return is_real(value) and value.constant is not None and bool(np.any(abs(value.array) >= HUGE))
